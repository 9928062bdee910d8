"""What the tool will get, as far as its input schema tells. The server may read text as something
else, fill in defaults, or take one key for another. A rule must judge that, not only what was sent.
"""

import operator
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .._text import embedded_json
from .arguments import Arguments, as_number
from .paths import Path, Schema, Unjudgeable, alternatives, cached_by_schema, fold_case, properties

Read = Callable[[Arguments, Schema | None], list[Any]]
Fill = Callable[[Any], Any]

_TEXT = frozenset({"string"})
_NUMBERS = frozenset({"integer", "number"})
# The Python SDK parses JSON text in any argument that is not declared as `str`.
_OF_AN_UNTYPED_ARGUMENT = frozenset({"string", "array", "object", "null"})
_TYPE_NAMES = {str: "string", bool: "boolean", int: "integer", float: "number"}

# Callers choose the keys, so only so many, and only short ones, are remembered as harmless.
_MAX_REMEMBERED = 256
_MAX_REMEMBERED_LENGTH = 128


def reader(path: Path, *, compares_text: bool = False) -> Read:
    """Compile a function that gives the values at a path, as `Path.values` does.

    It raises Unjudgeable for the text "null" where the server may take that for null. With
    `compares_text`, it does so for any value that the server may read as another.
    """
    first, is_argument = path.steps[0], len(path.steps) == 1
    types_in = cached_by_schema(lambda schema: _types_by_argument(path, schema))

    def read(arguments: Arguments, schema: Schema | None, name: str = first) -> list[Any]:
        value = arguments.get(name)
        if value is None:
            return []
        if is_argument and type(value) is int:  # no schema can change what it means
            return [value]
        found = [value] if is_argument else path.values({name: value})
        types = None if schema is None else types_in(schema).get(name)
        if types == _TEXT:
            return found
        if type(value) is str and value.strip() == "null":
            raise Unjudgeable(f"{path} must not be the text 'null'; send null or a value")
        for each in found if compares_text and types else ():
            if type(each) in (str, float) and (meant := _other_reading(each, types or _TEXT)):
                raise Unjudgeable(f"{path} must be sent as a JSON {meant}")
        return found

    def read_each(arguments: Arguments, schema: Schema | None) -> list[Any]:
        return [value for name in arguments for value in read(arguments, schema, name)]

    return read_each if first == "*" else read


def _types_by_argument(path: Path, schema: Schema) -> dict[str, frozenset[str]]:
    """For each declared argument that the path starts with, the JSON types at the path's end."""
    first, *rest = path.steps
    if_untyped = _TEXT if rest else _OF_AN_UNTYPED_ARGUMENT
    found = {}
    for name in properties(schema):
        nodes = Path((name, *rest)).declared(schema) if first in (name, "*") else []
        # This is how the Python SDK lists a parameter that has no annotation.
        kinds = [set() if n == {"title": name, "type": "string"} else _types(n) for n in nodes]
        found[name] = frozenset(kind for each in kinds for kind in each or if_untyped)
    return found


def _types(node: Schema) -> set[str]:
    kind, choices = node.get("type"), [node["const"]] if "const" in node else node.get("enum")
    if kind:
        named = set(map(str, kind if isinstance(kind, list) else [kind]))
        return named | {"null"} if node.get("nullable") is True else named
    listed = choices if isinstance(choices, list) else []
    return {_TYPE_NAMES.get(type(choice), "null") for choice in listed}


def _other_reading(value: str | float, types: frozenset[str]) -> str | None:
    """The type that the server may turn this value into, if that would change a rule's answer.
    The text "105" for a number is safe to compare as text, but "0105" is not."""
    if not isinstance(value, str):
        return "integer" if types & _NUMBERS == {"integer"} and not value.is_integer() else None
    embedded = embedded_json(value)
    if embedded is not None and (kind := "array" if type(embedded) is list else "object") in types:
        return kind
    if types & _NUMBERS and (number := as_number(value)) is not value:
        return None if str(number) == value else "number"
    if "string" in types or ("boolean" in types and value in ("true", "false")):
        return None
    return " or ".join(sorted(types - {"null"})) or "null"


def defaults_filler(paths: Iterable[Path], schema: Schema) -> Fill | None:
    """Compile a function that fills in the defaults along these paths, or give None if the schema
    has none there. The function changes nothing in place, and returns its own argument if nothing
    is missing."""
    return _in_turn(fill for path in paths for fill in _fills(schema, path.steps, schema))


