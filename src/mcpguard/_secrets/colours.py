"""Takes a terminal's colour codes out of a text, and keeps track of where the rest stood."""

import bisect
import re
from collections.abc import Callable

_CODE = re.compile(r"\x1b(?:\[[0-9;:]*+[mK]|\(B)")


def removed(text: str) -> str:
    """The text as a person sees it."""
    return _CODE.sub("", text) if "\x1b" in text else text


def origins(coloured: str) -> Callable[[int], int]:
    """Maps the position of a character in `removed(coloured)` to its position in `coloured`."""
    positions, saved = [0], [0]  # after each code, and how much shorter the text is by then
    for code in _CODE.finditer(coloured):
        saved.append(saved[-1] + len(code[0]))
        positions.append(code.end() - saved[-1])
    return lambda position: position + saved[bisect.bisect_right(positions, position) - 1]
