"""Finds the parts of JSON in any text, by position and in linear time.

A parser would not do: the JSON may lie in prose or be cut short, and its bytes must stay.
"""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

_CONTENT = r'(?>(?:[^"\\]++|\\.)*)'
_STRING = rf'"{_CONTENT}"'
_NUMBER = r"-?[0-9]++(?>(?:\.[0-9]++)?)(?>(?:[eE][+-]?[0-9]++)?)"
_LONE_STRING = re.compile(rf"\s*+({_STRING})\s*+", re.DOTALL)
_SCALAR = re.compile(f"{_STRING}|{_NUMBER}", re.DOTALL)
_STRETCH = re.compile(
    rf"""
    [\[{{] (?>(?: [\[\]{{}},:\s]++ | {_STRING}(?=\s*+[,:\]}}])
             | (?:{_NUMBER}|true|false|null|NaN|-?Infinity)(?=\s*+[,\]}}]) )*)
    """,
    re.VERBOSE | re.DOTALL,
)
_PART_OF_A_VALUE = re.compile(
    rf"""
    (?P<string> "{_CONTENT}"? | '(?>(?:[^'\\]++|\\.)*)'? )
    | (?P<opening> [(\[{{] ) | (?P<closing> [)\]}}] ) | [,\s]
    """,
    re.VERBOSE | re.DOTALL,
)

_HEX = "[0-9a-fA-F]"
_SURROGATE_PAIR = rf"u[dD][89abAB]{_HEX}{{2}}\\u[dD][c-fC-F]{_HEX}{{2}}"
_AFTER_BACKSLASH = rf'["\\/bfnrt]|{_SURROGATE_PAIR}|u{_HEX}{{4}}'
_ESCAPE = re.compile(rf"\\(?:{_AFTER_BACKSLASH})")
_STRAY_BACKSLASH = re.compile(rf"\\(?![/bfnrt]|u{_HEX}{{4}})")
_decode = json.JSONDecoder(strict=False).decode


class Scalar(NamedTuple):
    """A string with its quotes, or a number."""

    start: int
    end: int
    is_string: bool


class Stretch(NamedTuple):
    """A part of the text that reads as JSON."""

    start: int
    end: int
    scalars: list[Scalar]

    def is_all_of(self, text: str) -> bool:
        return not (text[: self.start].strip() or text[self.end :].strip())


def stretches(text: str) -> Iterator[Stretch]:
    """Each part of the text that reads as JSON and has a string or a number in it."""
    if string := _LONE_STRING.fullmatch(text):
        yield Stretch(0, len(text), [Scalar(*string.span(1), is_string=True)])
        return
    for stretch in _STRETCH.finditer(text):
        matches = _SCALAR.finditer(text, *stretch.span())
        scalars = [Scalar(*match.span(), text[match.start()] == '"') for match in matches]
        if scalars:
            yield Stretch(*stretch.span(), scalars)


def end_of_value(text: str, start: int) -> int:
    """Where the value that starts here ends, in JSON or as Python prints it.

    A value that is never closed ends with the text.
    """
    depth = 0
    for part in _PART_OF_A_VALUE.finditer(text, start):
        if part.lastgroup == "opening":
            depth += 1
        elif depth == 0:
            return part.end() if part.lastgroup == "string" else part.start()
        elif part.lastgroup == "closing":
            depth -= 1
            if depth == 0:
                return part.end()
    return len(text)


def has_escapes(text: str) -> bool:
    return "\\" in text and _ESCAPE.search(text) is not None


def unescape(text: str) -> str:
    """Undo one layer of JSON's escapes, in any text. A backslash that starts none stays."""
    if "\\" not in text:
        return text
    # The text is made into the content of one valid string, for the decoder's speed. Its quotes
    # travel as NUL, which is cheaper than an escape for each, unless it has a NUL of its own.
    quote = r"\u0022" if "\0" in text or r"\u0000" in text else "\0"
    content = text.replace("\\\\", r"\u005c").replace('\\"', '"')
    content = _STRAY_BACKSLASH.sub(r"\\u005c", content).replace('"', quote)
    unescaped: str = _decode(f'"{content}"')
    return unescaped.replace("\0", '"') if quote == "\0" else unescaped


def origins(escaped: str) -> Callable[[int], int]:
    """Maps a position in `unescape(escaped)` back to its position in `escaped`."""
    positions, saved = [0], [0]  # after each escape, and how much shorter the text is by then
    for match in _ESCAPE.finditer(escaped):
        saved.append(saved[-1] + len(match.group()) - 1)
        positions.append(match.end() - saved[-1])
    return lambda position: position + saved[bisect.bisect_right(positions, position) - 1]