def _in_turn(fills: Iterable[Fill]) -> Fill | None:
    listed = list(fills)

    def fill_all(value: object) -> object:
        for fill in listed:
            value = fill(value)
        return value

    return fill_all if listed else None


def _fills(node: object, steps: tuple[str, ...], root: Schema) -> Iterator[Fill]:
    if not steps:
        return
    step, rest = steps[0], steps[1:]
    for option in alternatives(node, root):
        for keyword in "items", "additionalProperties":
            if step == "*" and (below := _in_turn(_fills(option.get(keyword), rest, root))):
                yield _each_item(keyword == "items", below)
        members = option.get("properties")
        for name in members if isinstance(members, dict) else ():
            if step in (name, "*") and (fill := _member(option, name, rest, root)):
                yield fill


def _each_item(of_array: bool, below: Fill) -> Fill:
    def fill(holder: object) -> object:
        if isinstance(holder, list) and of_array:
            items = list(map(below, holder))
            return items if any(map(operator.is_not, items, holder)) else holder
        if isinstance(holder, dict) and not of_array:
            members = {key: below(item) for key, item in holder.items()}
            return (
                members if any(map(operator.is_not, members.values(), holder.values())) else holder
            )
        return holder

    return fill


def _member(option: Schema, name: str, rest: tuple[str, ...], root: Schema) -> Fill | None:
    members: dict[str, Any] = option["properties"]
    nodes = [
        node for node in (members[name], *alternatives(members[name], root)) if type(node) is dict
    ]
    below = _in_turn(_fills(members[name], rest, root))
    # An object whose default is made by a function has none in the schema, but its members do.
    default: object = next(
        (node["default"] for node in nodes if "default" in node), {} if below else None
    )
    required = option.get("required")
    if isinstance(required, list) and name in required:
        default = None
    if default is None and below is None:
        return None
    takes_null = any("null" in _types(node) for node in nodes)
    # In a union of objects, these tell whether a value is of this alternative.
    tags = {
        k: node["const"] for k, node in members.items() if type(node) is dict and "const" in node
    }

    def fill(holder: Any) -> object:
        if type(holder) is not dict or any(holder.get(k, tag) != tag for k, tag in tags.items()):
            return holder
        value = sent = holder.get(name)
        if sent is None and not (takes_null and name in holder):
            value = default
        if below is not None:
            value = below(value)
        is_unchanged = value is sent or (sent is None and value == {})
        return holder if is_unchanged else {**holder, name: value}

    return fill


class Lookalikes:
    """A search for the keys that differ only by letter case from a step of some paths.
    Go's JSON decoder, among others, reads `VMID` as `vmid`."""

    def __init__(self, paths: list[tuple[str, ...]]) -> None:
        self._spellings: dict[str, set[str]] = {}
        onward: dict[str, list[tuple[str, ...]]] = {}
        for step, *rest in paths:
            self._spellings.setdefault(fold_case(step), set()).add(step)
            if rest:
                onward.setdefault(step, []).append(tuple(rest))
        self._below = {step: Lookalikes(rest) for step, rest in onward.items()}
        self.harmless: set[str] = set()
        """Keys that were seen to be no lookalike, and to lead to no level below."""

    def search(self, value: object, place: tuple[str, ...] = ()) -> list[Path]:
        """The path of each such key, once, with `*` for a step into an array."""
        found: list[Path] = []
        if type(value) is dict:
            if self.harmless.issuperset(value):
                return found
            for key, child in value.items():
                if key not in self.harmless:
                    found += self._search_member(key, child, place)
        elif type(value) is list and "*" in self._below:
            level, inside = self._below["*"], (*place, "*")
            for element in value:
                if type(element) is not dict or not level.harmless.issuperset(element):
                    found += level.search(element, inside)
        return list(dict.fromkeys(found))

    def _search_member(self, key: str, child: object, place: tuple[str, ...]) -> list[Path]:
        here = (*place, key)
        found = []
        if any(step != key for step in self._spellings.get(fold_case(key), ())):
            found.append(Path(here))
        levels = [self._below[step] for step in dict.fromkeys([key, "*"]) if step in self._below]
        for level in levels:
            found += level.search(child, here)
        has_room = len(self.harmless) < _MAX_REMEMBERED and len(key) <= _MAX_REMEMBERED_LENGTH
        if has_room and not found and not levels:
            self.harmless.add(key)
        return found
