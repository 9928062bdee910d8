"""Other limiters, each through its usual call that does not wait, with no work added."""

import functools

import limits
import throttled
import throttled.asyncio
import token_bucket
from fastmcp.server.middleware import MiddlewareContext
from fastmcp.server.middleware.rate_limiting import RateLimitError, RateLimitingMiddleware
from limits.aio import storage, strategies
from pyrate_limiter import Duration, limiter_factory

from .timing import Build, Contender

FIXED_WINDOW = "limits, fixed window"
FASTMCP = "FastMCP middleware"
THROTTLED, THROTTLED_SYNC = "throttled-py", "throttled-py, sync"
TOKEN_BUCKET = "token-bucket, sync, no lock"

_DAY = 86_400


def stock(strategy: type, amount: int, counts: storage.Storage | None = None) -> Contender:
    limiter = strategy(counts or storage.MemoryStorage())
    return Contender(functools.partial(limiter.hit, limits.RateLimitItemPerDay(amount)))


def stock_sync(amount: int) -> Contender:
    limiter = limits.strategies.FixedWindowRateLimiter(limits.storage.MemoryStorage())
    return Contender(functools.partial(limiter.hit, limits.RateLimitItemPerDay(amount)), sync=True)


def throttled_py(amount: int, *, sync: bool = False) -> Contender:
    api = throttled if sync else throttled.asyncio
    # By default it keeps 1,024 callers and forgets the others, which then start afresh.
    store = api.MemoryStore(options={"MAX_SIZE": 1_000_000})
    limiter = api.Throttled(using="token_bucket", quota=api.per_day(amount), store=store)
    return Contender(limiter.limit, lambda result: not result.limited, sync=sync)


def pyrate(amount: int) -> Contender:
    """One bucket, whoever calls. Its async call wraps this one in a further lock."""
    limiter = limiter_factory.create_token_bucket_limiter(amount, Duration.DAY)
    return Contender(functools.partial(limiter.try_acquire, blocking=False), sync=True)


def falcon_bucket(amount: int) -> Contender:
    limiter = token_bucket.Limiter(amount / _DAY, amount, token_bucket.MemoryStorage())
    return Contender(limiter.consume, sync=True)


def fastmcp(amount: int, *, global_limit: bool = False) -> Contender:
    """Its hook alone, on a ready-made context: the server's dispatch to it is left out."""
    middleware = RateLimitingMiddleware(amount / _DAY, amount, global_limit=global_limit)
    context = MiddlewareContext(message=None, method="tools/call")
    return Contender(lambda _: middleware.on_request(context, _no_op), refusal=RateLimitError)


async def _no_op(context: MiddlewareContext) -> bool:
    return True


ALL: dict[str, Build] = {
    FIXED_WINDOW: functools.partial(stock, strategies.FixedWindowRateLimiter),
    "limits, sliding counter": functools.partial(stock, strategies.SlidingWindowCounterRateLimiter),
    "limits, moving window": functools.partial(stock, strategies.MovingWindowRateLimiter),
    "limits, fixed window, sync": stock_sync,
    THROTTLED: throttled_py,
    THROTTLED_SYNC: functools.partial(throttled_py, sync=True),
    "pyrate-limiter, sync": pyrate,
    TOKEN_BUCKET: falcon_bucket,
    FASTMCP: fastmcp,
    "FastMCP middleware, global limit": functools.partial(fastmcp, global_limit=True),
}


def only(*names: str) -> dict[str, Build]:
    return {name: ALL[name] for name in names}
