"""The store in a SQLite file: each operation is one transaction.

A transaction takes less time than handing it to a thread would, so it runs where it is called. It
never waits for the file's lock there: if that is taken, the caller gets an awaitable that tries
again.
"""

import contextlib
import functools
import random
import sqlite3
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TypeVar

import anyio

from ..meters import AnyMeter, Balance, Bucket, Held, Meter, Quota, Slots, State, ages
from ..packing import RESET, hashed, namespace, reset_key, reset_mark, stored_keys
from ..protocol import (
    Charge,
    Claim,
    Records,
    Return,
    Shortfall,
    StorageDown,
    StorageFull,
    fall_short,
    redeem,
    settled,
)
from ..shared import LastBlocks, Leases, Outage, SlotKeys, balance_of, finish_quietly, log_loss
from .database import Database, Locked, path_of
from .records import SqliteRecords
from .tables import Tables

T = TypeVar("T")

_KEYS_PER_SWEEP = 16
_FIRST_PAUSE, _LONGEST_PAUSE = 0.001, 0.016
_jitter = random.SystemRandom()  # which leaves alone a generator that the program has seeded


class SqliteStore:
    """Keeps everything in one file, which the processes of a machine share."""

    shared = may_block = True

    def __init__(
        self, uri: str, *, name: str, shadow: bool, timeout: float, outage: Outage, lease: float
    ) -> None:
        self.path = path_of(uri)
        self._database = Database(self.path)
        self._name = namespace(name, shadow)
        self._prefix = f"{self._name}:".encode()
        self._timeout, self._outage = timeout, outage
        self._leases = Leases(lease, self._renew)
        blocks = LastBlocks(outage)
        self._records = SqliteRecords(self._database, self._name, self._run, timeout, blocks)

    def take(
        self, charges: Sequence[Charge], caller: str, spend: bool
    ) -> Shortfall | Awaitable[Shortfall | None] | None:
        receipts: dict[int, int] = {}

        def work(tables: Tables) -> Shortfall | None:
            return self._take(tables, charges, spend, receipts)

        def committed() -> None:
            for position, receipt in receipts.items():
                charge = charges[position]
                charge.receipt = receipt
                if isinstance(charge.meter, Slots):
                    self._leases.keep(receipt, self._keys(charge.key, charge.meter))

        return self._run(work, committed)

    def give_back(
        self, charges: Sequence[Charge], caller: str, after: float = 0.0
    ) -> Awaitable[None] | None:
        returns = redeem(charges, after)
        if not returns:
            return None
        self._leases.drop(returns)
        try:
            waiting = self._run(functools.partial(self._give_back, returns))
        except StorageDown as error:
            log_loss(error)
            return None
        return None if waiting is None else finish_quietly(waiting)

    def recall(
        self, keys: Sequence[str], caller: str
    ) -> list[Mapping[str, int]] | Awaitable[list[Mapping[str, int]]]:
        def work(tables: Tables) -> list[Mapping[str, int]]:
            return [
                ages(tables.read(self._prefix + hashed(key), "mark"), tables.now) for key in keys
            ]

        return self._run(work)

    async def balances(self, counts: Mapping[str, Meter], caller: str) -> list[Balance]:
        def work(tables: Tables) -> list[Balance]:
            balances = []
            for key, meter in counts.items():
                states = [tables.read(stored, meter.kind) for stored in self._keys(key, meter)]
                balances.append(balance_of(meter, states, tables.now))
            return balances

        return await settled(self._run(work))

    async def clear(self, counts: Mapping[str, Meter], caller: str) -> None:
        def work(tables: Tables) -> None:
            for key, meter in counts.items():
                deleted = [tables.delete(stored) for stored in self._keys(key, meter)]
                if any(deleted):
                    reset = reset_mark(meter).take(None, tables.now, 1)
                    tables.write(self._prefix + reset_key(key), reset)

        await settled(self._run(work))

    async def issue(self, ticket: str, seconds: float, *, caller: str = "") -> None:
        await settled(self._run(lambda tables: tables.issue(ticket, seconds, caller)))

    async def claim(self, ticket: str) -> Claim:
        def work(tables: Tables) -> Claim:
            return tables.claim(ticket)

        return await settled(self._run(work))

    def records(self) -> Records:
        return self._records

    def arrange(self, by_caller_only: bool) -> None:
        pass

    async def aclose(self) -> None:
        await self._leases.aclose()
        self._database.close()

    def _keys(self, key: str, meter: AnyMeter) -> tuple[bytes, ...]:
        return tuple([self._prefix + stored for stored in stored_keys(key, meter.former_name)])

    def _take(
        self, tables: Tables, charges: Sequence[Charge], spend: bool, receipts: dict[int, int]
    ) -> Shortfall | None:
        """Fills `receipts` by position. They count only once the transaction is committed."""
        receipts.clear()
        now = tables.now
        writes: list[tuple[int, bytes, State]] = []
        short: list[tuple[Charge, int]] = []
        for position, charge in enumerate(charges):
            meter, first = charge.meter, None
            for key in self._keys(charge.key, meter):
                stored = tables.read(key, meter.kind) or first
                first = None if isinstance(meter, Slots) else stored
                taken = meter.take(stored, now, charge.cost)
                if isinstance(taken, int):
                    short.append((charge, taken))
                elif taken is not None:
                    writes.append((position, key, taken))
        if short:
            return fall_short(short)
        if spend and writes:
            for position, key, state in writes:
                if isinstance(state, Held):  # a slot has one holder under all its keys, and a lease
                    holder, _ = state.expiries.popitem()
                    state.expiries[receipts.setdefault(position, holder)] = now + self._leases.life
                else:
                    receipts[position] = now
                tables.write(key, state)
            tables.sweep(_KEYS_PER_SWEEP + len(writes))  # more than it can add
        return None

    def _give_back(self, returns: list[Return], tables: Tables) -> None:
        for each in returns:
            if isinstance(each.meter, Bucket | Quota):
                reset = tables.read(self._prefix + reset_key(each.key), "mark")
                if reset is not None and reset.written[RESET] >= each.receipt:
                    continue
            for key in self._keys(each.key, each.meter):
                state = tables.read(key, each.meter.kind)
                if state is not None:
                    tables.write(key, each.apply(state, tables.now))

    def _renew(self, slots: SlotKeys, late: bool) -> None:
        def work(tables: Tables) -> None:
            expiry = tables.now + self._leases.life
            for holder, keys in slots.items():
                for key in keys:
                    held = tables.read(key, "slots") or Held({})
                    if late or held.expiries.get(holder, 0) > tables.now:
                        tables.write(key, Held(held.expiries | {holder: expiry}))

        # Even during an outage's pause: a missed turn brings the leases nearer to lapsing.
        anyio.run(self._retry, functools.partial(self._attempt, work, lock_first=True))

    def _run(
        self, work: Callable[[Tables], T], committed: Callable[[], None] | None = None
    ) -> T | Awaitable[T]:
        is_probe = self._outage.take_turn()

        def attempt(lock_first: bool = True) -> T:
            result = self._attempt(work, lock_first=lock_first)
            if committed is not None:
                committed()
            if is_probe:
                self._outage.ended()
            return result

        try:
            # A refusal or a reading then takes no lock, so a flood of them holds up nobody.
            return attempt(lock_first=False)
        except Locked:
            return self._retry(attempt)

    def _attempt(self, work: Callable[[Tables], T], *, lock_first: bool) -> T:
        try:
            return self._database.transact(
                lambda connection: work(Tables(connection, self._name)), lock_first=lock_first
            )
        except (sqlite3.Error, OSError, ValueError) as error:
            raise self._outage.failed(error, file=str(self.path)) from None

    async def _retry(self, attempt: Callable[[], T]) -> T:
        deadline = anyio.current_time() + self._timeout
        revision = self._database.revision()
        pause = _FIRST_PAUSE
        while anyio.current_time() < deadline:
            await anyio.sleep(_jitter.uniform(0, pause))
            with contextlib.suppress(Locked):
                return attempt()
            pause = min(2 * pause, _LONGEST_PAUSE)
        # An outage can let calls through, so a lock that is only in demand must not be one.
        if self._database.revision() != revision:
            raise StorageFull("other writers kept the file busy for all of storage_timeout")
        held = TimeoutError("the file stayed locked for all of storage_timeout")
        raise self._outage.failed(held, file=str(self.path))
