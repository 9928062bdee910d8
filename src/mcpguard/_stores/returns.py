"""Giving charges back: which ones may be, and what that does to a state. `give_back.lua` is the
twin of `Return.apply`."""

from collections.abc import Awaitable, Sequence
from typing import Any, NamedTuple

import anyio

from .._observe.log import log
from .meters import Bucket, Mark, Marked, Meter, Quota, Slots, State
from .protocol import Charge, StorageDown, StorageFull

_RETURNABLE = Bucket, Quota, Slots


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


async def finish_quietly(giving_back: Awaitable[None]) -> None:
    """A call that was cancelled still frees its slots, and one that has ended cannot be refused."""
    with anyio.CancelScope(shield=True):
        try:
            await giving_back
        except (StorageDown, StorageFull) as error:
            log_loss(error)


def log_loss(error: StorageDown | StorageFull) -> None:
    """The charge stays spent, and a slot lapses with its lease."""
    log.warning("not_given_back", cause=str(error) or "the storage is failing")
