"""mcpguard, set up as contenders."""

import functools
from collections.abc import Callable
from typing import Any

from limits import RateLimitItemPerDay

from mcpguard import Guard, PolicyViolation
from mcpguard._stores.clock import default_clock
from mcpguard._stores.memory import MemoryStore
from mcpguard._stores.strategy import TokenBucket

from .timing import PLENTY, Contender, check

Limit = Callable[[Any, int], Any]
"""Applies a daily limit to a guard, which gives a decorator, or to a selection of its tools."""


def bucket(verbs: Any, amount: int) -> Any:
    return verbs.rate_limit(f"{amount}/day")


def quota(verbs: Any, amount: int) -> Any:
    return verbs.quota(amount, "day")


def limiter(amount: int, clock: Callable[[], float] = default_clock) -> Contender:
    strategy = TokenBucket(MemoryStore(clock, 1_000_000))
    return Contender(functools.partial(strategy.hit, RateLimitItemPerDay(amount)))


def decorated(limit: Limit, amount: int) -> Contender:
    """Called with keywords, as servers do. Every call is from the anonymous caller."""
    handler = _handler(limit, amount)
    return Contender(lambda _: handler(vmid=200, confirm=True), refusal=PolicyViolation)


def authorized(limit: Limit, amount: int, **options: Any) -> Contender:
    guard = Guard(**options)
    limit(guard.tools("snapshot"), amount)
    return authorizing(guard)


def authorizing(guard: Guard) -> Contender:
    return Contender(lambda who: guard.authorize("snapshot", {"vmid": 200}, caller=who))


async def verify_rules(limit: Limit) -> None:
    """The decorated handler's other two rules refuse too."""
    handler = _handler(limit, PLENTY)
    for vmid, confirm, code in (
        (99, True, "invalid_arguments"),
        (200, False, "confirmation_required"),
    ):
        try:
            got = await handler(vmid=vmid, confirm=confirm)
        except PolicyViolation as violation:
            got = violation.decision.code
        check(got == code, f"the decorated handler gave {got}, not {code}")


def _handler(limit: Limit, amount: int) -> Callable[..., Any]:
    guard = Guard()

    @limit(guard, amount)
    @guard.require_confirm()
    @guard.require("args.vmid", "gte", 100)
    async def snapshot(vmid: int, confirm: bool = False) -> bool:
        return True

    return snapshot
