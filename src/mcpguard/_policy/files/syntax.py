"""Reads JSON or YAML into data, strictly and within the stated limits. Knows no policy keys."""

import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ..._decision import PolicyError
from ..._text import printable
from .problems import Place, Problems

MAX_BYTES = 8 * 1024 * 1024
MAX_DEPTH = 64

_TOO_BIG = "a policy holds at most 8 MiB, with YAML aliases expanded"
_TOO_DEEP = f"a policy has at most {MAX_DEPTH} levels"
_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?")
_CONSTANTS = {"true": True, "false": False, "null": None, "~": None, "": None}
_RESOLVER = yaml.resolver.Resolver()
_LOADER = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader


class _Object(dict[str, Any]):
    """An object that remembers the keys that were written twice."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        self.repeated = []
        for key, value in pairs:
            if key in self:
                self.repeated.append(key)
            self[key] = value


def read(path: Path, problems: Problems) -> object:
    suffix = path.suffix.lower()
    if suffix not in (".json", ".yaml", ".yml"):
        raise PolicyError("the name of a policy file must end in .json, .yaml or .yml")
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
            raise PolicyError("a policy is one YAML document, and this file has several")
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

    def mapping(self, place: Place) -> _Object:
        pairs = []
        for key in self.children():
            if not isinstance(key, yaml.ScalarEvent):
                line = key.start_mark.line + 1
                raise PolicyError(f"line {line}: a key is text; quote a pattern that starts with *")
            pairs.append((key.value, self.node(next(self.events), (*place, key.value))))
        built = _Object(pairs)
        bases = built.pop("<<", [])
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise PolicyError("'<<' merges objects only")
            self.merged += 8 * (len(base) + 1)
            if self.merged > MAX_BYTES:
                raise PolicyError(_TOO_BIG)
            built.update({key: value for key, value in base.items() if key not in built})
        return built

    def scalar(self, text: str, place: Place) -> object:
        if text.lower() in _CONSTANTS:
            return _CONSTANTS[text.lower()]
        if _NUMBER.fullmatch(text):
            return json.loads(text)
        tag = _RESOLVER.resolve(yaml.ScalarNode, text[:200], (True, False))  # type: ignore[no-untyped-call]
        if tag.endswith(("bool", "int", "float")):
            meant = "true or false" if tag.endswith("bool") else "a plain decimal number"
            self.problems.add(place, f"{text:.80} is ambiguous in YAML; quote it, or write {meant}")
        return text


def check_size(data: dict[str, Any], problems: Problems) -> None:
    """Refuse data past the limits without expanding what is shared, and note what is not JSON."""
    measured: dict[int, tuple[int, int]] = {}

    def measure(value: Any, place: Place) -> tuple[int, int]:
        if not isinstance(value, dict | list):
            if not isinstance(value, str | int | float | None):
                problems.add(place, f"{type(value).__name__} is not a JSON type")
            elif isinstance(value, float) and not math.isfinite(value):
                problems.add(place, "a number must be finite")
            return (len(value) + 2 if isinstance(value, str) else 2), 0
        if id(value) not in measured:
            if len(place) >= MAX_DEPTH:
                raise PolicyError(f"{problems.source}: {_TOO_DEEP}")
            for key in getattr(value, "repeated", ()):
                problems.add((*place, key), "this key is written more than once")
            size, depth = 2, 0
            for key, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(value, dict) and not isinstance(key, str):
                    raise PolicyError(f"{problems.where(place)}: {printable(repr(key))} is no text")
                inner, levels = measure(item, (*place, key))
                size += inner + (len(key) if isinstance(key, str) else 0)
                depth = max(depth, levels)
            measured[id(value)] = size, depth + 1
        return measured[id(value)]

    size, depth = measure(data, ())
    if size > MAX_BYTES or depth > MAX_DEPTH:
        raise PolicyError(f"{problems.source}: {_TOO_BIG if size > MAX_BYTES else _TOO_DEEP}")
