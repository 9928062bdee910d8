"""The stored format: how SQLite and Redis spell keys, and hold states as bytes.

Users' data depends on all of it, and workers of different releases may share a storage. So a record
never changes its meaning, and a new kind of record has a version in its name. Numbers are
big-endian doubles, since Lua has no others. Each is whole, and below 2^53.
"""

import hashlib
import itertools
import re
import struct
from collections.abc import Iterator
from typing import Any
from urllib.parse import quote, unquote

from .meters import ANY_SOURCE, Bucket, Held, Mark, Marked, Meter, State

_SOURCE = struct.Struct(">dI")
"""When it wrote the mark, and the length of the name that follows."""

# A mark's note on one source is stored as one more source. A release that knows no notes takes it
# for a write too old to matter, which uses no room, and keeps it. The note names the write that it
# describes, so it is void once such a release has written that source again.
_NOTE = re.compile(r"~note1\.(\d+)\.(\d+)\.(.*)", re.DOTALL)

RESET = "reset"
"""The source of the mark that records when a count was last cleared."""


def namespace(name: str, shadow: bool) -> str:
    """Guards of one name share counts, but a shadow guard must not spend an enforcing one's."""
    quoted = quote(name, safe="")
    return f"{quoted}+shadow" if shadow else quoted


def hashed(text: str) -> bytes:
    """32 hexadecimal digits, so that no caller, tool or argument is stored."""
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32].encode()


def stored_keys(key: str, former_name: str | None) -> tuple[bytes, ...]:
    """The one or two keys under which a charge is stored. It must fit under each.

    Format 1 names a count after its amount, so that count is lost when the amount changes. It is
    still kept, to be shared with workers of that format. The second key outlives such a change.
    While the second key of a limit is empty, it starts from what the first holds.
    """
    if former_name is None:
        return (hashed(key),)
    return hashed(former_name + key[len(former_name) :]), hashed(key) + b".count1"


def reset_key(key: str) -> bytes:
    """The key of the mark that records when this count was last cleared."""
    return hashed(key) + b".reset1"


def record_key(key: str) -> bytes:
    """The key of a record, whose value is JSON."""
    return hashed(key) + b".record1"


def reset_mark(meter: Meter) -> Mark:
    """It lasts for as long as a charge from before the reset could be refunded."""
    return Mark(RESET, -(-meter.room // meter.amount) if type(meter) is Bucket else meter.window)


def pack(state: State) -> bytes:
    if isinstance(state, Held):
        return _doubles(*itertools.chain(*state.expiries.items()))
    if isinstance(state, Marked):
        parts = [_doubles(state.expiry)]
        for source, then in (*state.written.items(), *_notes(state)):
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


def _notes(mark: Marked) -> Iterator[tuple[str, int]]:
    """What the mark knows of its sources beyond their times. The expiry is stored negated."""
    for source, then in mark.written.items():
        overflow = mark.overflow if source == ANY_SOURCE else 0
        if overflow or source in mark.sooner:
            yield f"~note1.{then}.{overflow}.{source}", -mark.sooner.get(source, mark.expiry)


def _unpack_mark(data: bytes) -> Marked:
    (expiry,) = _whole_numbers(data[:8])
    written: dict[str, int] = {}
    sooner, overflow, at = {}, 0, 8
    while at < len(data):
        then, length = _SOURCE.unpack_from(data, at)
        start = at + _SOURCE.size
        at = start + length
        name = unquote(data[start:at], errors="surrogatepass")
        note = _NOTE.fullmatch(name)
        if note is None:
            written[name] = int(then)
        elif written.get(note[3]) == int(note[1]):  # a note comes after its source
            overflow += int(note[2])
            if -then < expiry:
                sooner[note[3]] = int(-then)
    return Marked(written, expiry, sooner, overflow)


def _doubles(*numbers: int) -> bytes:
    return struct.pack(f">{len(numbers)}d", *numbers)


def _whole_numbers(data: bytes) -> list[int]:
    return list(map(int, struct.unpack(f">{len(data) // 8}d", data)))
