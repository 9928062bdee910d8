"""The arithmetic of the two kinds of count, as pure functions. `charge.lua` is its twin.

Times are whole microseconds and all sums are integers, since floats get bursts wrong.
"""

from dataclasses import dataclass, field
from typing import ClassVar

Level = tuple[int, int]
Log = tuple[tuple[int, ...], int, int, int]
State = Level | Log

EXACT_ENTRIES = 60
_UNITS = {1: "second", 60: "minute", 3_600: "hour", 86_400: "day", 604_800: "week"}


@dataclass(frozen=True, slots=True)
class _Shape:
    amount: int
    window: int
    size: int
    """The most that can be spent at once."""
    room: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "room", self.size * self.window)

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

    def take(self, state: Level | None, now: int, cost: int) -> Level | int:
        """The state after spending `cost`, or how long to wait until that is possible."""
        amount = self.amount
        start, debt = now * amount, cost * self.window
        if state is not None:
            full_at, recorded = state
            owed = full_at - (start if recorded == amount else now * recorded)
            if owed > 0 and (debt := debt + owed) > self.room:
                return -((self.room - debt) // recorded)
        return start + debt, amount


class Quota(_Shape):
    """A ceiling. Its state is a log of charges: the earlier ones as (expiry, cost, expiry, ...),
    then the last one's expiry and cost, and the total spent.

    Past EXACT_ENTRIES charges, expiries are rounded up to a sixtieth of the window and merged. That
    bounds the log, and errs only towards giving a token back late.
    """

    __slots__ = ()
    kind: ClassVar = "quota"

    def take(self, state: Log | None, now: int, cost: int) -> Log | int:
        """The state after spending `cost`, or how long to wait until that is possible."""
        expiry = now + self.window
        if state is None or state[1] <= now:
            return (), expiry, cost, cost
        earlier, last, last_cost, total = state
        total += cost
        while earlier and earlier[0] <= now:
            earlier, total = earlier[2:], total - earlier[1]
        if total > self.amount:
            for i in range(0, len(earlier), 2):
                if (total := total - earlier[i + 1]) <= self.amount:
                    return earlier[i] - now
            return last - now
        if len(earlier) >= 2 * (EXACT_ENTRIES - 1):
            expiry += -expiry % (self.window // EXACT_ENTRIES)
        if last >= expiry:
            return earlier, last, last_cost + cost, total
        return (*earlier, last, last_cost), expiry, cost, total


def idle_at(state: State) -> int:
    """When a count holds no charge any more."""
    return -(-state[0] // state[1]) if len(state) == 2 else state[1]


Meter = Bucket | Quota
