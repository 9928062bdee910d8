"""Reads JSON that may have comments and trailing commas, and changes an entry's command in place.

Pygments finds the comments, and the standard parser reads what is left. Each comment is replaced by
as many spaces, so that a position in that plain JSON is the same position in the file.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from pygments.lexers.data import JsonLexer
from pygments.token import Comment

_TRAILING_COMMA = re.compile(r"(?<=[^\s,\[{])(\s*+),(?=\s*+[\]}])")
_BETWEEN_VALUES = re.compile(r"[\s,:]*")
_COMMA = re.compile(r"\s*,")
_SPACES = re.compile(r"[ \t]*")
_DECODER = json.JSONDecoder()


class _Value(NamedTuple):
    data: Any
    start: int
    end: int


class _Edit(NamedTuple):
    start: int
    end: int
    text: str = ""


def parse(text: str) -> Any:
    """Raises ValueError, with a line and a column, and none of the file's text."""
    try:
        return json.loads(_Document(text).plain)
    except json.JSONDecodeError as error:
        raise ValueError(f"{error.msg} (at line {error.lineno}, column {error.colno})") from None


def dump(data: Mapping[str, Any]) -> str:
    return json.dumps(data, indent=2)


def with_commands(text: str, commands: Mapping[tuple[str, ...], Sequence[str]]) -> str:
    """Give the entry at each path of keys a new `command` and `args`."""
    document = _Document(text)
    edits = [edit for keys, words in commands.items() for edit in document.edits(keys, *words)]
    for start, end, replacement in sorted(edits, reverse=True):
        text = text[:start] + replacement + text[end:]
    return text


class _Document:
    def __init__(self, text: str) -> None:
        self._text = text
        code, outline = [], []  # the outline has no strings, in which a comma could mislead
        lexer: Any = JsonLexer()
        for _, kind, token in lexer.get_tokens_unprocessed(text):
            if kind in Comment:
                token = re.sub(r"[^\n]", " ", token)
            code.append(token)
            outline.append("s" * len(token) if token.startswith('"') else token)
        self._code = "".join(code)
        plain = list(self._code)
        for match in _TRAILING_COMMA.finditer("".join(outline)):
            plain[match.end() - 1] = " "
        self.plain = "".join(plain)

    def edits(self, keys: tuple[str, ...], program: str, *arguments: str) -> Iterator[_Edit]:
        entry = self.plain.index("{")
        for key in keys:
            entry = self._members(entry)[key].start
        members = self._members(entry)
        command, array = members["command"], members.get("args")
        if command.data != program:
            yield _Edit(command.start, command.end, _quoted(program))
        if array is None:
            lead = self._lead(entry) or " "
            yield _Edit(command.end, command.end, f',{lead}"args": {_quoted(arguments)}')
        elif not arguments and (removal := self._removal(array, members)):
            yield removal
        else:
            yield from self._new_start(array, list(arguments))

    def _new_start(self, array: _Value, new: list[str]) -> Iterator[_Edit]:
        """Replace the first elements only. Those that stay keep their layout and comments."""
        old, kept = list(self._children(array.start)), 0
        while old and new and old[-1].data == new[-1]:
            del old[-1], new[-1]
            kept += 1
        for element in old:
            yield from self._without(element)
        lead = self._lead(array.start)
        text = (f",{lead}" if lead else ", ").join(map(_quoted, new))
        if text:
            comma = "" if not kept else "," if lead else ", "
            yield _Edit(array.start + 1, array.start + 1, lead + text + comma)

    def _without(self, element: _Value) -> Iterator[_Edit]:
        """Remove an element and its comma, and its line if nothing else is on it."""
        start, end = element.start, element.end
        comma = _COMMA.match(self._code, end)
        if comma and self._text[end : comma.end()].strip() != ",":  # a comment stands between them
            yield _Edit(comma.end() - 1, comma.end())
        elif comma:
            end = comma.end()
        line, after = self._text.rfind("\n", 0, start), _end_of(_SPACES, self._text, end)
        if self._text[line:start].isspace() and self._text[after] in "\r\n":
            yield _Edit(line - self._text.endswith("\r", 0, line), end)
        else:
            yield _Edit(start, after)

    def _removal(self, value: _Value, members: dict[str, _Value]) -> _Edit | None:
        """Remove a whole member, unless it is the first or a comment would go with it."""
        start = max((other.end for other in members.values() if other.end < value.end), default=0)
        if start and self._text[start : value.end] == self._code[start : value.end]:
            return _Edit(start, value.end)
        return None

    def _lead(self, opening: int) -> str:
        """The line break and indentation before the first child, if it starts a line."""
        first = next(self._children(opening), None)
        _, newline, indent = self.plain[opening : first.start if first else 0].rpartition("\n")
        return newline + indent if newline else ""

    def _members(self, opening: int) -> dict[str, _Value]:
        """Of two members with one name the last counts, as it does for the hosts."""
        children = self._children(opening)
        return {key.data: next(children) for key in children}

    def _children(self, opening: int) -> Iterator[_Value]:
        """The elements of an array, or the keys and values of an object in turn."""
        end = opening + 1
        while self.plain[start := _end_of(_BETWEEN_VALUES, self.plain, end)] not in "]}":
            data, end = _DECODER.raw_decode(self.plain, start)
            yield _Value(data, start, end)


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    match = pattern.match(text, start)
    return match.end() if match else start
