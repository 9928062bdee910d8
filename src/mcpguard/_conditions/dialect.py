"""Rewrites an author's regular expression for Rust's engine.

Authors write what Python, Go and JavaScript read alike. Rust's engine gives `&&`, `--`, `~~`, `[`
in a class, `\\<` and `{` meanings of its own, so each of these is spelt out as the literal it is.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

_ESCAPE = r"""
    \\Q.*?(?:\\E|\Z) | \\[pPxuU]\{[^}]*\} | \\[pP]. | \\x[0-9a-fA-F]{2} | \\u[0-9a-fA-F]{4}
    | \\U[0-9a-fA-F]{8} | \\0[0-7]{0,2} | \\[1-3][0-7]{2} | \\.
"""
_POSIX_CLASS = r"""
    \[:\^?(?:alnum|alpha|ascii|blank|cntrl|digit|graph|lower|print|punct|space|upper|word|xdigit):\]
"""
_TOKEN = re.compile(
    rf"""
    \\b\{{(?:start|end)(?:-half)?\}} | {_ESCAPE}
    | \[\^?+\]?+(?>(?:{_POSIX_CLASS}|\\.|[^\]\\])*)\]
    | \{{[0-9]*,[0-9]*\}} | \{{[0-9]+\}}
    | \(\?[a-zA-Z]*(?:-[a-zA-Z]*)?[:)] | \(\?<?[=!]
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
_MEMBER = re.compile(rf"{_POSIX_CLASS} | \\[1-7][0-7](?![0-7]) | {_ESCAPE} | .", re.X | re.DOTALL)
_OCTAL = re.compile(r"\\(0|[0-7]{2,3})")
_FLAGS = re.compile(r"\(\?([a-zA-Z]*)(?:-([a-zA-Z]*))?([:)])")
_SET_OF_CHARACTERS = re.compile(r"\\[dDsSwWpP]|\[:")


class Dialect(NamedTuple):
    """What to write in place of a token. A token that is not listed stays."""

    outside: Mapping[str, str]
    inside: Mapping[str, str]
    """For the members of a class."""
    range_from_hyphen: bool = False
    """Whether `[\\w--z]` holds the range from `-` to `z`, as it does in Go alone."""


COMMON = Dialect({}, {})


class Disputed(Exception):
    """A class that Python, Go and JavaScript do not read alike, or do not read at all."""


def rewrite(pattern: str, dialect: Dialect = COMMON) -> str:
    """The same pattern, in the syntax of Rust's engine."""
    return "".join(_rewrite_token(token, dialect) for token in tokens(pattern))


def tokens(pattern: str) -> Iterator[str]:
    """Each escape, class, count, group opening and other character. Comments are left out."""
    verbose = [False]  # for each open group
    position = 0
    while match := _TOKEN.match(pattern, position):
        token, position = match.group(), match.end()
        if token == "#" and verbose[-1]:
            line_end = pattern.find("\n", position)
            position = len(pattern) if line_end < 0 else line_end
            continue
        if flags := _FLAGS.fullmatch(token):
            turned_on, turned_off, end = flags.groups("")
            if end == ":":
                verbose.append(verbose[-1])
            verbose[-1] = "x" in turned_on or (verbose[-1] and "x" not in turned_off)
        elif token.startswith("("):
            verbose.append(verbose[-1])
        elif token == ")" and len(verbose) > 1:
            verbose.pop()
        yield token


def _rewrite_token(token: str, dialect: Dialect) -> str:
    if token in dialect.outside:
        return dialect.outside[token]
    if token.startswith("[") and token != "[":
        return _rewrite_class(token, dialect)
    if token.startswith("\\"):
        return _rewrite_escape(token)
    return r"\{" if token == "{" else token


def _rewrite_escape(token: str) -> str:
    if token in (r"\<", r"\>"):
        return token[1]
    if octal := _OCTAL.fullmatch(token):
        return rf"\x{{{int(octal[1], 8):x}}}"
    if token.startswith((r"\u", r"\U")) and len(token) > 2:
        return rf"\x{{{token[2:].strip('{}')}}}"
    if token.startswith(r"\Q"):
        return "".join(map(_literal, token[2:].removesuffix(r"\E")))
    if token.startswith((r"\p{^", r"\P{^")):
        return rf"\{token[1].swapcase()}{{{token[4:]}"
    return token


def _rewrite_class(token: str, dialect: Dialect) -> str:
    opening = "[^" if token.startswith("[^") else "["
    members = _MEMBER.findall(token[len(opening) : -1])
    written = []
    index = 0
    while index < len(members):
        first, *rest = members[index : index + 3]
        is_range = len(rest) == 2 and rest[0] == "-"
        if _SET_OF_CHARACTERS.match(first):
            if rest == ["-", "-"] and index + 3 < len(members) and not dialect.range_from_hyphen:
                raise Disputed
            written.append(dialect.inside.get(first) or _rewrite_escape(first))
            index += 1
        elif is_range:
            if _SET_OF_CHARACTERS.match(rest[1]):
                raise Disputed
            written.append(f"{_rewrite_member(first)}-{_rewrite_member(rest[1])}")
            index += 3
        else:
            written.append(_rewrite_member(first))
            index += 1
    return f"{opening}{''.join(written)}]"


def _rewrite_member(member: str) -> str:
    return _rewrite_escape(member) if member.startswith("\\") else _literal(member)


def _literal(char: str) -> str:
    if char.isspace():
        return rf"\x{{{ord(char):x}}}"
    return f"\\{char}" if char in r"\.+*?()|[]{}^$#&-~:" else char
