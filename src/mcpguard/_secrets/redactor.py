"""Replaces secrets with `[redacted]`, and leaves every other character as it was.

The other files of this folder find secrets in plain text. This one walks through data, and through
the JSON inside a text and its layers of escapes, so that what was valid JSON stays valid.
"""

import bisect
import functools
import heapq
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from .._conditions.parsing import shown
from .._conditions.patterns import compile_native
from .._masking import VALUE_KEYS, is_secret_name, names_of
from .._refusal import Unreadable
from .._values import PolicyError
from . import colours, credentials, json_text, kubernetes, lookalikes, rows, tables
from .json_text import Scalar, Stretch
from .names import Names, is_flag, is_pair
from .spans import Pattern, Span, TooIntricate, searchable
from .values import Secret, Value

REDACTED = "[redacted]"
MAX_DEPTH = 128
MAX_ESCAPE_LAYERS = 16

_AS_JSON_VALUE = json.dumps(REDACTED)
_TOO_MANY_LAYERS = f"it has more than {MAX_ESCAPE_LAYERS} layers of escapes"


class _Edit(NamedTuple):
    """A part of a text, and what is to stand in its place."""

    start: int
    end: int
    replacement: str


class Redactor:
    """Hides each match of the patterns, and the value of each of the keys.

    With `defaults`, it also hides well-known forms of secret, and what stands under names such as
    `password`.
    """

    def __init__(
        self, patterns: Iterable[str] = (), keys: Iterable[str] = (), defaults: bool = True
    ) -> None:
        if not isinstance(defaults, bool):
            raise PolicyError("defaults must be true or false")
        self._patterns = [_compiled(pattern) for pattern in _strings(patterns, "patterns")]
        names = _strings(keys, "keys")
        if not (self._patterns or names or defaults):
            raise PolicyError("there is nothing to redact; give patterns or keys, or keep defaults")
        self._defaults = defaults
        self._names = Names(names, defaults)
        signs = [pattern.unanchored for pattern in self._patterns] + self._names.signs
        signs += [*credentials.SIGNS, kubernetes.SIGN] if defaults else []
        self._matches_a_sign = compile_native("|".join(signs))

    def text(self, text: str) -> str:
        """The text without its secrets; the same object if it has none. Raises `Unreadable`."""
        try:
            edits = self._edits(searchable(text), layer=0, is_whole=True)
        except TooIntricate:
            raise Unreadable("a pattern is too intricate to find in it") from None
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
            return self._object(self._with_rows_redacted(value), depth - 1)
        if isinstance(value, list | tuple):
            rest = self._without_cells(value[0], value[1:], is_sure=False) if value else None
            items = self._items(value if rest is None else [value[0], *rest], depth - 1)
            is_same = all(new is old for new, old in zip(items, value, strict=True))
            return value if is_same else items
        raise Unreadable(f"it holds a {type(value).__name__}, which is not JSON")

    def _with_rows_redacted(self, members: dict[object, object]) -> dict[object, object]:
        """An object such as `{"columns": [...], "rows": [[...]]}`, without its rows' secrets."""
        for key in filter(members.__contains__, rows.ROWS_KEYS):
            for headings in map(members.get, rows.HEADINGS_KEYS):
                if (safe := self._without_cells(headings, members[key], is_sure=True)) is not None:
                    members = members | {key: safe}
        return members

    def _without_cells(self, headings: object, table: Any, *, is_sure: bool) -> list[Any] | None:
        """A copy of the rows without their secrets, or None if they have none."""
        safe = None
        for row, column in rows.in_data(headings, table, self._names, is_sure=is_sure):
            if table[row][column] != REDACTED:
                safe = safe or [
                    list(each) if isinstance(each, list | tuple) else each for each in table
                ]
                safe[row][column] = REDACTED
        return safe

    def _object(self, members: dict[object, object], depth: int) -> dict[object, object]:
        redacted: dict[object, object] = {}
        changed, clashes = False, 1
        for key, value in members.items():
            new_value = self._member(members, key, depth)
            new_key = stem = self._data(key, 0)
            # Two keys that are redacted alike must not become one.
            while new_key is not key and (new_key in redacted or new_key in members):
                clashes += 1
                new_key = f"{stem} {clashes}"
            redacted[new_key] = new_value
            changed = changed or new_key is not key or new_value is not value
        return redacted if changed else members

    def _member(self, members: dict[object, object], key: object, depth: int) -> object:
        value, names = members[key], names_of(members, key) or [str(key)]
        if any(map(self._names.is_listed, names)):
            return value if value == REDACTED else REDACTED
        if self._defaults:
            if name := next(filter(is_secret_name, names), None):
                value = _without_secret_values(name, value)
            elif kubernetes.is_secret_data(members, key):
                value = _without_strings(value)
        return self._data(value, depth)

    def _items(self, items: Sequence[object], depth: int) -> list[object]:
        if len(items) == 2 and is_pair(*items):
            name, value = items
            return [self._data(name, depth), self._member({name: value}, name, depth)]
        return [self._item(*pair, depth) for pair in itertools.pairwise([None, *items])]

    def _item(self, previous: object, item: object, depth: int) -> object:
        """An item of a list, which may be the value of a flag as in `["--password", "x"]`."""
        if is_flag(previous) and isinstance(item, str) and not item.startswith("-"):
            flag = str(previous).removeprefix("--")
            return self._member({flag: item}, flag, depth)
        return self._data(item, depth)

    def _matches(self, number: str) -> bool:
        return any(pattern.occurs_in(number) for pattern in self._patterns)

    def _has_sign(self, text: str) -> bool:
        if self._matches_a_sign(text):
            return True
        return "\x1b" in text and self._matches_a_sign(colours.removed(text))

    def _edits(self, text: str, layer: int, is_whole: bool = False) -> list[_Edit]:
        """The edits for a text that lies under this many layers of escapes.

        A text is whole if it is a string of the data, and not merely quoted in prose or code.
        """
        if layer > MAX_ESCAPE_LAYERS:
            raise Unreadable(_TOO_MANY_LAYERS)
        if not (self._has_sign(text) or self._escapes_hide_a_sign(text, layer)):
            return []  # most text goes no further
        visible = colours.removed(text)
        edits = self._in_visible_text(visible, layer, is_whole)
        if len(visible) == len(text):
            return edits
        origin = colours.origins(text)
        edits = [_Edit(origin(start), origin(end - 1) + 1, new) for start, end, new in edits]
        # A code may be all that sets a token off from the word before it, or be part of a pattern.
        rest = _blanked(text, edits)
        edits += self._in_plain_text(rest, list(json_text.stretches(text)))
        edits += _credentials(rest, []) if self._defaults else ()
        return edits

    def _in_visible_text(self, text: str, layer: int, is_whole: bool) -> list[_Edit]:
        if self._defaults and is_whole and credentials.is_piece_of_a_key(text):
            raise Unreadable("it holds a private key in pieces")
        stretches = list(json_text.stretches(text))
        is_json = is_whole and len(stretches) == 1 and stretches[0].is_all_of(text)
        scalars = [scalar for stretch in stretches for scalar in stretch.scalars]
        edits = [edit for s in scalars for edit in self._in_scalar(text, s, layer, is_json)]
        # What was found in a string is blanked, or `token=\S+` would run on past its quote.
        rest = _blanked(text, edits)
        strings = [(start + 1, end - 1) for start, end, is_string in scalars if is_string]
        edits += self._in_plain_text(rest, stretches)
        edits += _credentials(rest, strings) if self._defaults else ()
        named = [
            _Edit(start, end, f"{quote}{REDACTED}{quote}")
            for start, end, quote in self._under_names(text, strings)
        ]
        # Escapes outside those strings belong to JSON that is quoted in prose, or was cut short.
        prose = _blanked(_blanked(text, strings), named, filler="*")
        if self._escapes_hide_a_sign(prose, layer):
            edits += self._behind_escapes(prose, 0, layer)
        return named + edits

    def _under_names(self, text: str, strings: list[Span]) -> Iterator[Secret]:
        """The secrets that a name gives away. The strings of JSON have been searched already."""
        is_in_string = functools.partial(_is_within, strings)
        end = 0
        # Another name may stand between a name and its secret, as in `<auth token="x">y</auth>`.
        ahead: list[Secret] = []
        for name in self._names.find(text):
            while ahead and ahead[0].start <= name.start:
                end = max(end, heapq.heappop(ahead).end)
            if name.start >= end and (name.quote == '"' or not is_in_string(name.start)):
                for secret in Value(text, name, self._names.is_listed(name.text)).secrets():
                    heapq.heappush(ahead, secret)
                    yield secret
        yield from tables.find(text, self._names)
        yield from rows.find(text, self._names, is_in_string)
        if self._defaults:
            yield from kubernetes.find(text, is_in_string)

    def _escapes_hide_a_sign(self, text: str, layer: int) -> bool:
        """False only if no further layer of escapes holds a secret."""
        while json_text.has_escapes(text):
            if (layer := layer + 1) > MAX_ESCAPE_LAYERS:
                raise Unreadable(_TOO_MANY_LAYERS)
            if not self._patterns:  # only an author's pattern may need the other lines
                text = "\n".join([line for line in text.split("\n") if "\\" in line])
            text = searchable(json_text.unescape(text))
            if self._has_sign(text):
                return True
        return False

    def _in_scalar(self, text: str, scalar: Scalar, layer: int, is_whole: bool) -> list[_Edit]:
        if scalar.is_string:
            content = text[scalar.start + 1 : scalar.end - 1]
            return self._behind_escapes(content, scalar.start + 1, layer, is_whole)
        if self._matches(text[scalar.start : scalar.end]):
            return [_Edit(scalar.start, scalar.end, _AS_JSON_VALUE)]
        return []

    def _behind_escapes(
        self, escaped: str, offset: int, layer: int, is_whole: bool = False
    ) -> list[_Edit]:
        edits = self._edits(searchable(json_text.unescape(escaped)), layer + 1, is_whole)
        if not edits:
            return []
        origin = json_text.origins(escaped)
        return [
            _Edit(offset + origin(start), offset + origin(end), json.dumps(replacement)[1:-1])
            for start, end, replacement in edits
        ]

    def _in_plain_text(self, text: str, stretches: list[Stretch]) -> Iterator[_Edit]:
        """Matches in the text as it stands. One that starts in JSON must leave that JSON valid."""
        # Each pattern searches alone: in one alternation, a short match would hide a longer one.
        for start, end in (span for pattern in self._patterns for span in pattern.spans(text)):
            index = bisect.bisect_right(stretches, start, key=lambda stretch: stretch.start)
            if index and start < stretches[index - 1].end:
                yield from _across_scalars(start, end, stretches[index - 1])
            else:
                yield _Edit(start, end, REDACTED)


