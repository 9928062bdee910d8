"""The same strategy with its counts in Redis: their keys, and what to do when Redis fails."""

import asyncio
import functools
import hashlib
from collections.abc import Sequence
from urllib.parse import quote

from limits import RateLimitItem
from limits.aio.storage import RedisStorage

from .._values import PolicyError
from .connect import clients_of, open_storage
from .link import CLEAR, TICKETS, Link
from .memory import MemoryCounts
from .meters import Charge, Shortfall
from .outage import Outage, StorageDown
from .strategy import TokenBucket
from .tickets import MAX_TICKETS, Claim

_CLAIMS: tuple[Claim, ...] = ("unknown", "valid", "expired")


class SharedTokenBucket(TokenBucket):
    remote = True

    def __init__(
        self,
        storage: str | RedisStorage,
        fallback: MemoryCounts,
        *,
        name: str,
        shadow: bool,
        timeout: float,
        on_error: str,
    ) -> None:
        super().__init__(fallback)
        opened = open_storage(storage, timeout) if isinstance(storage, str) else storage
        clients_of(opened)
        self.storage, self._source, self._timeout = opened, storage, timeout
        self._prefix = f"mcpguard:1:{quote(name, safe='')}{'+shadow' * shadow}:".encode()
        self._cluster = opened.MODE == "CLUSTER"
        self._spread, self._charged = True, False
        self._on_error = on_error
        self._outage = Outage(fallback.clock, timeout, on_error)
        self._links: dict[asyncio.AbstractEventLoop, Link] = {}

    async def charge(self, charges: Sequence[Charge], caller: str, spend: bool) -> Shortfall | None:
        lane, keys, call = self._lane(caller), [], b"[1" if spend else b"[0"
        for key, meter, cost, _ in charges:
            hashed, terms = _encoded(key, meter.kind, meter.amount, meter.window, meter.size, cost)
            keys.append(lane + hashed)
            call += terms
        try:
            reply = await self._link().charge(lane, keys, call + b"]")
        except StorageDown:
            if self._on_error == "deny":
                raise
            return self.memory.charge(charges, spend) if self._on_error == "local" else None
        return None if reply is None else (charges[reply[0]], reply[1])

    async def issue(self, ticket: str, seconds: float) -> None:
        keys = [self._prefix + b"tickets"]
        await self._link().run(TICKETS, keys, ticket, round(seconds * 1000), MAX_TICKETS)

    async def claim(self, ticket: str) -> Claim:
        return _CLAIMS[int(await self._link().run(TICKETS, [self._prefix + b"tickets"], ticket))]

    async def hit(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        return await self._fits(item, identifiers, cost, spend=True)

    async def clear(self, item: RateLimitItem, *identifiers: str) -> None:
        key, _ = self._count(item, identifiers)
        await self._link().run(CLEAR, [self._lane(key) + _hashed(key)])

    def arrange(self, by_caller_only: bool) -> None:
        if self._charged and by_caller_only != self._spread:
            raise PolicyError(
                "on Redis Cluster, adding the first global or session count, or removing the last, "
                "moves every count to a new key and so empties it; restart to make this change"
            )
        self._spread = by_caller_only

    async def aclose(self) -> None:
        if self._links and (link := self._links.pop(_running_loop(), None)):
            await link.aclose(connections=isinstance(self._source, str))

    def _lane(self, caller: str) -> bytes:
        """The start of a call's keys. On a Cluster they share a hash tag, and so a shard."""
        if not self._cluster:
            return self._prefix
        self._charged = True
        return b"%b{%.8b}:" % (self._prefix, _hashed(self._prefix.decode() + caller * self._spread))

    def _link(self) -> Link:
        # A connection belongs to the event loop that opened it.
        loop = _running_loop()
        if (link := self._links.get(loop)) is None:
            source = self._source
            storage = open_storage(source, self._timeout) if isinstance(source, str) else source
            for old in list(self._links):
                if old.is_closed():
                    self._links.pop(old, None)
            link = Link(clients_of(storage), self._cluster, self._timeout, self._outage)
            self._links[loop] = link
        return link


def _running_loop() -> asyncio.AbstractEventLoop:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        raise RuntimeError("Redis storage needs asyncio; under trio, use 'memory://'") from None


def _hashed(text: str) -> bytes:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()[:32].encode()


@functools.lru_cache(maxsize=4096)
def _encoded(
    key: str, kind: str, amount: int, window: int, size: int, cost: int
) -> tuple[bytes, bytes]:
    """A count's key and terms for charge.lua, with products too big for a double divided."""
    if kind == "quota":
        return _hashed(key), b",[%d,%d,%d]" % (amount, cost, window)
    spans = divmod(cost * window, amount) + divmod(size * window, amount)
    return _hashed(key), b",[%d,%d,%d,%d,%d]" % (amount, *spans)
