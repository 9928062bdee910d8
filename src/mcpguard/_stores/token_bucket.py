"""The token bucket as a `limits` strategy, on any store."""

import time

from limits import RateLimitItem, WindowStats
from limits.aio.storage import RedisStorage
from limits.aio.strategies import RateLimiter

from .._text import digest
from .memory import Clock, MemoryStore
from .meters import Bucket
from .protocol import Charge, Shortfall, Store

LEASE_SECONDS = 20.0


class TokenBucket(RateLimiter):
    """A guard charges through `take`. `hit` and `test` are `take` with one count: a stock `limits`
    item, read as a bucket."""

    def __init__(self, store: Store) -> None:
        # The base class would only keep a stock storage, which cannot charge all or none.
        self.store = store
        self.take = store.take
        self._buckets: dict[tuple[str, int, int], tuple[str, Bucket]] = {}

    async def hit(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        return await self._fits(item, identifiers, cost, spend=True)

    async def test(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        return await self._fits(item, identifiers, cost, spend=False)

    async def get_window_stats(self, item: RateLimitItem, *identifiers: str) -> WindowStats:
        key, meter = self._count(item, identifiers)
        (balance,) = await self.store.balances({key: meter}, key)
        return WindowStats(time.time() + balance.until_full / 1e6, balance.remaining)

    async def clear(self, item: RateLimitItem, *identifiers: str) -> None:
        key, _ = self._count(item, identifiers)
        await self.store.clear([key], key)

    async def _fits(
        self, item: RateLimitItem, who: tuple[str, ...], cost: int, spend: bool
    ) -> bool:
        if cost < 1:
            raise ValueError("a cost must be at least 1")
        key, meter = self._count(item, who)
        if cost > meter.size:
            return False
        answer = self.take((Charge(key, meter, cost),), key, spend)
        if answer is None or isinstance(answer, Shortfall):
            return answer is None
        return await answer is None

    def _count(self, item: RateLimitItem, identifiers: tuple[str, ...]) -> tuple[str, Bucket]:
        terms = item.namespace, item.amount, item.get_expiry()
        if terms not in self._buckets:
            meter = Bucket(item.amount, item.get_expiry() * 1_000_000, item.amount)
            self._buckets[terms] = digest(item.namespace, meter.amount, meter.window), meter
        name, meter = self._buckets[terms]
        # Not item.key_for: it gives ("a/b", "c") and ("a", "b/c") the same key.
        if len(identifiers) == 1:
            return f"{name}:{identifiers[0]}", meter
        return f"{name}#{digest(*identifiers)}", meter


def open_store(
    storage: str | RedisStorage,
    *,
    name: str,
    shadow: bool,
    timeout: float,
    clock: Clock,
    max_counts: int,
    on_error: str,
    lease: float = LEASE_SECONDS,
) -> Store:
    """Nothing is opened until first use. `on_error` is only for the log line of an outage."""
    if storage in ("memory://", "async+memory://"):
        return MemoryStore(clock, max_counts)
    from .shared import Outage

    outage = Outage(clock, timeout, on_error)
    if isinstance(storage, str) and storage.strip().lower().startswith("sqlite:"):
        from .sqlite.store import SqliteStore  # some builds of Python have no sqlite3

        return SqliteStore(
            storage, name=name, shadow=shadow, timeout=timeout, outage=outage, lease=lease
        )
    from .redis.store import RedisStore

    return RedisStore(
        storage, name=name, shadow=shadow, timeout=timeout, outage=outage, lease=lease
    )
