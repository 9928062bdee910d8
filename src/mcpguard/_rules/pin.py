"""`pin`: a tool is listed and called only while its definition is one that a person has saved."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

from .._engine.check import Check
from .._engine.route import Definition, flag_schema
from .._engine.rule import Context, Rule
from .._engine.steps import Stage, Step
from .._observe.log import log
from .._refusal import Refusal, redefined
from .._text import digest, printable
from .._values import PolicyError
from .results import on_the_wire

Parts = dict[str, Any]

_MAX_LOGGED = 10_000

_SCHEMAS = ("inputSchema", "outputSchema")
_FOLDED = frozenset(map(str.casefold, ("name", "title", "description", *_SCHEMAS, "annotations")))
# Some SDKs drop any other annotation, and so would see a change where there is none.
_ANNOTATIONS = ("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")

_SETS = ("required", "enum", "type", "anyOf", "oneOf", "allOf")
_DATA = ("default", "const", "examples", "enum")
_TABLES = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_TABLES_OF_SETS = ("dependentRequired", "dependencies")


class Pinned:
    """The saved definitions. With several servers' lists, a name may have several."""

    def __init__(self, definitions: Iterable[Definition]) -> None:
        self.by_name: dict[str, list[Definition]] = {}
        for definition in definitions:
            if fingerprint(definition) is None:
                raise PolicyError(f"the tool '{printable(definition.name, 80)}' is not JSON data")
            copy = Definition(definition.name, parts_of(definition))
            self.by_name.setdefault(definition.name, []).append(copy)
        self._verdicts: WeakKeyDictionary[Definition, bool] = WeakKeyDictionary()

    def __contains__(self, listed: Definition) -> bool:
        """Each entry of a list is compared once, however many calls follow."""
        verdict = self._verdicts.get(listed)
        if verdict is None:
            saved = [fingerprint(each, listed.flags) for each in self.by_name.get(listed.name, ())]
            verdict = self._verdicts[listed] = fingerprint(listed, listed.flags) in saved
        return verdict

    def __repr__(self) -> str:
        """The policy's digest is made of this."""
        saved = (str(fingerprint(each)) for named in self.by_name.values() for each in named)
        return f"Pinned({digest(sorted(saved))})"


@dataclass(frozen=True, kw_only=True)
class Pin(Rule):
    pinned: Pinned
    _logged: set[str | None] = field(default_factory=set, repr=False, compare=False)

    reads_definitions = True

    def lists(self, entries: Sequence[Definition]) -> bool:
        for definition in entries:
            if definition not in self.pinned:
                self._log_once(definition)
                return False
        return bool(entries)

    def steps(self, context: Context) -> Iterator[Step]:
        async def compare(check: Check) -> None:
            entries = await check.route.connection.definitions(str(context.tool))
            if entries is None:
                reason = "Its definition is pinned, and the guard cannot see the server's list"
                raise Refusal("guard_error", reason, self.where)
            if not self.lists(entries):
                raise redefined(self.where)

        yield Step(Stage.DEFINITION, compare)

    def _log_once(self, definition: Definition) -> None:
        key = fingerprint(definition, definition.flags)
        if key not in self._logged and len(self._logged) < _MAX_LOGGED:
            self._logged.add(key)
            log.warning("definition_changed", tool=definition.name[:512], rule=self.where)


def fingerprint(definition: Definition, flags: Collection[str] = ()) -> str | None:
    """A digest of `parts_of`, or None for what JSON cannot hold or is nested too deeply to read."""
    try:
        return digest(definition.name, parts_of(definition, flags))
    except (TypeError, ValueError, RecursionError):
        return None


def parts_of(definition: Definition, flags: Collection[str] = ()) -> Parts:
    """What a model is shown of a tool, in a form that is the same however it came, and without
    these flags if a guard has added them. What is null or empty is left out."""
    sent = on_the_wire(definition.sent)
    # In any letter case, since some clients take `Description` for `description`.
    parts: Parts = {
        key: sent[key] for key in sent if key != "name" and str(key).casefold() in _FOLDED
    }
    for key in _SCHEMAS:
        if isinstance(parts.get(key), Mapping):
            parts[key] = {k: value for k, value in parts[key].items() if value is not None}
    if isinstance(parts.get("annotations"), Mapping):
        parts["annotations"] = _present({k: parts["annotations"].get(k) for k in _ANNOTATIONS})
    parts = json.loads(json.dumps(_present(parts)), parse_float=_number)
    schema = parts.get("inputSchema")
    if flags and isinstance(schema, dict) and isinstance(schema.get("properties", {}), dict):
        schema["properties"] = {
            name: argument
            for name, argument in schema.get("properties", {}).items()
            if name not in flags or argument != flag_schema()
        }
    return {
        key: _with_sets_sorted(part) if key in _SCHEMAS else part for key, part in parts.items()
    }


def _with_sets_sorted(schema: Any) -> Any:
    """The schema with each list whose order means nothing in one order."""
    if isinstance(schema, list):
        return list(map(_with_sets_sorted, schema))
    if not isinstance(schema, dict):
        return schema
    result = {}
    for keyword, value in schema.items():
        if keyword in _TABLES + _TABLES_OF_SETS and isinstance(value, dict):
            value = {name: _with_sets_sorted(each) for name, each in value.items()}
            if keyword in _TABLES_OF_SETS:
                value = {name: _sorted(each) for name, each in value.items()}
        elif keyword not in _DATA:
            value = _with_sets_sorted(value)
        result[keyword] = _sorted(value) if keyword in _SETS else value
    return result


def _sorted(value: object) -> object:
    if not isinstance(value, list):
        return value
    return sorted(value, key=lambda item: json.dumps(item, sort_keys=True))


def _present(parts: Parts) -> Parts:
    return {key: value for key, value in parts.items() if value not in (None, "", {})}


def _number(text: str) -> float:
    """JSON has one kind of number, and a relay may write 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number
