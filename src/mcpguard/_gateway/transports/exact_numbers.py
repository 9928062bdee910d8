"""JSON numbers that pass through the gateway digit for digit.

Python would write `1.10` as `1.1`, and `1.000000000000000001` as `1.0`. Such a number is parsed to
a `Number`, which keeps its text. Rules take only plain values, so `StandIns` swaps it for one.
"""

import json
import marshal
import math
import re
import secrets
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar, cast

T = TypeVar("T")

_LONGEST_INTEGER = 4_000  # Python refuses to convert 4,300 digits
_LONGEST_FLOAT = 40
_LAST_EXACT_INTEGER = 2**53
_MAX_DEPTH = 100  # rules refuse whatever is deeper than 64 levels

# The JSON encoder cannot write raw text. So a number is written as a string with this prefix, which
# no peer ever sees, and its quotes are then removed.
_PREFIX = secrets.token_hex(16)
_QUOTED = re.compile(f'"{_PREFIX}([^"]*)"')


class Number:
    __slots__ = ("text",)

    def __init__(self, text: str) -> None:
        self.text = text

    def __float__(self) -> float:
        return float(self.text)

    # As a request's id, it must match the answer of a server that writes it in another way.
    def __eq__(self, other: object) -> bool:
        return float(self) == (float(other) if isinstance(other, Number) else other)

    def __hash__(self) -> int:
        return hash(float(self))

    def unrounded(self) -> float | str:
        """The same value as a float or an integer, or its text if neither can hold it. A rule that
        needs a number refuses text, so it never passes a number because that was rounded."""
        value = float(self)
        if len(self.text) > _LONGEST_FLOAT or not math.isfinite(value):
            return self.text
        try:
            exact = Decimal(self.text)
        except ArithmeticError:  # its exponent is out of range
            return self.text
        if abs(value) >= _LAST_EXACT_INTEGER:
            return int(exact) if exact == int(exact) else self.text
        return value if exact == Decimal(repr(value)) else self.text


def parse_float(text: str) -> float | Number:
    value = float(text)
    return value if repr(value) == text and abs(value) < _LAST_EXACT_INTEGER else Number(text)


def parse_int(text: str) -> int | Number:
    return int(text) if text != "-0" and len(text) < _LONGEST_INTEGER else Number(text)


def parse_constant(text: str) -> Number:
    """`Infinity` is not JSON, but a number that overflows is."""
    return Number(text.replace("Infinity", "1e999"))


_encode = json.JSONEncoder(
    separators=(",", ":"), default=lambda number: _PREFIX + number.text
).encode


def dumps(value: object) -> str:
    text = _encode(value)
    return _QUOTED.sub(r"\1", text) if _PREFIX in text else text


class StandIns:
    """Swaps each `Number` for a plain value, and back again wherever that very object is found."""

    def __init__(self) -> None:
        self._swapped: dict[int, tuple[object, Number]] = {}
        """By the id of a stand-in, which is held here so that its id is not used again."""

    def plain(self, value: T, convert: Callable[[Number], object]) -> T:
        def swap(item: object) -> object:
            if not isinstance(item, Number):
                return item
            stand_in = convert(item)
            self._swapped[id(stand_in)] = stand_in, item
            return stand_in

        return value if _is_plain(value) else cast(T, _mapped(value, swap, _MAX_DEPTH))

    def restored(self, value: Any) -> Any:
        def swap(item: object) -> object:
            return self._swapped[id(item)][1] if id(item) in self._swapped else item

        return _mapped(value, swap, 2 * _MAX_DEPTH) if self._swapped else value


def _is_plain(value: Any) -> bool:
    """`marshal` takes only built-in types, and visits them many times faster than a loop can."""
    try:
        marshal.dumps(value)
    except ValueError:
        return False
    return True


def _mapped(value: Any, change: Callable[[object], object], depth: int) -> Any:
    if depth and isinstance(value, dict):
        return {key: _mapped(item, change, depth - 1) for key, item in value.items()}
    if depth and isinstance(value, list):
        return [_mapped(item, change, depth - 1) for item in value]
    return change(value)
