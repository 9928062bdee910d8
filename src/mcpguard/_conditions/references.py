"""Finds its way through a JSON Schema: what a `$ref` names, and which parts are schemas."""

from collections import deque
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

Place = tuple[str, ...]
"""The keys and indexes that lead from the top of a schema to one of its parts."""

# The keywords whose value maps names to schemas, and those whose value is a schema or a list.
_MAPS = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)
_HOLDERS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else"}
    | {"items", "prefixItems", "additionalItems", "unevaluatedItems", "contains"}
    | {"additionalProperties", "unevaluatedProperties", "propertyNames"}
)


def resolve(reference: str, root: dict[str, Any]) -> object:
    """The target of a pointer, an anchor or an `$id`, or None."""
    name, _, fragment = reference.partition("#")
    target: object = root
    if name:
        target = next((node for node in objects_in(root) if node.get("$id") == name), root)
    if fragment and not fragment.startswith("/"):
        return next((node for node in objects_in(target) if _has_anchor(node, fragment)), None)
    for escaped in unquote(fragment).split("/")[1:]:
        step = escaped.replace("~1", "/").replace("~0", "~")
        if isinstance(target, list):
            target = {str(index): item for index, item in enumerate(target)}
        target = target.get(step) if isinstance(target, dict) else None
    return target


def schemas_in(root: dict[str, Any]) -> Iterator[tuple[Place, dict[str, Any]]]:
    """The schema and each schema in it, once, from the top down.

    Unlike `objects_in`, this passes over data, such as a `default` or the names of `properties`.
    """
    queue: deque[tuple[Place, object]] = deque([((), root)])
    references: dict[str, None] = {}
    seen = set()
    while queue or references:
        if not queue:  # last, since a reference may lead under a key that is no keyword
            reference, _ = references.popitem()
            place = tuple(reference.partition("#")[2].split("/")[1:])
            queue.append((place, resolve(reference, root)))
        place, node = queue.popleft()
        if not isinstance(node, dict) or id(node) in seen:
            continue
        seen.add(id(node))
        yield place, node
        for key, value in node.items():
            if key in _MAPS and isinstance(value, dict):
                queue += (((*place, key, str(name)), part) for name, part in value.items())
            elif key in _HOLDERS and isinstance(value, list | tuple):
                queue += (((*place, key, str(index)), part) for index, part in enumerate(value))
            elif key in _HOLDERS:
                queue.append(((*place, key), value))
            elif key == "$ref" and isinstance(value, str) and "#/" in value:
                references[value] = None


def objects_in(data: object) -> Iterator[dict[str, Any]]:
    """Every object in this JSON data, at any depth."""
    stack, seen = [data], set()
    while stack:
        value = stack.pop()
        if not isinstance(value, dict | list) or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, dict):
            yield value
            stack += value.values()
        else:
            stack += value


def _has_anchor(node: dict[str, Any], anchor: str) -> bool:
    named = anchor in (node.get("$anchor"), node.get("$dynamicAnchor"))
    return named or node.get("$id") == f"#{anchor}"  # as draft 7 writes it
