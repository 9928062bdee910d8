"""States as bytes, version 1: the same in SQLite and in Redis, whose scripts read and write them.

Numbers are big-endian doubles, since those are all that Lua has. Each is whole, and below 2^53.
"""

import hashlib
import itertools
import struct
from typing import Any
from urllib.parse import quote, unquote

from .meters import Held, Marked, State

_SOURCE = struct.Struct(">dI")
"""When it wrote the mark, and the length of the name that follows."""


def namespace(name: str, shadow: bool) -> str:
    """Guards of one name share counts, but a shadow guard must not spend an enforcing one's."""
    quoted = quote(name, safe="")
    return f"{quoted}+shadow" if shadow else quoted


def hashed(text: str) -> bytes:
    """32 hexadecimal digits, so that no caller, tool or argument is stored."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32].encode()


def pack(state: State) -> bytes:
    if isinstance(state, Held):
        return _doubles(*itertools.chain(*state.expiries.items()))
    if isinstance(state, Marked):
        parts = [_doubles(state.expiry)]
        for source, then in state.written.items():
            name = spelt(source)
            parts += _SOURCE.pack(then, len(name)), name
        return b"".join(parts)
    if len(state) == 2:
        full_at, amount = state
        return _doubles(*divmod(full_at, amount), amount)
    earlier, last, last_cost, total = state
    return _doubles(total, *earlier, last, last_cost)


def unpack(kind: str, data: bytes | None) -> Any:
    """A state in the shape of that kind of meter. Raises ValueError if `data` is not one."""
    if data is None:
        return None
    try:
        match kind:
            case "bucket":
                full_at, rest, amount = _whole_numbers(data)
                return full_at * amount + rest, amount
            case "quota":
                total, *earlier, last, last_cost = _whole_numbers(data)
                return tuple(earlier), last, last_cost, total
            case "slots":
                numbers = _whole_numbers(data)
                return Held(dict(zip(numbers[::2], numbers[1::2], strict=True)))
            case _:
                return _unpack_mark(data)
    except (struct.error, ArithmeticError, TypeError, ValueError):
        raise ValueError(f"a stored {kind} is damaged") from None


def spelt(source: str) -> bytes:
    """Percent-encoded, so that any name passes through JSON and Lua as it is."""
    return quote(source, safe="*", errors="surrogatepass").encode()


def _unpack_mark(data: bytes) -> Marked:
    (expiry,) = _whole_numbers(data[:8])
    written, at = {}, 8
    while at < len(data):
        then, length = _SOURCE.unpack_from(data, at)
        start = at + _SOURCE.size
        at = start + length
        written[unquote(data[start:at], errors="surrogatepass")] = int(then)
    return Marked(written, expiry)


def _doubles(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}d", *numbers)


def _whole_numbers(data: bytes) -> list[int]:
    return list(map(int, struct.unpack(f">{len(data) // 8}d", data)))
