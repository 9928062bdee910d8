"""Replaces secrets with `[redacted]`, and leaves every other character as it was."""

import bisect
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from ..._conditions.words import shown
from ..._engine.results import Unreadable
from ..._values import PolicyError
from . import defaults as well_known
from . import json_text, python_text
from .finder import Finder, for_re2, unanchored
from .json_text import Scalar, Stretch

REDACTED = "[redacted]"
MAX_DEPTH = 128
MAX_ESCAPE_LAYERS = 16

_AS_JSON_VALUE = json.dumps(REDACTED)
_QUOTE = "[\"']"
_KEY_EDGE = re.compile(rf"{well_known.KEY_EDGE}(\s*+\Z)?")
_SECRET_NAME = re.compile(rf"(?i)(?:{well_known.NAME_ENDINGS}|\A(?:{well_known.WHOLE_NAMES}))\Z")


class _Edit(NamedTuple):
    start: int
    end: int
    replacement: str


class Redactor:
    """Hides each match of the patterns, and the value of each of the keys.

    With `defaults`, also well-known forms of token, and strings under names such as `password`.
    """

    def __init__(
        self, patterns: Iterable[str] = (), keys: Iterable[str] = (), defaults: bool = True
    ) -> None:
        if not isinstance(defaults, bool):
            raise PolicyError("defaults must be true or false")
        sources = [_checked(pattern) for pattern in _strings(patterns, "patterns")]
        names = _strings(keys, "keys")
        if not (sources or names or defaults):
            raise PolicyError("there is nothing to redact; give patterns or keys, or keep defaults")
        spellings = sorted({*names, *map(str.casefold, names)})
        key_signs = [_QUOTE + for_re2(re.escape(name)) for name in spellings]
        if defaults:
            sources.append("|".join(well_known.PATTERNS))
            key_signs += [well_known.NAME_ENDINGS, f"{_QUOTE}(?:{well_known.WHOLE_NAMES})"]
        signs = [unanchored(source) for source in sources]
        signs += [well_known.KEY_EDGE] if defaults else []
        signs += [rf"(?i:{sign}){_QUOTE}\s*:" for sign in key_signs]

        self._defaults = defaults
        self._keys = frozenset(map(str.casefold, names))
        # One for each pattern: in one alternation, a short match would hide a longer one.
        self._finders = [Finder(source) for source in sources]
        self._any_sign = Finder("|".join(f"(?:{sign})" for sign in signs))

    def text(self, text: str) -> str:
        """The text without its secrets; the same object if it has none. Raises `Unreadable`."""
        edits = self._edits(text)
        if not edits:
            return text
        redacted = _apply(text, edits)
        return text if redacted == text else redacted

    def data(self, value: Any) -> Any:
        """JSON data without its secrets; the same object if it has none. Raises `Unreadable`."""
        return self._data(value, MAX_DEPTH)

    def _data(self, value: object, depth: int) -> object:
        if isinstance(value, str):
            return self.text(value)
        if value is None or isinstance(value, bool):
            return value
        if isinstance(value, int | float):
            return REDACTED if self._matches(_number_as_text(value)) else value
        if depth == 0:
            raise Unreadable(f"it is more than {MAX_DEPTH} levels deep")
        if isinstance(value, dict):
            return self._object(value, depth - 1)
        if isinstance(value, list | tuple):
            items = [self._data(item, depth - 1) for item in value]
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else items
        raise Unreadable(f"it holds a {type(value).__name__}, which is not JSON")

    def _object(self, members: dict[object, object], depth: int) -> dict[object, object]:
        redacted: dict[object, object] = {}
        changed, clashes = False, 1
        for key, value in members.items():
            if self._hides(str(key), is_string=isinstance(value, str) and value != ""):
                new_value: object = value if value == REDACTED else REDACTED
            else:
                new_value = self._data(value, depth)
            new_key = stem = self._data(key, 0)
            # Two keys that are redacted alike must not become one.
            while new_key is not key and (new_key in redacted or new_key in members):
                clashes += 1
                new_key = f"{stem} {clashes}"
            redacted[new_key] = new_value
            changed = changed or new_key is not key or new_value is not value
        return redacted if changed else members

    def _hides(self, key: str, *, is_string: bool) -> bool:
        if key.casefold() in self._keys:
            return True
        return self._defaults and is_string and _SECRET_NAME.search(key) is not None

    def _matches(self, number: str) -> bool:
        if not self._any_sign.occurs_in(number):
            return False
        return any(finder.occurs_in(number) for finder in self._finders)

    def _edits(self, text: str, layer: int = 0) -> list[_Edit]:
        if not self._shows_a_sign(text, layer):
            return []
        if self._defaults and _has_a_piece_of_a_key(text):
            raise Unreadable("it holds a private key in pieces")
        stretches = list(json_text.stretches(text))
        scalars = [scalar for stretch in stretches for scalar in stretch.scalars]
        edits = [edit for scalar in scalars for edit in self._in_scalar(text, scalar, layer)]
        # What was found in a string is blanked, or `token=\S+` would run on past its quote.
        edits += self._in_plain_text(_blanked(text, edits), stretches)
        edits += self._under_keys(text)
        # Escapes outside those strings belong to JSON that is quoted in prose, or was cut short.
        contents = [_Edit(start + 1, end - 1, "") for start, end, is_string in scalars if is_string]
        prose = _blanked(text, contents)
        edits += self._under_python_keys(prose)
        if json_text.has_escapes(prose):
            edits += self._behind_escapes(prose, 0, layer)
        return edits

    def _shows_a_sign(self, text: str, layer: int) -> bool:
        """False only if no layer of escapes holds a secret. Most text goes no further."""
        for _ in range(layer, MAX_ESCAPE_LAYERS + 1):
            if self._any_sign.occurs_in(text):
                return True
            if not json_text.has_escapes(text):
                return False
            text = json_text.unescape(text)
        raise Unreadable(f"it has more than {MAX_ESCAPE_LAYERS} layers of escapes")

    def _in_scalar(self, text: str, scalar: Scalar, layer: int) -> list[_Edit]:
        if scalar.is_string:
            content = text[scalar.start + 1 : scalar.end - 1]
            return self._behind_escapes(content, scalar.start + 1, layer)
        if self._matches(text[scalar.start : scalar.end]):
            return [_Edit(scalar.start, scalar.end, _AS_JSON_VALUE)]
        return []

    def _behind_escapes(self, escaped: str, offset: int, layer: int) -> list[_Edit]:
        edits = self._edits(json_text.unescape(escaped), layer + 1)
        if not edits:
            return []
        origin = json_text.origins(escaped)
        return [
            _Edit(offset + origin(start), offset + origin(end), json.dumps(replacement)[1:-1])
            for start, end, replacement in edits
        ]

    def _in_plain_text(self, text: str, stretches: list[Stretch]) -> Iterator[_Edit]:
        """Matches in the text as it stands. One that starts in JSON must leave that JSON valid."""
        for finder in self._finders:
            for start, end in finder.spans(text):
                index = bisect.bisect_right(stretches, start, key=lambda stretch: stretch.start)
                if index and start < stretches[index - 1].end:
                    yield from _across_scalars(start, end, stretches[index - 1])
                else:
                    yield _Edit(start, end, REDACTED)

    def _under_keys(self, text: str) -> Iterator[_Edit]:
        end = 0
        for key, start in json_text.members(text):
            is_string = python_text.is_filled_string(text, start)
            if start >= end and self._hides(key, is_string=is_string):
                syntax = python_text if text.startswith(("'", "b'", 'b"'), start) else json_text
                end = syntax.end_of_value(text, start)
                if end > start:
                    yield _Edit(start, end, _AS_JSON_VALUE)

    def _under_python_keys(self, text: str) -> Iterator[_Edit]:
        end = 0
        for key, start in python_text.members(text):
            is_string = python_text.is_filled_string(text, start)
            if start >= end and self._hides(key, is_string=is_string):
                end = python_text.end_of_value(text, start)
                if end > start:
                    yield _Edit(start, end, repr(REDACTED))