def _credentials(text: str, strings: list[Span]) -> Iterator[_Edit]:
    """The secrets of well-known forms, but for any that would run past the end of a JSON string."""
    for start, end in credentials.find(text):
        if '"' not in text[start:end] or not _is_within(strings, start - 1):
            yield _Edit(start, end, REDACTED)


def _without_secret_values(name: str, value: object) -> object:
    """The value under a secret's name, redacted.

    An object's members go by their own names, but one named `value` goes by the object's.
    """
    if not isinstance(value, dict):
        return _without_secret_scalars(name, value)
    inner = {key: _without_secret_scalars(name, value[key]) for key in VALUE_KEYS if key in value}
    return value if all(inner[key] is value[key] for key in inner) else value | inner


def _without_secret_scalars(name: str, value: object) -> object:
    if isinstance(value, list | tuple):
        items = [_without_secret_scalars(name, v) if isinstance(v, str) else v for v in value]
        return value if items == list(value) else items
    if isinstance(value, str) and lookalikes.is_secret_value(name, value):
        return REDACTED
    if isinstance(value, int) and lookalikes.is_secret_number(name, _number_as_text(value)):
        return REDACTED
    return value


def _without_strings(data: object) -> object:
    if not isinstance(data, dict):
        return data
    hidden = {
        key: REDACTED if item and isinstance(item, str) else item for key, item in data.items()
    }
    return data if hidden == data else hidden


def _is_within(spans: list[Span], position: int) -> bool:
    index = bisect.bisect_right(spans, position, key=lambda span: span[0])
    return index > 0 and position < spans[index - 1][1]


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


def _blanked(text: str, parts: Iterable[Span | _Edit], filler: str = "\n") -> str:
    """The text at its own length, with these parts filled. Few patterns match a line break."""
    pieces, position = [], 0
    for start, end in sorted(part[:2] for part in parts):
        if end > position:
            pieces += [text[position:start], filler * (end - max(start, position))]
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


def _compiled(source: str) -> Pattern:
    try:
        pattern = Pattern(source)
        if pattern.occurs_in(""):
            raise PolicyError("it matches empty text")
    except PolicyError as error:
        cause = str(error).removeprefix("cannot use this pattern: ")
        raise PolicyError(f"cannot use the pattern {shown(source)}: {cause}") from None
    return pattern
