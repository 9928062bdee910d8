"""Finds what a `$ref` names within its own schema."""

from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote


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
