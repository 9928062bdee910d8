"""Finds the members of a dict as Python prints it, by position and in linear time.

That is how data shows in an error's message, and in the result of a tool that calls `str` on it.
"""

import re
from collections.abc import Iterator

from .json_text import Member

_KEY = re.compile(r"'(?=([^'\\\n]*+)'\s*+:\s*+())")
_FILLED_STRING = re.compile(r"""b?(?:'[^']|"[^"])""")
_TOKEN = re.compile(
    r"""
    (?P<string> '(?:[^'\\]++|\\.)*+'? | "(?:[^"\\]++|\\.)*+"? )
    | (?P<opening> [(\[{] ) | (?P<closing> [)\]}] ) | [,\s]
    """,
    re.VERBOSE | re.DOTALL,
)


def members(text: str) -> Iterator[Member]:
    """Each key in single quotes that a colon follows."""
    for match in _KEY.finditer(text):
        yield Member(match[1], match.end(2))


def is_filled_string(text: str, start: int) -> bool:
    return _FILLED_STRING.match(text, start) is not None


def end_of_value(text: str, start: int) -> int:
    """Where the value that starts here ends. One that is never closed ends with the text."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        if token.lastgroup == "opening":
            depth += 1
        elif depth == 0:
            return token.end() if token.lastgroup == "string" else token.start()
        elif token.lastgroup == "closing":
            depth -= 1
            if depth == 0:
                return token.end()
    return len(text)
