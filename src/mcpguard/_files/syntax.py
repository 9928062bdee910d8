"""Reads JSON or YAML into data, strictly and within the stated limits. Knows no policy keys."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from .._conditions import parsing
from .._conditions.arguments import json_type
from .._values import PolicyError
from .problems import Place, Problems

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 64

_TOO_BIG = "a file holds at most 8 MiB, with YAML aliases expanded"
_TOO_DEEP = f"a file has at most {MAX_DEPTH} levels"
_REPEATED = "this key is written more than once"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_PASTED = re.compile(r"^[\u2018-\u201e\xa0\u200b\ufeff]|[\xa0\u200b\ufeff]$")
_RESOLVER = yaml.resolver.Resolver()
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader

_Measured = tuple[Any, int, int]
"""A value, its size and its depth."""


class _Object(dict[str, Any]):
    """An object that remembers the keys that were written twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        written = Counter(key for key, _ in pairs) if len(self) < len(pairs) else {}
        self.repeated = [key for key, times in written.items() if times > 1]


def read(path: Path, problems: Problems) -> object:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".yaml", ".yml"):
        raise PolicyError("the name of the file must end in .json, .yaml or .yml")
    with path.open("rb") as file:
        raw = file.read(MAX_BYTES + 1)
    if len(raw) > MAX_BYTES:
        raise PolicyError(_TOO_BIG)
    return parse_json(raw) if suffix == ".json" else parse_yaml(raw, problems)


def parse_json(raw: bytes) -> object:
    try:
        return json.loads(raw, object_pairs_hook=_Object)
    except json.JSONDecodeError as error:
        before, after = error.doc[: error.pos].rstrip(), error.doc[error.pos :]
        if not before and not after:
            return None
        cause = f"{error.msg}, at {after[:20]!r}"
        if (before[-1:] + after).startswith((",}", ",]")) or "trailing comma" in error.msg:
            cause = "JSON allows no trailing comma"
        elif after.startswith(("//", "/*", "#")):
            cause = "JSON allows no comments; YAML does"
        raise PolicyError(f"line {error.lineno}, column {error.colno}: {cause}") from None
    except UnicodeDecodeError as error:
        raise PolicyError(f"save the file as UTF-8; byte {error.start} is not") from None
    except RecursionError:
        raise PolicyError(_TOO_DEEP) from None
    except ValueError:
        raise PolicyError("a number has too many digits") from None


def parse_yaml(raw: bytes, problems: Problems) -> object:
    try:
        return _Yaml(yaml.parse(raw, _LOADER), problems).document()
    except yaml.reader.ReaderError as error:
        cause = f"byte {error.position} is not UTF-8, or is a control character"
        raise PolicyError(f"save the file as UTF-8 text; {cause}") from None
    except yaml.MarkedYAMLError as error:
        number = error.problem_mark.line if error.problem_mark else 0
        line = b"".join(raw.splitlines()[number : number + 1]).decode(errors="replace")
        hint = "; indent with spaces, not tabs" if "\t" in line else ""
        hint += "; the file has a no-break space" if "\xa0".encode() in raw else ""
        hint += "; quote a pattern that starts with *" if "alias" in (error.context or "") else ""
        cause = f"{error.problem} {error.context or ''}".strip()
        raise PolicyError(f"line {number + 1}: {cause}, in {line[:80]!r}{hint}") from None


