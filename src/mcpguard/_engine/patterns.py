"""Matches tool names against patterns with `*` and `?`."""

import fnmatch
from collections.abc import Callable


def matcher(pattern: str) -> Callable[[str], bool]:
    literal_brackets = pattern.replace("[", "[[]")
    return lambda tool: fnmatch.fnmatchcase(tool, literal_brackets)


class Patterns:
    """Patterns, filed under their longest plain piece so that a name is tried against few."""

    def __init__(self) -> None:
        self._filed: dict[str, list[str]] = {}
        self._lengths: frozenset[int] = frozenset()

    def add(self, pattern: str) -> None:
        piece = max(pattern.replace("?", "*").split("*"), key=len)
        self._filed.setdefault(piece, []).append(pattern)
        self._lengths |= {len(piece)}

    def matching(self, tool: str) -> list[str]:
        pieces = {tool[i : i + n] for n in self._lengths for i in range(len(tool) - n + 1)}
        likely = (pattern for piece in pieces for pattern in self._filed.get(piece, ()))
        return sorted(pattern for pattern in likely if matcher(pattern)(tool))