def _has_a_piece_of_a_key(text: str) -> bool:
    """As when a file comes as a list of lines. Nothing tells a key's other lines from any text."""
    is_open = False
    for edge in _KEY_EDGE.finditer(text):
        begins, ends_the_text = edge[1] == "BEGIN", edge[2] is not None
        if (begins and ends_the_text) or not (begins or is_open):
            return True
        is_open = begins
    return False


def _across_scalars(start: int, end: int, stretch: Stretch) -> Iterator[_Edit]:
    """Hide each scalar that a match such as `"pin": 12` touches, and any prose that follows."""
    first = bisect.bisect_right(stretch.scalars, start, key=lambda scalar: scalar.end)
    last = bisect.bisect_left(stretch.scalars, end, key=lambda scalar: scalar.start)
    for scalar in stretch.scalars[first:last]:
        # What lies in one string was read without its escapes: `2019` is not in `\u2019`.
        if not (scalar.is_string and scalar.start < start and end < scalar.end):
            yield _Edit(scalar.start, scalar.end, _AS_JSON_VALUE)
    if end > stretch.end:
        yield _Edit(stretch.end, end, REDACTED)


def _apply(text: str, edits: Iterable[_Edit]) -> str:
    """Where edits overlap, the first and longest stands for them all."""
    pieces, position = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, -edit.end)):
        if edit.start >= position:
            pieces += [text[position : edit.start], edit.replacement]
        position = max(position, edit.end)
    return "".join([*pieces, text[position:]])


def _blanked(text: str, edits: Iterable[_Edit]) -> str:
    """The text at its own length, with line breaks where the edits are: few patterns match one."""
    pieces, position = [], 0
    for start, end, _ in sorted(edits):
        if end > position:
            pieces += [text[position:start], "\n" * (end - max(start, position))]
            position = end
    return "".join([*pieces, text[position:]])


def _number_as_text(number: float) -> str:
    try:
        return json.dumps(number)
    except ValueError:
        raise Unreadable("it holds a number with too many digits") from None


def _strings(values: Iterable[str], name: str) -> list[str]:
    if isinstance(values, str | bytes | dict) or not isinstance(values, Iterable):
        raise PolicyError(f"{name} must be a list of strings")
    listed = list(values)
    for value in listed:
        if not isinstance(value, str) or not value:
            raise PolicyError(f"{name} must hold strings that are not empty, not {shown(value)}")
    return listed


def _checked(pattern: str) -> str:
    try:
        source = for_re2(pattern)
        if Finder(source).occurs_in(""):
            raise PolicyError("it matches empty text")
    except PolicyError as error:
        raise PolicyError(f"cannot use the pattern {shown(pattern)}: {error}") from None
    return source
