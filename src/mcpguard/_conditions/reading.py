"""What the tool will get, as far as its input schema tells. The server may read text as something
else, fill in defaults, or take one key for another. A rule must judge that, not only what was sent.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._text import embedded_json
from .arguments import Arguments, are_same, as_number
from .paths import (
    Path,
    Schema,
    Unjudgeable,
    alternatives,
    cached_by_schema,
    fold_case,
    follow,
    item_schemas,
    properties,
)

Read = Callable[[Arguments, Schema | None], list[Any]]
Steps = tuple[str, ...]
Fill = Callable[[Any], list[Any]]
"""Gives the readings of a value: copies of it with the defaults filled in. There are none if
nothing is missing, and several if the value fits several alternatives of a union."""

# An object whose default is made by a function has none in the schema, but its members do.
_UNPUBLISHED: Arguments = {}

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
    kind = node.get("type")
    if kind:
        named = set(map(str, kind if isinstance(kind, list) else [kind]))
        return named | {"null"} if node.get("nullable") is True else named
    return {_TYPE_NAMES.get(type(choice), "null") for choice in _choices(node)}


def _may_be_an_object(node: Schema) -> bool:
    return "object" in (_types(node) or {"object"})


def _choices(node: Schema) -> list[object]:
    choices = [node["const"]] if "const" in node else node.get("enum")
    return choices if isinstance(choices, list) else []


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
    has none there."""
    return _filler(schema, [path.steps for path in paths], schema)


def _filler(node: object, paths: list[Steps], root: Schema) -> Fill | None:
    options = list(alternatives(node, root)) if paths else []
    arrays = [fill for option in options if (fill := _array_filler(option, paths, root))]
    objects = [
        (_fit_test(option, root), _object_filler(option, paths, root))
        for option in options
        if _may_be_an_object(option)
    ]
    fills = arrays + [fill for _, fill in objects if fill]
    if not fills:
        return None
    if len(fills) == 1 and len(objects) <= 1:
        return fills[0]

    def fill_union(value: object) -> list[Any]:
        chosen: Sequence[Fill | None] = fills
        if type(value) is dict and value is not _UNPUBLISHED:
            # If no alternative fits, the server may still be more lenient than its schema.
            chosen = [fill for may_fit, fill in objects if may_fit(value)] or fills
        readings: list[Any] = []
        for reading in (reading for fill in chosen if fill for reading in fill(value)):
            if not any(are_same(reading, other) for other in readings):
                readings.append(reading)
        return readings

    return fill_union


def _fit_test(option: Schema, root: Schema) -> Callable[[Arguments], bool]:
    """Compile a test of whether a server may take an object for this alternative of a union."""
    required = {_fold_key(str(name)) for name in _required(option)}
    tags: dict[str, list[object]] = {}
    for name, member in _table(option, "properties").items():
        choices = [_choices(n) for n in alternatives(member, root) if n.get("type") != "null"]
        if choices and all(choices):
            tags[name] = [choice for each in choices for choice in each]

    def may_fit(holder: Arguments) -> bool:
        for name, choices in tags.items():
            sent = holder.get(name)
            # A value of another type rules nothing out, since the server may convert it.
            if sent not in choices and all(type(sent) is type(choice) for choice in choices):
                return False
        return required <= holder.keys() or required <= set(map(_fold_key, holder))

    return may_fit


def _array_filler(option: Schema, paths: list[Steps], root: Schema) -> Fill | None:
    leading, later = item_schemas(option)
    onward = _onward(paths, "*")
    by_position = [_filler(item, onward, root) for item in leading]
    of_others = _filler(later, onward, root)
    if of_others is None and not any(by_position):
        return None

    def fill_array(holder: object) -> list[Any]:
        if type(holder) is not list:
            return []
        fills = itertools.chain(by_position, itertools.repeat(of_others))
        readings: list[Any] = []
        for index, (item, fill) in enumerate(zip(holder, fills, strict=False)):
            if fill is not None and (values := fill(item)):
                _put(readings, holder, index, values)
        return readings

    return fill_array