class _Yaml:
    """Builds data from parser events. PyYAML's own loader lets a repeated key win, reads `no` as
    false and `0105` as 69, and recurses without limit."""

    def __init__(self, events: Iterator[Any], problems: Problems) -> None:
        self.events, self.problems = events, problems
        self.anchors: dict[str, object] = {}
        self.merged = 0

    def document(self) -> object:
        starts = (e for e in self.events if isinstance(e, yaml.DocumentStartEvent))
        documents = (self.node(next(self.events), ()) for _ in starts)
        first = next(documents, None)
        if any(other is not None for other in documents):
            raise PolicyError("expected one YAML document, and this file has several")
        return first

    def node(self, event: Any, place: Place) -> object:
        line = f"line {event.start_mark.line + 1}"
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise PolicyError(f"{line}: unknown alias; quote a pattern that starts with *")
            return self.anchors[event.anchor or ""]
        if event.tag is not None:
            raise PolicyError(f"{line}: YAML tags are not read; quote text that starts with !")
        if isinstance(event, yaml.ScalarEvent):
            self.check_pasted(event, place)
            value = self.scalar(event.value, place) if event.implicit[0] else event.value
        elif len(place) >= MAX_DEPTH:
            raise PolicyError(_TOO_DEEP)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self.node(item, (*place, i)) for i, item in enumerate(self.children())]
        else:
            value = self.mapping(place)
        if event.anchor is not None:
            self.anchors[event.anchor] = value
        return value

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def mapping(self, place: Place) -> dict[str, object]:
        built: dict[str, object] = {}
        for key in self.children():
            if not isinstance(key, yaml.ScalarEvent) or key.tag is not None:
                line = key.start_mark.line + 1
                raise PolicyError(f"line {line}: a key is text; quote a pattern that starts with *")
            here = (*place, key.value)
            if key.value in built:
                self.problems.add(here, _REPEATED)
            self.check_pasted(key, here)
            built[key.value] = self.node(next(self.events), here)
        bases = built.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                self.problems.add((*place, "<<"), "expected an object, or a list of them")
                continue
            self.merged += 8 * (len(base) + 1)
            if self.merged > MAX_BYTES:
                raise PolicyError(_TOO_BIG)
            built.update({key: value for key, value in base.items() if key not in built})
        return built

    def check_pasted(self, event: Any, place: Place) -> None:
        """YAML keeps a word processor's quotes and spaces, so the rule would match nothing."""
        if event.implicit[0] and _PASTED.search(event.value):
            cause = "has a curly quote or an invisible character; retype it, or quote it"
            self.problems.add(place, f"{parsing.shown(event.value)} {cause}")

    def scalar(self, text: str, place: Place) -> object:
        if text.lower() in _CONSTANTS:
            return _CONSTANTS[text.lower()]
        if _NUMBER.fullmatch(text):
            return json.loads(text)
        tag = _RESOLVER.resolve(yaml.ScalarNode, text[:200], (True, False))  # type: ignore[no-untyped-call]
        if tag.endswith(("bool", "int", "float")) or text.isdecimal():
            meant = "true or false" if tag.endswith("bool") else "a plain decimal number"
            self.problems.add(place, f"{text:.80} is ambiguous in YAML; quote it, or write {meant}")
        return text


def as_data(data: Mapping[str, Any], problems: Problems) -> dict[str, Any]:
    """A copy in dicts and lists, within the limits. What is shared is measured, not expanded."""
    seen: dict[int, tuple[object, _Measured]] = {}  # holding the original keeps its id in use

    def measure(value: Any, place: Place) -> _Measured:
        if isinstance(value, str | int | None):
            return value, 2 + (len(value) if isinstance(value, str) else 0), 0
        if not isinstance(value, Mapping | list | tuple):
            if json_type(value) is None:
                problems.add(place, f"JSON cannot hold {parsing.shown(value)}")
            return value, 2, 0
        if len(place) >= MAX_DEPTH:
            raise PolicyError(f"{problems.source}: {_TOO_DEEP}")
        if id(value) not in seen:
            seen[id(value)] = value, container(value, place)
        return seen[id(value)][1]

    def container(value: Any, place: Place) -> _Measured:
        for repeated in value.repeated if isinstance(value, _Object) else ():
            problems.add((*place, repeated), _REPEATED)
        keyed, copy, size, depth = isinstance(value, Mapping), {}, 2, 0
        items: Iterable[tuple[Any, Any]] = value.items() if keyed else enumerate(value)
        for key, item in items:
            if keyed and not isinstance(key, str):
                problems.add(place, f"a key is text, not {parsing.shown(key)}")
                continue
            copy[key], inner, levels = measure(item, (*place, key))
            size, depth = size + inner + (len(key) if keyed else 0), max(depth, levels)
            if size > MAX_BYTES:
                raise PolicyError(f"{problems.source}: {_TOO_BIG}")
        return copy if keyed else list(copy.values()), size, depth + 1

    plain, _, depth = measure(data, ())
    if depth > MAX_DEPTH:
        raise PolicyError(f"{problems.source}: {_TOO_DEEP}")
    return dict(plain)
