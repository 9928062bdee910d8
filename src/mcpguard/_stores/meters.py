"""Buckets, quotas, slots and marks, as pure functions of a state and a time.

A meter's `take` returns the state after a charge or, if the charge does not fit, an integer that
says how long to wait. Times are whole microseconds and all sums are integers, since floats get
bursts wrong. The Lua scripts in `redis/` do the same sums, and a test holds the two together.
"""

import os
import random
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import ClassVar, NamedTuple

EXACT_ENTRIES = 60
MAX_SOURCES = 64
ANY_SOURCE = "*"
"""The name under which a mark records the sources that it has no room for."""
PREVIOUS = "~"
"""Put before a source's name for its last write but one. It does not count towards MAX_SOURCES."""

FOREVER = 2**53 - 1
"""Later than any time and longer than any wait, and still exact in a double."""

_UNITS: dict[float, str] = {
    1: "second",
    60: "minute",
    3_600: "hour",
    86_400: "day",
    604_800: "week",
}

# These two are plain tuples because one is made for every call, at a tenth of a named one's cost.
Level = tuple[int, int]
"""When a bucket is full again, times its amount; and that amount."""
Log = tuple[tuple[int, ...], int, int, int]
"""A quota's earlier charges as (expiry, cost, expiry, ...), the last one's expiry and cost, and the
total spent."""


class Held(NamedTuple):
    """The slots that are taken: when each holder's lapses, in the order that they were taken."""

    expiries: dict[int, int]

    @property
    def newest(self) -> int:
        return next(reversed(self.expiries))

    def until(self, holder: int, expiry: int, now: int) -> "Held":
        """Keep one holder's slot until `expiry`, unless it has already lapsed."""
        if self.expiries.get(holder, now) <= now:
            return self
        return Held(self.expiries | {holder: expiry})


_NONE_SOONER: Mapping[str, int] = MappingProxyType({})


class Marked(NamedTuple):
    """Which sources have written a mark, and when."""

    written: Mapping[str, int]
    """When each source last wrote the mark."""
    expiry: int
    sooner: Mapping[str, int] = _NONE_SOONER
    """The expiry of each source that expires before the mark does."""
    overflow: int = 0
    """How many writes ANY_SOURCE stands for, or 0 if that is not known."""


State = Level | Log | Held | Marked


class Balance(NamedTuple):
    remaining: int
    until_full: int


@dataclass(frozen=True, slots=True)
class _Shape:
    amount: int
    window: int
    size: int
    """The most that can be spent at once."""
    former_name: str | None = field(default=None, repr=False, compare=False)
    """The name under which stored format 1 keeps this count, if its keys start with another. The
    two names are equally long. See `packing.stored_keys`."""
    room: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "room", self.size * self.window)

    def __str__(self) -> str:
        seconds = self.window / 1e6
        unit = _UNITS.get(seconds) or f"{seconds:.12g} seconds"
        rate = f"{self.amount} per {unit}"
        return rate if self.size == self.amount else f"{rate} (burst {self.size})"


