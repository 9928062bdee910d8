"""What most rows are compared with: one hit of a stock `limits` limiter."""

import functools

import limits
from limits.aio import storage, strategies

from .timing import Contender

STOCK = "`limits`, one stock hit"


def stock(amount: int, counts: storage.Storage | None = None) -> Contender:
    limiter = strategies.FixedWindowRateLimiter(counts or storage.MemoryStorage())
    return Contender(functools.partial(limiter.hit, limits.RateLimitItemPerDay(amount)))
