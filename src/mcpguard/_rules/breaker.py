"""`breaker`: a caller whose calls are refused again and again is blocked for a while.

A caller's refusals are a record, which is changed in one atomic step with the blocks. So however
many workers count at once, the breaker trips once, and the count then starts from nothing.
"""

from dataclasses import dataclass
from functools import partial

from .._engine.blocks import StoredBlock, blocks_in, put_blocks, refusals_key
from .._engine.check import Check
from .._engine.rule import RefusalCounter, Services
from .._names import Item
from .._observe.log import log
from .._stores.memory import fork_safe_lock
from .._stores.protocol import BLOCKS, StorageDown, StorageFull
from .._stores.records import Draft, change
from .._values import Code

COUNTED: frozenset[Code] = frozenset(
    {
        "denied",
        "invalid_arguments",
        "prerequisite_missing",
        "confirmation_required",
        "approval_denied",
        "rate_limited",
    }
)
"""The refusals that a caller brings on itself. A block, a wait or an outage is none of them."""

MAX_BLOCKS = 10_000
"""Every worker reads all the blocks, so the breaker adds none to so many."""
_EXACT_ENTRIES = 1_000


class _Counted:
    """A call counts once, though it may be refused at several layers."""

    already = False


class _Uncounted:
    """One guard's refusals on their way to the storage. Those of one caller go one batch at a
    time, or a burst of them would keep overtaking each other."""

    def __init__(self) -> None:
        self._lock = fork_safe_lock()
        self._by_caller: dict[str, int] = {}

    def add(self, caller: str) -> bool:
        """Return whether it falls to this call to send them."""
        with self._lock:
            is_first = caller not in self._by_caller
            self._by_caller[caller] = self._by_caller.get(caller, 0) + 1
            return is_first

    def take(self, caller: str) -> int:
        """The next batch. Once that is empty, the next refusal must send itself."""
        with self._lock:
            batch = self._by_caller.pop(caller)
            if batch:
                self._by_caller[caller] = 0
            return batch

    def drop(self, caller: str) -> None:
        with self._lock:
            del self._by_caller[caller]


@dataclass(frozen=True)
class Breaker(RefusalCounter):
    refusals: int
    window: float
    block: float

    def describe(self) -> tuple[str, str]:
        return "Breaker", (
            f"{self.refusals} refusals in {self.window:.12g} s block the caller "
            f"for {self.block:.12g} s"
        )

    async def count(self, check: Check, code: Code, services: Services) -> None:
        counted, uncounted = check.call.state(_Counted), services.state(_Uncounted)
        if code not in COUNTED or counted.already or isinstance(check.tool, Item):
            return
        counted.already, caller = True, str(check.caller)
        if not uncounted.add(caller):
            return
        try:
            while batch := uncounted.take(caller):
                await self._send(caller, batch, services)
        except BaseException:
            uncounted.drop(caller)
            raise

    async def _send(self, caller: str, batch: int, services: Services) -> None:
        records, keys = services.charger.store.records(), [BLOCKS, refusals_key(caller)]
        try:
            has_tripped = await change(records, keys, partial(self._add, caller, batch))
        except StorageDown:  # which has been logged where it was met
            return
        except StorageFull as error:
            log.error("storage_full", holds=str(error))
            return
        except Exception:  # the call has its verdict, and must get it
            log.exception("guard_error", rule=self.where)
            return
        if has_tripped:
            fields = {"caller": caller, "rule": self.where, "seconds": self.block}
            log.warning("breaker_tripped", **fields, shadow=services.shadow)

    def _add(self, caller: str, batch: int, draft: Draft) -> bool:
        """Add to the record, a list of [when, how many]. Return whether that blocks the caller."""
        blocks, key, now = blocks_in(draft), refusals_key(caller), draft.now
        if caller in blocks or None in blocks:  # this worker had not yet heard of it
            return False
        entries = [entry for entry in draft.get(key) or () if now < entry[0] + self.window]
        if sum(count for _, count in entries) + batch >= self.refusals:
            if len(blocks) >= MAX_BLOCKS:
                raise StorageFull(f"{MAX_BLOCKS:,} blocks")
            block = StoredBlock(caller, now + self.block, None, "breaker", self.where)
            put_blocks(draft, blocks | {caller: block})
            draft.delete(key)
            return True
        # This bounds the list, and errs only towards forgetting a refusal early.
        if len(entries) >= _EXACT_ENTRIES and now < entries[-1][0] + self.window / _EXACT_ENTRIES:
            entries[-1][1] += batch
        else:
            entries.append([now, batch])
        draft.put(key, entries, now + self.window)
        return False
