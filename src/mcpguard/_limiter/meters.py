"""The arithmetic of the two kinds of count, as pure functions. `charge.lua` is its twin.

Times are whole microseconds and all sums are integers, since floats get bursts wrong.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

State = tuple[int, ...]

EXACT_ENTRIES = 60
_UNITS = {1: "second", 60: "minute", 3_600: "hour", 86_400: "day", 604_800: "week"}


@dataclass(frozen=True, slots=True)
class _Shape:
    amount: int
    window: int
    size: int
    """The most that can be spent at once."""

    def __str__(self) -> str:
        seconds = self.window / 1e6
        unit = _UNITS.get(seconds) or f"{seconds:.12g} seconds"  # type: ignore[call-overload]
        return f"{self.amount} per {unit}" + f" (burst {self.size})" * (self.size != self.amount)


class Bucket(_Shape):
    """A token bucket. Its state is (when it is full again, times the amount; that amount).

    Keeping the amount lets a count outlive a change of it: the tokens spent stay spent, and come
    back at the old rate until the next charge.
    """

    __slots__ = ()
    kind: ClassVar = "bucket"

    def take(self, state: State | None, now: int, cost: int) -> State | int:
        """The state after spending `cost`, or how long to wait until that is possible."""
        if state is not None:
            full_at, recorded = state
            if (owed := full_at - now * recorded) > 0:
                if owed > (room := (self.size - cost) * self.window):
                    return -((room - owed) // recorded)
                if recorded != self.amount:
                    full_at = now * self.amount + owed
                return full_at + cost * self.window, self.amount
        return now * self.amount + cost * self.window, self.amount


class Quota(_Shape):
    """A ceiling. Its state is a log: (expiry, cost, expiry, cost, ..., total spent).

    Past EXACT_ENTRIES charges, expiries are rounded up to a sixtieth of the window and merged. That
    bounds the log, and errs only towards giving a token back late.
    """

    __slots__ = ()
    kind: ClassVar = "quota"

    def take(self, state: State | None, now: int, cost: int) -> State | int:
        """The state after spending `cost`, or how long to wait until that is possible."""
        state = state or (0,)
        total, first, end = state[-1] + cost, 0, len(state) - 1
        while first < end and state[first] <= now:
            total -= state[first + 1]
            first += 2
        if total > self.amount:
            while (total := total - state[first + 1]) > self.amount:
                first += 2
            return state[first] - now
        expiry = now + self.window
        if end - first >= 2 * EXACT_ENTRIES:
            expiry += -expiry % (self.window // EXACT_ENTRIES)
        if first < end and state[-3] >= expiry:
            return state[first:-2] + (state[-2] + cost, total)  # noqa: RUF005 (twice as fast)
        return state[first:-1] + (expiry, cost, total)  # noqa: RUF005


def idle_at(state: State) -> int:
    """When a count holds no charge any more."""
    return -(-state[0] // state[1]) if len(state) == 2 else state[-3]


Meter = Bucket | Quota

Charge = tuple[str, Meter, int, Any]
"""A key, its meter, a cost from 1 to the meter's size, and a label for the caller's own use."""

Shortfall = tuple[Charge, int | None]
"""The charge that has the longest wait, and that wait: None if it can never fit."""
