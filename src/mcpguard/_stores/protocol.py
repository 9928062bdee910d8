"""What every store does, and the values that it takes and gives.

A store knows no rule. When it fails it only raises, and the engine decides about the call.
"""

import inspect
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypeVar, runtime_checkable

from .meters import AnyMeter, Balance, Mark, Meter, Slots, State, Unmarked

T = TypeVar("T")

Claim = Literal["valid", "expired", "unknown"]

# A store may always drop a ticket, since a lost ticket admits nothing.
MAX_TICKETS = 10_000
TICKETS_PER_CALLER = 1_000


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
    resets: int = 0
    """Set by the memory store's `take`: how many resets came before it. Its clock cannot tell,
    because a test may hold that still."""


@dataclass(slots=True)
class Shortfall:
    """The charge to report when a call does not fit.

    That is an `Unmarked` if one fails, or else the limit with the longest wait, or else a slot.
    """

    charge: Charge
    wait: int | None
    """Microseconds, or None if no wait is known to help."""


def fall_short(short: Sequence[tuple[Charge, int]]) -> Shortfall:
    """Pick the shortfall among the charges that do not fit, each given with its wait."""
    charge, longest = short[0]
    for other, wait in short:
        if wait > longest:
            charge, longest = other, wait
    if isinstance(charge.meter, Slots):
        return Shortfall(charge, None)
    return Shortfall(charge, 0 if isinstance(charge.meter, Unmarked) else longest)


class Return(NamedTuple):
    """A charge on its way back to the store."""

    key: str
    meter: Meter | Slots | Mark
    cost: int
    receipt: int
    resets: int
    after: int
    """Microseconds for which a slot is still held."""

    def apply(self, state: Any, now: int) -> State | None:
        """What this leaves of a state of its own meter. `give_back.lua` does the same."""
        if not isinstance(self.meter, Slots):
            return self.meter.refund(state, now, self.cost, self.receipt)
        held: State = state.until(self.receipt, now + self.after, now)
        return held


def redeem(charges: Sequence[Charge], after: float) -> list[Return]:
    """Take the receipts off the charges that have one, so that none comes back twice."""
    returns, lingers = [], round(after * 1e6)
    for charge in charges:
        meter, receipt = charge.meter, charge.receipt
        if receipt is None or isinstance(meter, Unmarked):
            continue
        returns.append(Return(charge.key, meter, charge.cost, receipt, charge.resets, lingers))
        if not (after and isinstance(meter, Slots)):  # such a slot may yet be freed sooner
            charge.receipt = None
    return returns


BLOCKS = "blocks"
"""The key of the one record that every call reads."""


class Reading(NamedTuple):
    """Some records as they were at one moment."""

    now: float
    """Seconds since 1970, by the storage's clock."""
    texts: Mapping[str, str | None]
    """By key, with None where there is no record."""


class Write(NamedTuple):
    text: str | None
    """None deletes the record."""
    seconds: float
    """For how long it must be kept. That may be infinite."""


class Records(Protocol):
    """Texts under keys, which a store keeps without knowing what they mean."""

    async def read(self, keys: Sequence[str]) -> Reading: ...

    async def swap(self, seen: Reading, writes: Mapping[str, Write]) -> bool:
        """Write some of the records that were read, unless any that were read has changed since."""

    def recent_blocks(self) -> Reading | Awaitable[Reading | None] | None:
        """The record `BLOCKS` as it was less than a second ago, or in an outage as it was last
        seen; None if there is no such record. This never fails, and neither starts an outage nor
        ends one."""


class StorageDown(Exception):
    """The storage is failing: an outage. A charge that was sent may still have been made."""


class StorageFull(Exception):
    """The storage is healthy but cannot take the call, and `str` says why.

    It has no room, this process is overloaded, or a Cluster is moving the call's keys. That is
    never an outage, and always refuses the call.
    """


@runtime_checkable
class Store(Protocol):
    """Where counts, slots, marks, tickets and records are kept."""

    shared: bool
    """Whether other processes see what it holds."""
    may_block: bool
    """False if it is known to have no record `BLOCKS`, so that a call need not ask."""

    def take(
        self, charges: Sequence[Charge], caller: str, spend: bool
    ) -> Shortfall | Awaitable[Shortfall | None] | None:
        """Spend all of the charges or none; without `spend`, only ask.

        No two may write one key. An `Unmarked` writes nothing, and sees its key as it was before.
        Only a store that must wait returns an awaitable, so a call in memory makes no coroutine.
        If that awaitable is cancelled, the store itself gives back what it turns out to have spent.
        """

    def give_back(
        self, charges: Sequence[Charge], caller: str, after: float = 0.0
    ) -> Awaitable[None] | None:
        """Refund these charges, free their slots and undo their marks, once at most.

        A charge whose count has been cleared since is not refunded.
        With `after`, a slot is held for so many more seconds, or until it is given back again.
        Failure is logged, and not raised.
        """

    def recall(
        self, keys: Sequence[str], caller: str
    ) -> list[Mapping[str, int]] | Awaitable[list[Mapping[str, int]]]:
        """For each mark, how many microseconds ago each of its sources wrote it."""

    async def balances(self, counts: Mapping[str, Meter], caller: str) -> list[Balance]:
        """What is left of each count, by its key."""

    async def clear(self, counts: Mapping[str, Meter], caller: str) -> None:
        """Forget what has been spent from these counts."""

    async def issue(self, ticket: str, seconds: float, *, caller: str = "") -> None:
        """Keep a ticket that can be claimed once within `seconds`.

        A named caller that has too many tickets loses its own oldest.
        """

    async def claim(self, ticket: str) -> Claim:
        """Use up a ticket, and say whether it was valid."""

    def records(self) -> Records:
        """Where blocks, the breaker's counts and the inbox are kept."""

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
