"""The store in Redis: its keys, and what its scripts are sent. `link.py` does the sending."""

import asyncio
import functools
from collections import defaultdict
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any

from limits.aio.storage import RedisStorage

from ..._values import PolicyError
from ..meters import Balance, Bucket, Mark, Meter, Quota, Slots, Unmarked, ages, new_holder
from ..packing import hashed, namespace, unpack
from ..protocol import (
    MAX_TICKETS,
    TICKETS_PER_CALLER,
    Charge,
    Claim,
    Return,
    Shortfall,
    fall_short,
    redeem,
)
from ..shared import Leases, Outage, finish_quietly
from . import scripts
from .connect import clients_of, open_storage
from .link import Link

_CLAIMS: tuple[Claim, ...] = ("unknown", "valid", "expired")
_recently_hashed = functools.lru_cache(maxsize=4096)(hashed)


class RedisStore:
    shared = True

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

    async def take(self, charges: Sequence[Charge], caller: str, spend: bool) -> Shortfall | None:
        lane = self._lane(caller)
        keys, terms = [], [b"1" if spend else b"0"]
        holders: dict[int, int] = {}
        first_with: dict[Mark | Unmarked, int] = {}  # thousands of marks may have one meter
        for position, charge in enumerate(charges):
            keys.append(lane + _recently_hashed(charge.key))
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
                first_with[meter] = position
                terms.append(scripts.mark_terms(meter))
        reply = await self._link().charge(lane, keys, scripts.as_list(terms))
        if not isinstance(reply, int):
            position, wait = reply
            return fall_short([(charges[position], wait)])
        if spend:
            for charge in charges:
                charge.receipt = reply
            # Only now, so that the slots of a call that gave up waiting lapse by themselves.
            for position, holder in holders.items():
                charges[position].receipt = holder
                self._leases.keep(holder, keys[position])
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
        now, marks = await self._read(keys, ["mark"] * len(keys), caller)
        return [ages(mark, now) for mark in marks]

    async def balances(self, counts: Mapping[str, Meter], caller: str) -> list[Balance]:
        meters = counts.values()
        now, states = await self._read(list(counts), [meter.kind for meter in meters], caller)
        return [meter.balance(state, now) for meter, state in zip(meters, states, strict=True)]

    async def clear(self, keys: Sequence[str], caller: str) -> None:
        if keys:
            await self._link().run(scripts.CLEAR, self._keys(keys, caller))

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
        keys = self._keys([each.key for each in returns], caller)
        terms = scripts.as_list(map(scripts.return_terms, returns))
        await self._link().run(scripts.GIVE_BACK, keys, terms)

    async def _read(
        self, keys: Sequence[str], kinds: Sequence[str], caller: str
    ) -> tuple[int, list[Any]]:
        """The time on the Redis clock, and the state of each key."""
        if not keys:
            return 0, []
        now, *stored = await self._link().run(scripts.READ, self._keys(keys, caller))
        try:
            return now, list(map(unpack, kinds, stored))
        except ValueError as error:
            raise self._outage.failed(error) from None

    def _renew(self, keys: dict[int, bytes]) -> None:
        if isinstance(self._storage, str):
            asyncio.run(self._renew_and_close(keys))
            return
        # A client that we were given belongs to one loop, which must therefore be running.
        renewal = asyncio.run_coroutine_threadsafe(self._send_renewals(keys), self._latest_loop)
        renewal.result(2 * self._timeout)

    async def _renew_and_close(self, keys: dict[int, bytes]) -> None:
        try:
            await self._send_renewals(keys)
        finally:
            await self._close_link()

    async def _send_renewals(self, keys: dict[int, bytes]) -> None:
        lanes: dict[bytes, dict[bytes, list[int]]] = defaultdict(lambda: defaultdict(list))
        for holder, key in keys.items():
            lane, _, _ = key.rpartition(b":")
            lanes[lane][key].append(holder)
        link, life, trips = self._link(), self._leases.life, []
        for holders in lanes.values():
            terms = scripts.as_list(scripts.lease_terms(each, life) for each in holders.values())
            trips.append(link.insist(scripts.GIVE_BACK, list(holders), terms))
        # A shard that fails must not cost the others their turn.
        for outcome in await asyncio.gather(*trips, return_exceptions=True):
            if isinstance(outcome, Exception):
                raise outcome

    async def _close_link(self) -> None:
        if self._links and (link := self._links.pop(_running_loop(), None)):
            await link.aclose(connections=isinstance(self._storage, str))

    def _keys(self, keys: Sequence[str], caller: str) -> list[bytes]:
        lane = self._lane(caller)
        return [lane + hashed(key) for key in keys]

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


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError(
            "Redis storage needs asyncio; under trio, use memory or SQLite"
        ) from None
