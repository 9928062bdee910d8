"""The token bucket as a `limits` strategy, which also charges several counts, all or none."""

import time
from collections.abc import Sequence

from limits import RateLimitItem, WindowStats
from limits.aio.strategies import RateLimiter

from .._text import digest
from .memory import MemoryCounts
from .meters import Bucket, Charge, Shortfall
from .tickets import Claim, MemoryTickets


class TokenBucket(RateLimiter):
    """Counts in this process. `hit`, `test` and the rest take stock `limits` items, as buckets."""

    remote = False

    def __init__(self, storage: MemoryCounts) -> None:
        super().__init__(storage)
        self.memory = storage
        self._tickets = MemoryTickets(storage.clock)
        self._last: tuple[RateLimitItem | None, str, Bucket] = None, "", Bucket(1, 1, 1)

    async def charge(self, charges: Sequence[Charge], caller: str, spend: bool) -> Shortfall | None:
        """Spend all of the charges or none; without `spend`, only ask. Their keys must differ."""
        if spend and len(charges) == 1:
            key, meter, cost, _ = charges[0]
            wait = self.memory.spend(key, meter, cost)
            return (charges[0], wait) if wait else None
        return self.memory.charge(charges, spend)

    async def issue(self, ticket: str, seconds: float) -> None:
        """Keep a ticket that can be claimed once, for so long."""
        self._tickets.issue(ticket, seconds)

    async def claim(self, ticket: str) -> Claim:
        return self._tickets.claim(ticket)

    def arrange(self, by_caller_only: bool) -> None:
        """Learn whether every count is by caller. Only a Redis Cluster cares."""

    async def aclose(self) -> None:
        """Close connections. Memory has none."""

    async def hit(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        last, name, meter = self._last
        if item is not last or len(identifiers) != 1 or cost != 1:
            return await self._fits(item, identifiers, cost, spend=True)
        return not self.memory.spend(f"{name}:{identifiers[0]}", meter, cost)

    async def test(self, item: RateLimitItem, *identifiers: str, cost: int = 1) -> bool:
        return await self._fits(item, identifiers, cost, spend=False)

    async def get_window_stats(self, item: RateLimitItem, *identifiers: str) -> WindowStats:
        key, meter = self._count(item, identifiers)
        shortfall = await self.charge([(key, meter, meter.size, None)], key, False)
        until_full = (shortfall and shortfall[1]) or 0
        # The wait was rounded up to a microsecond, which must not cost a whole token.
        spent = -(-max(until_full - 1, 0) * meter.amount // meter.window)
        return WindowStats(time.time() + until_full / 1e6, meter.size - spent)

    async def clear(self, item: RateLimitItem, *identifiers: str) -> None:
        await self.memory.clear(self._count(item, identifiers)[0])

    async def _fits(
        self, item: RateLimitItem, who: tuple[str, ...], cost: int, spend: bool
    ) -> bool:
        if cost < 1:
            raise ValueError("a cost must be at least 1")
        key, meter = self._count(item, who)
        return cost <= meter.size and not await self.charge([(key, meter, cost, None)], key, spend)

    def _count(self, item: RateLimitItem, identifiers: tuple[str, ...]) -> tuple[str, Bucket]:
        # Not item.key_for: it gives ("a/b", "c") and ("a", "b/c") the same key.
        last, name, meter = self._last
        if item is not last:
            meter = Bucket(item.amount, item.get_expiry() * 1_000_000, item.amount)
            name = digest(item.namespace, meter.amount, meter.window)
            self._last = item, name, meter
        rest = f":{identifiers[0]}" if len(identifiers) == 1 else f"#{digest(*identifiers)}"
        return name + rest, meter
