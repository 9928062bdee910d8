"""The store in Redis: its keys, and what its scripts are sent. `link.py` does the sending."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from limits.aio.storage import RedisStorage

from ..._values import PolicyError
from ..meters import (
    AnyMeter,
    Balance,
    Bucket,
    Mark,
    Meter,
    Quota,
    Slots,
    Unmarked,
    ages,
    new_holder,
)
from ..packing import hashed, namespace, reset_key, reset_mark, stored_keys, unpack
from ..protocol import (
    MAX_TICKETS,
    TICKETS_PER_CALLER,
    Charge,
    Claim,
    Records,
    Return,
    Shortfall,
    fall_short,
    redeem,
)
from ..shared import LastBlocks, Leases, Outage, SlotKeys, balance_of, finish_quietly
from . import scripts
from .connect import clients_of, open_storage
from .link import Link
from .records import RedisRecords

_CLAIMS: tuple[Claim, ...] = ("unknown", "valid", "expired")
_recent_keys = functools.lru_cache(maxsize=4096)(stored_keys)


class RedisStore:
    """Keeps everything in a Redis server, which any number of machines share."""

    shared = may_block = True

    def __init__(
        self,
        storage: str | RedisStorage,
        *,
        name: str,
        shadow: bool,
        timeout: float,
        outage: Outage,
        lease: float,
    ) -> None:
        self._storage, self._timeout, self._outage = storage, timeout, outage
        opened = self._open()
        clients_of(opened)  # a storage that cannot be used raises now, and not at a call
        self._cluster = opened.MODE == "CLUSTER"
        self._prefix = f"mcpguard:1:{namespace(name, shadow)}:".encode()
        self._by_caller_only = True
        self._placed = False
        """Whether any key has been given its place on a Cluster."""
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}
        self._latest_loop: asyncio.AbstractEventLoop
        self._leases = Leases(lease, self._renew)
        self._records = RedisRecords(self._prefix, self._link, timeout, LastBlocks(outage))

    async def take(self, charges: Sequence[Charge], caller: str, spend: bool) -> Shortfall | None:
        lane, link = self._lane(caller), self._link()
        keys: list[bytes] = []
        terms = [b"1" if spend else b"0"]
        owners: list[Charge] = []  # of each key
        holders: dict[int, int] = {}
        first_with: dict[Mark | Unmarked, int] = {}  # thousands of marks may have one meter
        for position, charge in enumerate(charges):
            meter = charge.meter
            if isinstance(meter, (Bucket, Quota)):
                terms.append(
                    scripts.limit_terms(
                        meter.kind, meter.amount, meter.window, meter.size, charge.cost
                    )
                )
            elif isinstance(meter, Slots):
                holders[position] = new_holder()
                terms.append(scripts.slot_terms(meter, holders[position], self._leases.life))
            elif meter in first_with:
                terms.append(b"%d" % first_with[meter])
            else:
                first_with[meter] = len(keys)
                terms.append(scripts.mark_terms(meter))
            for stored in _recent_keys(charge.key, meter.former_name):
                keys.append(lane + stored)
                owners.append(charge)
            if meter.former_name is not None:
                terms.append(b"true")
        undo = functools.partial(self._undo, link, lane, charges, holders) if spend else None
        reply = await link.charge(lane, keys, scripts.as_list(terms), undo)
        if not isinstance(reply, int):
            position, wait = reply
            return fall_short([(owners[position], wait)])
        if spend:
            for charge in charges:
                charge.receipt = reply
            # Only now, so that the slots of a call whose answer never came lapse by themselves.
            for position, holder in holders.items():
                charge = charges[position]
                charge.receipt = holder
                self._leases.keep(holder, _keys(lane, charge.key, charge.meter))
        return None

    def give_back(
        self, charges: Sequence[Charge], caller: str, after: float = 0.0
    ) -> Awaitable[None] | None:
        returns = redeem(charges, after)
        if not returns:
            return None
        self._leases.drop(returns)
        return finish_quietly(self._give_back(returns, caller))

    async def recall(self, keys: Sequence[str], caller: str) -> list[Mapping[str, int]]:
        lane = self._lane(caller)
        now, marks = await self._read([(lane + hashed(key), "mark") for key in keys])
        return [ages(mark, now) for mark in marks]

    async def balances(self, counts: Mapping[str, Meter], caller: str) -> list[Balance]:
        lane = self._lane(caller)
        stored = [(meter, _keys(lane, key, meter)) for key, meter in counts.items()]
        now, states = await self._read([(key, m.kind) for m, keys in stored for key in keys])
        in_order = iter(states)
        return [balance_of(meter, [next(in_order) for _ in keys], now) for meter, keys in stored]

    async def clear(self, counts: Mapping[str, Meter], caller: str) -> None:
        lane, terms = self._lane(caller), []
        keys: list[bytes] = []
        for key, meter in counts.items():
            stored = _keys(lane, key, meter)
            keys += *stored, lane + reset_key(key)
            terms.append(b"[%d,%d]" % (len(stored), reset_mark(meter).life))
        if keys:
            await self._link().run(scripts.CLEAR, keys, scripts.as_list(terms))

    async def issue(self, ticket: str, seconds: float, *, caller: str = "") -> None:
        keys = [self._prefix + b"tickets"]
        if caller:  # The hash tag puts this key on the shard of the first.
            keys.append(b"%b:{%b}:%b" % (keys[0], keys[0], hashed(caller)))
        life = round(seconds * 1000)
        await self._link().run(scripts.TICKETS, keys, ticket, life, MAX_TICKETS, TICKETS_PER_CALLER)

    async def claim(self, ticket: str) -> Claim:
        return _CLAIMS[
            int(await self._link().run(scripts.TICKETS, [self._prefix + b"tickets"], ticket))
        ]

    def records(self) -> Records:
        return self._records

    def arrange(self, by_caller_only: bool) -> None:
        if self._placed and by_caller_only != self._by_caller_only:
            raise PolicyError(
                "on Redis Cluster, adding the first global or session count, or removing the last, "
                "moves every count to a new key and so empties it; restart to make this change"
            )
        self._by_caller_only = by_caller_only

    async def aclose(self) -> None:
        await self._leases.aclose()
        await self._close_link()

    async def _give_back(self, returns: list[Return], caller: str) -> None:
        keys, terms = _returning(self._lane(caller), returns)
        await self._link().run(scripts.GIVE_BACK, keys, b"[%b]" % terms)

    def _undo(
        self, link: Link, lane: bytes, charges: Sequence[Charge], holders: dict[int, int], now: int
    ) -> None:
        """Give back what Redis spent, at the time `now`, for a call that had been cancelled."""
        returns = []
        for position, charge in enumerate(charges):
            meter = charge.meter
            # Without the previous time, to remove a mark could hide an earlier call.
            if isinstance(meter, Unmarked) or (type(meter) is Mark and not meter.keeps_previous):
                continue
            returns.append(Return(charge.key, meter, charge.cost, holders.get(position, now), 0, 0))
        if returns:
            # A slot or a mark would refuse the same call if it has been sent again meanwhile.
            urgent = any(isinstance(each.meter, Slots | Mark) for each in returns)
            link.give_back_soon(lane, *_returning(lane, returns), urgent)

    async def _read(self, wanted: Sequence[tuple[bytes, str]]) -> tuple[int, list[Any]]:
        """The time on the Redis clock, and the state under each key, given with its kind."""
        if not wanted:
            return 0, []
        keys, kinds = zip(*wanted, strict=True)
        now, *stored = await self._link().run(scripts.READ, list(keys))
        try:
            return now, list(map(unpack, kinds, stored))
        except ValueError as error:
            raise self._outage.failed(error) from None

    def _renew(self, slots: SlotKeys, late: bool) -> None:
        if isinstance(self._storage, str):
            asyncio.run(self._renew_and_close(slots, late))
            return
        # A client that we were given belongs to one loop, which must therefore be running.
        sending = self._send_renewals(slots, late)
        asyncio.run_coroutine_threadsafe(sending, self._latest_loop).result(2 * self._timeout)

    async def _renew_and_close(self, slots: SlotKeys, late: bool) -> None:
        try:
            await self._send_renewals(slots, late)
        finally:
            await self._close_link()

    async def _send_renewals(self, slots: SlotKeys, late: bool) -> None:
        lanes: dict[bytes, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
        # A blocked loop may have held this up, and calls may have ended meanwhile.
        for holder in filter(self._leases.holds, slots):
            for key in slots[holder]:
                lane, _, _ = key.rpartition(b":")
                lanes[lane][key].append(holder)
        link, life, trips = self._link(), self._leases.life, []
        for holders in lanes.values():
            terms = (scripts.lease_terms(each, life, late) for each in holders.values())
            trips.append(link.insist(scripts.GIVE_BACK, list(holders), scripts.as_list(terms)))
        # A shard that fails must not cost the others their turn.
        for outcome in await asyncio.gather(*trips, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _close_link(self) -> None:
        if self._links and (link := self._links.pop(_running_loop(), None)):
            await link.aclose(connections=isinstance(self._storage, str))

    def _lane(self, caller: str) -> bytes:
        """The start of a call's keys. On a Cluster they share a hash tag, and so a shard."""
        if not self._cluster:
            return self._prefix
        self._placed = True
        holder = caller if self._by_caller_only else ""
        return b"%b{%.8b}:" % (self._prefix, hashed(self._prefix.decode() + holder))

    def _link(self) -> Link:
        # A connection belongs to the event loop that opened it.
        loop = _running_loop()
        link = self._links.get(loop)
        if link is None:
            for old in list(self._links):
                if old.is_closed():
                    self._links.pop(old, None)
            link = Link(clients_of(self._open()), self._cluster, self._timeout, self._outage)
            self._links[loop], self._latest_loop = link, loop
        return link

    def _open(self) -> RedisStorage:
        if isinstance(self._storage, str):
            return open_storage(self._storage, self._timeout)
        return self._storage


def _keys(lane: bytes, key: str, meter: AnyMeter) -> tuple[bytes, ...]:
    return tuple([lane + stored for stored in _recent_keys(key, meter.former_name)])


def _returning(lane: bytes, returns: list[Return]) -> tuple[list[bytes], bytes]:
    """The keys for give_back.lua, and its terms for them, joined with commas."""
    keys, terms = [], []
    for each in returns:
        stored = _keys(lane, each.key, each.meter)
        if isinstance(each.meter, Bucket | Quota):
            keys.append(lane + reset_key(each.key))
            terms.append(b'["reset",%d,%d]' % (each.receipt, len(stored)))
        keys += stored
        terms += [scripts.return_terms(each)] * len(stored)
    return keys, b",".join(terms)


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "Redis storage needs asyncio; under trio, use memory or SQLite"
        ) from None