def _object_filler(option: Schema, paths: list[Steps], root: Schema) -> Fill | None:
    declared, steps = _table(option, "properties"), {path[0] for path in paths}
    members = [
        (name, *member)
        for name in declared
        if (name in steps or "*" in steps) and (member := _member(option, name, paths, root))
    ]
    patterned = _table(option, "patternProperties").values()
    extra = {"anyOf": [option.get("additionalProperties"), *patterned]}
    of_extras = {step: _filler(extra, _onward(paths, step), root) for step in steps}
    has_extras = any(of_extras.values())
    if not members and not has_extras:
        return None

    def fill_object(holder: object) -> list[Any]:
        if type(holder) is not dict:
            return []
        readings: list[Any] = []
        for name, if_absent, takes_null, below in members:
            sent = holder.get(name)
            if sent is None:
                if if_absent and not (takes_null and name in holder):
                    _put(readings, holder, name, if_absent)
            elif below is not None and (values := below(sent)):
                _put(readings, holder, name, values)
        for key in holder if has_extras else ():
            fill = None if key in declared else of_extras.get(key, of_extras.get("*"))
            if fill is not None and (values := fill(holder[key])):
                _put(readings, holder, key, values)
        return readings

    return fill_object


def _member(
    option: Schema, name: str, paths: list[Steps], root: Schema
) -> tuple[list[Any], bool, Fill | None] | None:
    """For a declared key: the values that it may get if it is left out, whether null is a value of
    its own, and what fills in the defaults below it. None if there is nothing to fill in."""
    member = option["properties"][name]
    nodes = [node for node in (member, *alternatives(member, root)) if type(node) is dict]
    below = _filler(member, _onward(paths, name), root)
    default = next((node["default"] for node in nodes if "default" in node), _UNPUBLISHED)
    if name in _required(option):
        default = None
    if_absent = below(default) if below else []
    if not if_absent and default is not None and default is not _UNPUBLISHED:
        if_absent = [default]
    if not if_absent and below is None:
        return None
    return if_absent, any("null" in _types(node) for node in nodes), below


def _put(readings: list[Any], holder: Any, key: str | int, values: list[Any]) -> None:
    """Put each of the values under this key in one of the readings, which are copies of the holder.
    Rules judge values one by one, so there is no need for every combination of them."""
    while len(readings) < len(values):
        readings.append((readings[0] if readings else holder).copy())
    for index, reading in enumerate(readings):
        reading[key] = values[index % len(values)]


def _onward(paths: list[Steps], key: str) -> list[Steps]:
    """What remains of the paths that go through this key and further."""
    return [path[1:] for path in paths if path[0] in (key, "*") and len(path) > 1]


def _table(node: Schema, keyword: str) -> dict[str, Any]:
    table = node.get(keyword)
    return table if isinstance(table, dict) else {}


class KeyOnPath(NamedTuple):
    """A key on a rule's path. The server may also take it under an alias that it does not list, as
    `file_path` for `path`, and the rule would not see that value."""

    holder: Path
    key: str
    declared: frozenset[str]
    instead: list[list[object]]
    """Sets of keys, any one of which makes an object valid without this key."""

    def may_be_aliased_in(
        self, arguments: Arguments, aliases_of: Callable[[str], Collection[str]]
    ) -> bool:
        """Whether it is left out beside an unlisted key that is known to be an alias of it, or
        that must be one if the call is to be valid."""
        for each in follow(arguments, self.holder.steps)[0]:
            if type(each) is not dict or self.key in each or self.declared.issuperset(each):
                continue
            is_valid = any(all(str(key) in each for key in keys) for keys in self.instead)
            if not is_valid or (each.keys() - self.declared).intersection(aliases_of(self.key)):
                return True
        return False


