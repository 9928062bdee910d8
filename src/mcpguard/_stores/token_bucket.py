"""The token bucket as a `limits` strategy, and the choice of the store that it counts in.

The SQLite and Redis stores are imported only when they are chosen.
"""

import functools
import time
import weakref
from typing import NoReturn, Self

from limits import RateLimitItem, WindowStats
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import RateLimiter
from limits.errors import StorageError
from limits.limits import safe_string

from .._conditions import parsing
from .._text import digest
from .memory import Clock, MemoryStore, default_clock
from .meters import Bucket
from .protocol import Charge, Shortfall, StorageDown, StorageFull, Store

Storage = str | MemoryStorage | RedisStorage
"""What the option `storage` takes."""

LEASE_SECONDS = 20.0

_in_memory: weakref.WeakKeyDictionary[MemoryStorage, dict[tuple[str, bool], MemoryStore]]
_in_memory = weakref.WeakKeyDictionary()
"""The stores that each `limits` memory storage stands for. They are kept beside it and not in it,
because it sweeps every key that it holds on each hit."""


class TokenBucket(RateLimiter):
    """A token bucket, as an async `limits` strategy.

    A rate such as `parse("10/minute")` is a bucket that holds ten tokens, and gets one back every
    six seconds. Its methods raise `limits.errors.StorageError` if the storage fails or is full.

    Args:
        storage: Where counts live: "memory://", "sqlite:///counts.db", a Redis URI, or an async
            `limits` memory or Redis storage.
        name: The namespace of these counts in a storage that others use too.
        storage_timeout: Seconds to wait for one answer from Redis, or for SQLite's lock.
        max_counts: The most counts to hold in memory.
        clock: Monotonic seconds, for testing limits in memory without sleeping.
    """

    def __init__(
        self,
        storage: Storage | Store = "memory://",
        *,
        name: str = "default",
        storage_timeout: float = 1.0,
        max_counts: int = 1_000_000,
        clock: Clock | None = None,
    ) -> None:
        if isinstance(storage, MemoryStorage | RedisStorage):
            super().__init__(storage)
        if not isinstance(storage, Store):  # a guard has opened its own
            storage = open_store(
                storage,
                name=parsing.option("name", parsing.name, name),
                shadow=False,
                timeout=parsing.option("storage_timeout", parsing.seconds, storage_timeout),
                clock=clock or default_clock,
                max_counts=parsing.option("max_counts", parsing.amount, max_counts),
                on_error="deny",
            )
        self.store = storage
        self.take = storage.take
        """Spends several charges, all or none. Both a guard and `hit` charge through it."""

    async def hit(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        """Take `cost` tokens from the bucket of these identifiers, and say whether it had them."""
        return await self._fits(item, identifiers, cost, True)

    async def test(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        """Say whether the bucket has `cost` tokens, without taking them."""
        return await self._fits(item, identifiers, cost, False)

    async def get_window_stats(self, item: RateLimitItem, *identifiers: str) -> WindowStats:
        """When the bucket is full again, in seconds since 1970, and how many tokens it has."""
        key, meter = _bucket_of(item, identifiers)
        try:
            (balance,) = await self.store.balances({key: meter}, key)
        except (StorageDown, StorageFull) as error:
            _fail(error)
        return WindowStats(time.time() + balance.until_full / 1e6, balance.remaining)

    async def clear(self, item: RateLimitItem, *identifiers: str) -> None:
        """Refill the bucket."""
        key, meter = _bucket_of(item, identifiers)
        try:
            if meter.amount:
                await self.store.clear({key: meter}, key)
        except (StorageDown, StorageFull) as error:
            _fail(error)

    async def aclose(self) -> None:
        """Close the connections that this limiter opened. A later call opens them again."""
        await self.store.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.aclose()

    async def _fits(
        self, item: RateLimitItem, identifiers: tuple[str, ...], cost: int, spend: bool
    ) -> bool:
        if type(cost) is not int or cost < 1:
            raise ValueError("a cost must be a whole number, and at least 1")
        key, meter = _bucket_of(item, identifiers)
        if cost > meter.size:
            return False
        take = self.take
        try:
            answer = take((Charge(key, meter, cost),), key, spend)
            if answer is None:
                return True
            return not isinstance(answer, Shortfall) and await answer is None
        except (StorageDown, StorageFull) as error:
            _fail(error)


def _bucket_of(item: RateLimitItem, identifiers: tuple[str, ...]) -> tuple[str, Bucket]:
    """The key and the meter. `item.key_for` would give ("a/b", "c") and ("a", "b/c") one key."""
    key, meter = _bucket(item.namespace, item.amount, item.get_expiry())
    if len(identifiers) == 1:
        (text,) = identifiers
        return f"{key}:{text if type(text) is str else safe_string(text)}", meter
    for identifier in identifiers:
        text = identifier if type(identifier) is str else safe_string(identifier)
        key = f"{key}/{len(text)}:{text}"
    return key, meter


@functools.lru_cache(maxsize=4_096)
def _bucket(namespace: str, amount: int, seconds: int) -> tuple[str, Bucket]:
    if not (0 <= amount <= parsing.MAX_AMOUNT and 0 < seconds <= parsing.MAX_SECONDS):
        raise ValueError("a rate must be from 0 to 10^15, in a window of 1 second to 100 years")
    meter = Bucket(amount, seconds * 1_000_000, amount)
    return digest(namespace, amount, meter.window), meter


def _fail(error: StorageDown | StorageFull) -> NoReturn:
    cause = str(error) or "the log has the cause"
    raise StorageError(ConnectionError(f"the storage is unavailable: {cause}")) from None


def open_store(
    storage: Storage,
    *,
    name: str,
    shadow: bool,
    timeout: float,
    clock: Clock,
    max_counts: int,
    on_error: str,
    lease: float = LEASE_SECONDS,
) -> Store:
    """The store that a `storage` option names. No file or connection is opened until first use.

    `on_error` is only for the log line of an outage.
    """
    if storage in ("memory://", "async+memory://"):
        return MemoryStore(clock, max_counts)
    if isinstance(storage, MemoryStorage):
        stores = _in_memory.setdefault(storage, {})
        return stores.setdefault((name, shadow), MemoryStore(clock, max_counts))
    from .shared import Outage

    outage = Outage(clock, timeout, on_error)
    if isinstance(storage, str) and storage.strip().lower().startswith("sqlite:"):
        from .sqlite.store import SqliteStore

        return SqliteStore(
            storage, name=name, shadow=shadow, timeout=timeout, outage=outage, lease=lease
        )
    from .redis.store import RedisStore

    return RedisStore(
        storage, name=name, shadow=shadow, timeout=timeout, outage=outage, lease=lease
    )