class Bucket(_Shape):
    """A token bucket.

    Its state keeps the amount, so that a count outlives a change of it: the tokens spent stay
    spent, and come back at the old rate until the next charge.
    """

    __slots__ = ()
    kind: ClassVar = "bucket"

    def take(self, state: Level | None, now: int, cost: int) -> Level | int:
        amount = self.amount
        start = now * amount
        debt = cost * self.window
        if state is not None:
            full_at, recorded = state
            owed = full_at - (start if recorded == amount else now * recorded)
            if owed > 0:
                debt += owed
                if debt > self.room:
                    return -((self.room - debt) // recorded)
        return start + debt, amount

    def refund(self, state: Level, now: int, cost: int, charged_at: int) -> Level:
        """Give back a charge, less all that the bucket has refilled since it was made.

        A bucket cannot tell whose tokens it has refilled, and this never frees another call's.
        """
        full_at, recorded = state
        outstanding = cost * self.window - max(now - charged_at, 0) * self.amount
        if outstanding <= 0 or recorded != self.amount:
            return state
        return full_at - outstanding, recorded

    def balance(self, state: Level | None, now: int) -> Balance:
        if state is None or idle_at(state) <= now:
            return Balance(self.size, 0)
        full_at, recorded = state
        remaining = (self.room - (full_at - now * recorded)) // self.window
        return Balance(max(remaining, 0), idle_at(state) - now)


class Quota(_Shape):
    """A ceiling on what is spent in any window.

    Past EXACT_ENTRIES charges, expiries are rounded up to a sixtieth of the window and merged. That
    bounds the log, and errs only towards giving a token back late.
    """

    __slots__ = ()
    kind: ClassVar = "quota"

    def take(self, state: Log | None, now: int, cost: int) -> Log | int:
        expiry = now + self.window
        if state is None or state[1] <= now:
            return (), expiry, cost, cost
        earlier, last, last_cost, total = state
        total += cost
        while earlier and earlier[0] <= now:
            earlier, total = earlier[2:], total - earlier[1]
        if total > self.amount:
            for i in range(0, len(earlier), 2):
                total -= earlier[i + 1]
                if total <= self.amount:
                    return earlier[i] - now
            return last - now
        if len(earlier) >= 2 * (EXACT_ENTRIES - 1):
            expiry += -expiry % (self.window // EXACT_ENTRIES)
        if last >= expiry:
            return earlier, last, last_cost + cost, total
        return (*earlier, last, last_cost), expiry, cost, total

    def refund(self, state: Log, now: int, cost: int, charged_at: int) -> Log | None:
        """Take a charge out of the log.

        Its entry expires a window after it was made, or as much later as rounding can make that.
        Taking from the earliest such entry frees no other call's token early.
        """
        earliest = charged_at + self.window
        if earliest <= now:
            return state
        kept: list[int] = []
        for expiry, spent in _entries(state):
            if earliest <= expiry <= earliest + self.window // EXACT_ENTRIES:
                back = min(cost, spent)
                cost, spent = cost - back, spent - back
            if spent:
                kept += expiry, spent
        return (tuple(kept[:-2]), kept[-2], kept[-1], sum(kept[1::2])) if kept else None

    def balance(self, state: Log | None, now: int) -> Balance:
        if state is None or idle_at(state) <= now:
            return Balance(self.size, 0)
        spent = sum(cost for expiry, cost in _entries(state) if expiry > now)
        return Balance(max(self.amount - spent, 0), idle_at(state) - now)


def _entries(log: Log) -> Iterable[tuple[int, int]]:
    earlier, last, last_cost, _ = log
    return [*zip(earlier[::2], earlier[1::2], strict=True), (last, last_cost)]


@dataclass(frozen=True, slots=True)
class Slots:
    """At most so many at once. A charge takes one, until it is given back."""

    amount: int
    former_name: str | None = field(default=None, repr=False, compare=False)
    """As for a bucket or a quota."""
    kind: ClassVar = "slots"
    size: ClassVar = 1

    def take(self, state: Held | None, now: int, cost: int) -> Held | int:
        live = {}
        if state is not None:
            for holder, expiry in state.expiries.items():
                if expiry > now:
                    live[holder] = expiry
        if len(live) >= self.amount:
            return 0  # nobody knows when a call will end
        live[new_holder()] = FOREVER
        return Held(live)


_holders = random.Random()  # not the shared one, which every worker may have seeded alike
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_holders.seed)


def new_holder() -> int:
    """A random number that identifies a slot's holder, and is exact in a double."""
    return _holders.getrandbits(52)


@dataclass(frozen=True, slots=True)
class Mark:
    """Notes that `source` did something, for at least `life`. It always fits."""

    source: str
    life: int
    keeps_previous: bool = False
    """Whether to keep the time of the source's previous write, so that this one can be undone."""
    former_name: ClassVar = None
    kind: ClassVar = "mark"
    size: ClassVar = 1

    def take(self, state: Marked | None, now: int, cost: int) -> Marked:
        until = now + self.life
        if state is None or state.expiry <= now:
            return Marked({self.source: now}, until)
        written, expiries = dict(state.written), {}
        for name in state.written:
            if not name.startswith(PREVIOUS):
                expiries[name] = state.sooner.get(name, state.expiry)
                if expiries[name] <= now:
                    del expiries[name], written[name]
                    written.pop(PREVIOUS + name, None)
        source, overflow = self.source, state.overflow if ANY_SOURCE in written else 0
        if source in written:
            if self.keeps_previous:
                written[PREVIOUS + source] = written[source]
        elif len(expiries) >= MAX_SOURCES:
            source = ANY_SOURCE
            if overflow or source not in written:
                overflow += 1
        written[source] = max(now, written.get(source, now))
        expiries[source] = max(until, expiries.get(source, until))
        expiry = max(state.expiry, until)
        sooner = {name: then for name, then in expiries.items() if then < expiry}
        return Marked(written, expiry, sooner or _NONE_SOONER, overflow)

    def refund(self, state: Marked, now: int, cost: int, charged_at: int) -> Marked:
        """Undo one write, without hiding any other call's.

        With `keeps_previous`, the source goes back to its previous write, or stays as it is if it
        has written again since. Without it, the source must be this call's alone, and is removed.
        """
        written, overflow = dict(state.written), state.overflow
        if self.source not in written:
            if overflow and now < charged_at + self.life:  # it was recorded as ANY_SOURCE
                overflow -= 1
                if not overflow:
                    del written[ANY_SOURCE]
        elif not self.keeps_previous or written[self.source] == charged_at:
            if PREVIOUS + self.source in written:
                written[self.source] = written[PREVIOUS + self.source]
            else:
                del written[self.source]
        sooner = {name: then for name, then in state.sooner.items() if name in written}
        return Marked(written, state.expiry, sooner, overflow)


@dataclass(frozen=True, slots=True)
class Unmarked:
    """Fits unless a source outside `known` wrote the mark within `window`. It writes nothing."""

    window: int
    known: frozenset[str]
    former_name: ClassVar = None
    kind: ClassVar = "unmarked"
    size: ClassVar = 1

    def take(self, state: Marked | None, now: int, cost: int) -> int | None:
        for source, age in ages(state, now).items():
            if age < self.window and source not in self.known:
                return FOREVER  # so that it is reported before any limit
        return None


def ages(mark: Marked | None, now: int) -> dict[str, int]:
    """How long ago each source wrote the mark."""
    found = {}
    if mark is not None and mark.expiry > now:
        for source, then in mark.written.items():  # quicker than a comprehension with `max`
            found[source] = now - then if now > then else 0
    return found


Meter = Bucket | Quota
"""The meters of limits."""

AnyMeter = Meter | Slots | Mark | Unmarked


def idle_at(state: State) -> int:
    """When a state holds nothing any more."""
    if isinstance(state, Held):
        return max(state.expiries.values())
    if isinstance(state, Marked):
        return state.expiry
    if len(state) == 2:
        full_at, amount = state
        return -(-full_at // amount)
    return state[1]