def keys_on(paths: Iterable[Path], schema: Schema) -> Iterator[KeyOnPath]:
    places = (path.steps[: end + 1] for path in paths for end in range(len(path.steps)))
    for *steps, key in dict.fromkeys(places):
        holder = Path(tuple(steps))
        objects = list(filter(_describes_an_object, holder.declared(schema)))
        declared = frozenset(name for each in objects for name in properties(each))
        instead = [keys for keys in map(_required, objects) if key not in keys]
        if len(instead) < len(objects):
            yield KeyOnPath(holder, key, declared, instead)
        elif key in declared:
            yield KeyOnPath(holder, key, declared, [[]])


def _describes_an_object(node: Schema) -> bool:
    """One that only points to others does not, since `alternatives` gives those too."""
    only_points = "properties" not in node and node.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
    return not only_points and _may_be_an_object(node)


def _required(node: Schema) -> list[object]:
    listed = node.get("required")
    return listed if isinstance(listed, list) else []


def _fold_map_key(key: str) -> str:
    """One spelling for `Env` and `env`, and for `0105` and `105`, as a `dict[int, ...]` reads."""
    return fold_case(str(as_number(key)))


def _fold_key(key: str) -> str:
    """One spelling for `replicaCount`, `replica_count` and `Replica-Count`."""
    return _fold_map_key(key).replace("_", "").replace("-", "")


class Lookalikes:
    """A search for the keys that differ from a step of some paths only by their spelling.
    Go's JSON decoder reads `VMID` as `vmid`, and a pydantic model may take `replica_count` for the
    `replicaCount` that its schema lists."""

    def __init__(self, paths: list[tuple[str, ...]]) -> None:
        self._spellings: dict[str, set[str]] = {}
        onward: dict[str, list[tuple[str, ...]]] = {}
        for step, *rest in paths:
            self._spellings.setdefault(_fold_key(step), set()).add(step)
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

    def harmless_among(self, keys: Collection[str]) -> frozenset[str]:
        """Those of these keys that the search would pass over, whatever their values."""
        self.search(dict.fromkeys(keys))  # which adds them to `harmless`
        return frozenset(filter(self.harmless.__contains__, keys))

    def is_own_key(self, path: Path, schema: Schema) -> bool:
        """Whether the schema shows that a key which the search found stands for no other."""
        if path.is_named_in(schema):
            return True
        # A map, such as one of labels, has no fields whose names could be spelt in two ways.
        holders = [n for n in Path(path.steps[:-1]).declared(schema) if _types(n) != {"null"}]
        are_maps = all(_types(n) - {"null"} == {"object"} and not properties(n) for n in holders)
        is_in_map = len(path.steps) > 1 and bool(holders) and are_maps
        return is_in_map and not self._is_lookalike_in_a_map(path.steps)

    def _is_lookalike_in_a_map(self, steps: Steps) -> bool:
        key, rest = steps[0], steps[1:]
        if rest:
            levels = (self._below[step] for step in (key, "*") if step in self._below)
            return any(level._is_lookalike_in_a_map(rest) for level in levels)
        spellings = self._spellings.get(_fold_key(key), ())
        return any(step != key and _fold_map_key(step) == _fold_map_key(key) for step in spellings)

    def _search_member(self, key: str, child: object, place: tuple[str, ...]) -> list[Path]:
        here = (*place, key)
        found = []
        if any(step != key for step in self._spellings.get(_fold_key(key), ())):
            found.append(Path(here))
        levels = [self._below[step] for step in dict.fromkeys([key, "*"]) if step in self._below]
        for level in levels:
            found += level.search(child, here)
        has_room = len(self.harmless) < _MAX_REMEMBERED and len(key) <= _MAX_REMEMBERED_LENGTH
        if has_room and not found and not levels:
            self.harmless.add(key)
        return found
