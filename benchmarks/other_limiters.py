"""Other limiters, each through its usual call that does not wait, with no work added."""

import functools

import throttled.asyncio
import token_bucket
from fastmcp.server.middleware import MiddlewareContext
from fastmcp.server.middleware.rate_limiting import RateLimitError, RateLimitingMiddleware
from pyrate_limiter import Duration, limiter_factory

from .timing import Build, Contender

_DAY = 86_400


def _throttled_py(amount: int) -> Contender:
    api = throttled.asyncio
    limiter = api.Throttled(
        using="token_bucket", quota=api.per_day(amount), store=api.MemoryStore()
    )
    return Contender(limiter.limit, lambda result: not result.limited)


def _pyrate(amount: int) -> Contender:
    """One bucket, whoever calls. Its async call wraps this one in a further lock."""
    limiter = limiter_factory.create_token_bucket_limiter(amount, Duration.DAY)
    return Contender(functools.partial(limiter.try_acquire, blocking=False), sync=True)


def _token_bucket(amount: int) -> Contender:
    limiter = token_bucket.Limiter(amount / _DAY, amount, token_bucket.MemoryStorage())
    return Contender(limiter.consume, sync=True)


def _fastmcp(amount: int) -> Contender:
    """Its hook alone, on a ready-made context: the server's dispatch to it is left out."""
    middleware = RateLimitingMiddleware(amount / _DAY, amount)
    context = MiddlewareContext(message=None, method="tools/call")
    return Contender(lambda _: middleware.on_request(context, _no_op), refusal=RateLimitError)


async def _no_op(context: MiddlewareContext) -> bool:
    return True


OTHERS: dict[str, Build] = {
    "token-bucket, sync": _token_bucket,
    "throttled-py": _throttled_py,
    "pyrate-limiter, sync": _pyrate,
    "FastMCP's middleware": _fastmcp,
}
