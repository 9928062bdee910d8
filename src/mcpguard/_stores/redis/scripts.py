"""Our Lua scripts, and the JSON that they are sent."""

import functools
import hashlib
from collections.abc import Iterable
from importlib.resources import files

from ..meters import Mark, Slots, Unmarked
from ..packing import spelt
from ..protocol import Return


class Script:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


def _script(*names: str) -> Script:
    return Script(b"".join(files(__package__).joinpath(f"{n}.lua").read_bytes() for n in names))


CHARGE = _script("prelude", "charge")
GIVE_BACK = _script("prelude", "give_back")
READ = _script("prelude", "read")
CLEAR = _script("prelude", "clear")
TICKETS = _script("tickets")
SWAP = _script("swap")


def as_list(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)


@functools.lru_cache(maxsize=1024)
def limit_terms(kind: str, amount: int, window: int, size: int, cost: int) -> bytes:
    """Products that are too big for a double are sent divided by the amount."""
    if kind == "quota":
        return b'["quota",%d,%d,%d]' % (amount, cost, window)
    spans = divmod(cost * window, amount) + divmod(size * window, amount)
    return b'["bucket",%d,%d,%d,%d,%d]' % (amount, *spans)


def slot_terms(meter: Slots, holder: int, life: int) -> bytes:
    return b'["slots",%d,%d,%d]' % (meter.amount, holder, life)


def mark_terms(meter: Mark | Unmarked) -> bytes:
    if isinstance(meter, Mark):
        return b'["mark","%b",%d,%d]' % (spelt(meter.source), meter.life, meter.keeps_previous)
    known = b",".join(b'"%b":true' % spelt(source) for source in meter.known)
    return b'["unmarked",%d,{%b}]' % (meter.window, known)


def return_terms(each: Return) -> bytes:
    meter = each.meter
    if isinstance(meter, Slots):
        return lease_terms([each.receipt], each.after)
    if isinstance(meter, Mark):
        terms = each.receipt, spelt(meter.source), meter.life, meter.keeps_previous
        return b'["mark",%d,"%b",%d,%d]' % terms
    if meter.kind == "quota":
        return b'["quota",%d,%d,%d]' % (each.receipt, each.cost, meter.window)
    debt = divmod(each.cost * meter.window, meter.amount)
    return b'["bucket",%d,%d,%d,%d]' % (each.receipt, meter.amount, *debt)


def lease_terms(holders: Iterable[int], longer: int, late: bool = False) -> bytes:
    return b'["slots",%b,%d]' % (as_list(b"%d,%d" % (holder, longer) for holder in holders), late)
