"""The token bucket as a `limits` strategy, on any store."""

import inspect
import time

from limits import RateLimitItem, WindowStats
from limits.aio.strategies import RateLimiter

from .._text import digest
from .meters import Bucket
from .protocol import Charge, Shortfall, Store


class TokenBucket(RateLimiter):
    """A guard charges through `take`. `hit` and `test` are `take` with one count: a stock `limits`
    item, read as a bucket."""

    def __init__(self, store: Store) -> None:
        # The base class would only keep a stock storage, which cannot charge all or none.
        self.store = store
        self.take = store.take
        self._buckets: dict[tuple[str, int, int], tuple[str, Bucket]] = {}

    async def hit(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        return await self._shortfall(self._charge(item, identifiers, cost), spend=True) is None

    async def test(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        return await self._shortfall(self._charge(item, identifiers, cost), spend=False) is None

    async def get_window_stats(self, item: RateLimitItem, *identifiers: str) -> WindowStats:
        shortfall = await self._shortfall(self._charge(item, identifiers, item.amount), spend=False)
        until_full = (shortfall and shortfall.wait) or 0
        # The wait was rounded up to a microsecond, which must not cost a whole token.
        spent = -(-max(until_full - 1, 0) * item.amount // (item.get_expiry() * 1_000_000))
        return WindowStats(time.time() + until_full / 1e6, item.amount - spent)

    async def clear(self, item: RateLimitItem, *identifiers: str) -> None:
        key = self._charge(item, identifiers, 1).key
        await self.store.clear([key], key)

    async def _shortfall(self, charge: Charge, spend: bool) -> Shortfall | None:
        if charge.cost > charge.meter.size:
            return Shortfall(charge, None)
        answer = self.take((charge,), charge.key, spend)
        if answer is not None and inspect.isawaitable(answer):
            return await answer
        return answer

    def _charge(self, item: RateLimitItem, identifiers: tuple[str, ...], cost: int) -> Charge:
        if cost < 1:
            raise ValueError("a cost must be at least 1")
        terms = item.namespace, item.amount, item.get_expiry()
        if terms not in self._buckets:
            meter = Bucket(item.amount, item.get_expiry() * 1_000_000, item.amount)
            self._buckets[terms] = digest(item.namespace, meter.amount, meter.window), meter
        name, meter = self._buckets[terms]
        # Not item.key_for: it gives ("a/b", "c") and ("a", "b/c") the same key.
        if len(identifiers) == 1:
            return Charge(f"{name}:{identifiers[0]}", meter, cost)
        return Charge(f"{name}#{digest(*identifiers)}", meter, cost)
