"""Finds keys that a server may take for one that a rule reads: Go decodes `VMID` into `vmid`."""

from .paths import Path, fold_case

# Callers choose the keys, so only so many, and only short ones, are remembered as harmless.
_MAX_REMEMBERED = 256
_MAX_REMEMBERED_LENGTH = 128


class Lookalikes:
    """A search for the keys that differ only by letter case from a step of some paths."""

    def __init__(self, paths: list[tuple[str, ...]]) -> None:
        self._spellings: dict[str, set[str]] = {}
        onward: dict[str, list[tuple[str, ...]]] = {}
        for step, *rest in paths:
            self._spellings.setdefault(fold_case(step), set()).add(step)
            if rest:
                onward.setdefault(step, []).append(tuple(rest))
        self._below = {step: Lookalikes(rest) for step, rest in onward.items()}
        self.harmless: set[str] = set()
        """Keys that were seen to be no lookalike, and to lead to no level below."""

    def search(self, value: object, place: tuple[str, ...] = ()) -> list[Path]:
        """The path of each such key, once, with `*` for a step into an array."""
        found: list[Path] = []
        if type(value) is dict:
            if self.harmless.issuperset(value):
                return found
            for key, child in value.items():
                if key not in self.harmless:
                    found += self._search_member(key, child, place)
        elif type(value) is list and "*" in self._below:
            level, inside = self._below["*"], (*place, "*")
            for element in value:
                if type(element) is not dict or not level.harmless.issuperset(element):
                    found += level.search(element, inside)
        return list(dict.fromkeys(found))

    def _search_member(self, key: str, child: object, place: tuple[str, ...]) -> list[Path]:
        here = (*place, key)
        found = []
        if any(step != key for step in self._spellings.get(fold_case(key), ())):
            found.append(Path(here))
        levels = [self._below[step] for step in dict.fromkeys([key, "*"]) if step in self._below]
        for level in levels:
            found += level.search(child, here)
        has_room = len(self.harmless) < _MAX_REMEMBERED and len(key) <= _MAX_REMEMBERED_LENGTH
        if has_room and not found and not levels:
            self.harmless.add(key)
        return found
