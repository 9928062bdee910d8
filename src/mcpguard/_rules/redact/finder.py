"""Finds where a pattern matches. It takes RE2, the one linear engine at hand that says where."""

import functools
import re
import sys
from collections.abc import Iterator

from ..._conditions.dialect import Dialect, Disputed, rewrite, tokens
from ..._values import PolicyError

_CLASSES = frozenset({r"\w", r"\W", r"\d", r"\D", r"\s", r"\S"})
_ANCHORS = frozenset({"^", "$", r"\A", r"\z"})
_MAX_COMPILED_BYTES = 64 * 2**20


class Finder:
    def __init__(self, pattern: str) -> None:
        import re2  # only a policy that redacts pays for the import

        options = re2.Options()
        options.log_errors, options.never_capture = False, True
        options.max_mem = _MAX_COMPILED_BYTES
        try:
            self._compiled = re2.compile(_as_bytes(pattern), options)
        except re2.error as error:
            cause = error.args[0].decode(errors="replace")
            raise PolicyError(cause[:200]) from None

    def occurs_in(self, text: str) -> bool:
        return self._compiled.search(_as_bytes(text)) is not None

    def spans(self, text: str) -> Iterator[tuple[int, int]]:
        """The start and end, in characters, of each match that is not empty."""
        data = _as_bytes(text)
        end = end_byte = 0
        for match in self._compiled.finditer(data):
            if found := match.group():
                start = end + _characters_in(data[end_byte : match.start()])
                end, end_byte = start + _characters_in(found), match.end()
                yield start, end


def for_re2(pattern: str) -> str:
    """An author's pattern in RE2's syntax, with the Unicode classes that `regex` has too."""
    for token in tokens(pattern):
        if token == r"\C":
            raise PolicyError(r"\C can split a character")
        if token.startswith("{,"):  # a count to Python, and plain text to RE2
            raise PolicyError(f"for {token}, write {{0{token[1:]}")
    members = {escape: _members_of(escape) for escape in _CLASSES if escape in pattern}
    classes = {escape: f"[{ranges}]" for escape, ranges in members.items()}
    try:
        return rewrite(pattern, Dialect(outside=classes, inside=members))
    except Disputed:
        raise PolicyError("a '-' in a class is ambiguous; write '\\-' for a hyphen") from None


def unanchored(pattern: str) -> str:
    """A pattern that matches wherever this one would match some part of the text taken alone."""
    return "".join("(?:)" if token in _ANCHORS else token for token in tokens(pattern))


@functools.cache
def _members_of(escape: str) -> str:
    every_character = "".join(map(chr, range(sys.maxunicode + 1)))
    runs = re.finditer(f"{escape}+", every_character)
    return "".join(rf"\x{{{run.start():x}}}-\x{{{run.end() - 1:x}}}" for run in runs)


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _characters_in(data: bytes) -> int:
    return len(data.decode(errors="surrogatepass"))
