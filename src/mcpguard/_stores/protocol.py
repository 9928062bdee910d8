"""What every store does, and the values that it takes and gives.

A store knows no rule. When it fails it only raises, and the engine decides about the call.
"""

import inspect
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar

from .meters import AnyMeter, Balance, Bucket, Mark, Marked, Meter, Quota, Slots, State, Unmarked

T = TypeVar("T")

Claim = Literal["valid", "expired", "unknown"]

# A store may always drop a ticket, since a lost ticket admits nothing.
MAX_TICKETS = 10_000
TICKETS_PER_CALLER = 1_000

_RETURNABLE = Bucket, Quota, Slots


@dataclass(slots=True)
class Charge:
    """What one call takes under one key."""

    key: str
    meter: AnyMeter
    cost: int
    """From 1 to the meter's size."""
    label: object = None
    """For the use of whoever made the charge. No store reads it."""
    chosen: bool = False
    """Whether the caller picks the key, as through `per` or a session, and so can make many."""
    receipt: int | None = None
    """Set by `take`, for `give_back`: when it was spent, or which slot it holds. So a charge that
    may be given back belongs to one call."""


class Shortfall(NamedTuple):
    """One of the charges that do not fit: an `Unmarked`, or else the limit with the longest wait,
    or else a slot."""

    charge: Charge
    wait: int | None
    """Microseconds, or None if no wait is known to help."""


def fall_short(short: Sequence[tuple[Charge, int]]) -> Shortfall:
    """From the charges that do not fit, each with what its meter's `take` gave."""
    charge, longest = short[0]
    for other, wait in short:
        if wait > longest:
            charge, longest = other, wait
    if isinstance(charge.meter, Slots):
        return Shortfall(charge, None)
    return Shortfall(charge, 0 if isinstance(charge.meter, Unmarked) else longest)


class Return(NamedTuple):
    key: str
    meter: Meter | Slots | Mark
    cost: int
    receipt: int
    after: int
    """Microseconds for which a slot is still held."""

    def apply(self, state: Any, now: int) -> State | None:
        """`state` is in the shape of this meter."""
        if isinstance(self.meter, Mark):
            others = {s: then for s, then in state.written.items() if s != self.meter.source}
            return Marked(others, state.expiry)
        if not isinstance(self.meter, Slots):
            return self.meter.refund(state, now, self.cost, self.receipt)
        held: State = state.until(self.receipt, now + self.after, now)
        return held


def redeem(charges: Sequence[Charge], after: float) -> list[Return]:
    """Takes the receipts off the charges, so that none comes back twice."""
    returns = []
    for charge in charges:
        meter, receipt = charge.meter, charge.receipt
        if isinstance(meter, Mark):  # its source is all the receipt that it needs
            returns.append(Return(charge.key, meter, 1, 0, 0))
        if receipt is None or not isinstance(meter, _RETURNABLE):
            continue
        returns.append(Return(charge.key, meter, charge.cost, receipt, round(after * 1e6)))
        if not (after and isinstance(meter, Slots)):  # such a slot may yet be freed sooner
            charge.receipt = None
    return returns


class StorageDown(Exception):
    """The storage is failing: an outage. A charge that was sent may still have been made."""


class StorageFull(Exception):
    """There is no room, or this process is overloaded; `str` says which. A caller can bring that
    about, so it is never an outage, and always refuses the call."""


class Store(Protocol):
    shared: bool
    """Whether other processes see what it holds."""

    def take(
        self, charges: Sequence[Charge], caller: str, spend: bool
    ) -> Shortfall | Awaitable[Shortfall | None] | None:
        """Spend all of the charges or none; without `spend`, only ask.

        No two may write one key. An `Unmarked` writes nothing, and sees its key as it was before.
        Only a store that must wait returns an awaitable, so a call in memory makes no coroutine.
        """

    def give_back(
        self, charges: Sequence[Charge], caller: str, after: float = 0.0
    ) -> Awaitable[None] | None:
        """Refund what is outstanding of these charges, and free their slots, once at most. Take
        their sources off their marks.

        With `after`, a slot is held for so many more seconds, or until it is given back again.
        Failure is logged, and not raised.
        """

    def recall(
        self, keys: Sequence[str], caller: str
    ) -> list[Mapping[str, int]] | Awaitable[list[Mapping[str, int]]]:
        """For each mark, how many microseconds ago each of its sources wrote it."""

    async def balances(self, counts: Mapping[str, Meter], caller: str) -> list[Balance]:
        """What is left of each count, by its key."""

    async def clear(self, keys: Sequence[str], caller: str) -> None:
        """Forget what has been spent from these counts."""

    async def issue(self, ticket: str, seconds: float, *, caller: str = "") -> None:
        """Keep a ticket that can be claimed once, for so long. A caller that is named and has too
        many loses its own oldest."""

    async def claim(self, ticket: str) -> Claim: ...

    def arrange(self, by_caller_only: bool) -> None:
        """Learn whether every key is by caller. Only a Redis Cluster cares."""

    async def aclose(self) -> None:
        """Let work in progress finish, and close connections. A later call opens them again."""


async def settled(answer: T | Awaitable[T]) -> T:
    """A store's answer, whether or not it had to wait."""
    if inspect.isawaitable(answer):
        waited: T = await answer
        return waited
    return answer
