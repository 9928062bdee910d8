"""One caller's decorated call in each set-up, beside one hit of a stock `limits` limiter.

To add a row, write a function like `_with_per`, and name it in `_SET_UPS`.
"""

import contextlib
import functools
import logging
import time

from mcpguard import Caller, Guard, PolicyViolation

from . import ours, peers
from .results import Table
from .timing import PLENTY, Batch, Build, Contender, alone, check, interleave, verify

PLAIN = "An argument rule, a confirm flag and a bucket"
AUDITED = "with both, an audit file and `audit_args`"


def _plain(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day"))


def _with_quota(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.quota(amount, "day"))


def _with_per(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day", per="args.vmid"))


def _with_validate(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day"), guard.validate())


def _with_refund(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day", refund=True))


def _with_cap(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day"), guard.max_in_flight(2))


def _with_time_limit(amount: int) -> Contender:
    guard = Guard()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day"), guard.time_limit(30))


def _audited(amount: int) -> Contender:
    guard = Guard(audit=ours.new_file("audit.jsonl"), audit_args=["args.vmid"])
    limit = guard.rate_limit(f"{amount}/day", per="args.vmid")
    return ours.decorated(guard, limit, guard.validate())


def _beside_sections(amount: int) -> Contender:
    guard = Guard()
    for number in range(100):
        guard.when("caller.scopes", "contains", f"role{number}").tools(f"other{number}_*").deny()
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day"))


def _in_a_section(amount: int) -> Contender:
    guard = Guard(default="deny")
    operators = guard.when("caller.scopes", "contains", "vm:write")

    @operators.allow()
    @operators.require("args.pool", "eq", value_from="caller.claims.team")
    @operators.rate_limit(f"{amount}/day")
    async def reboot(pool: str) -> bool:
        return True

    # A server names the caller before the handler runs, so that is not timed.
    named = contextlib.AsyncExitStack()
    named.enter_context(guard.as_caller(Caller("ann", ["vm:read", "vm:write"], {"team": "red"})))
    named.push_async_callback(guard.aclose)
    return Contender(lambda _: reboot(pool="red"), refusal=PolicyViolation, close=named.aclose)


_SET_UPS: dict[str, Build] = {
    PLAIN: _plain,
    "with a quota for the bucket": _with_quota,
    "with `per`": _with_per,
    "with `validate()`": _with_validate,
    AUDITED: _audited,
    "The first row, with 100 sections on other tools": _beside_sections,
    "A role's section with `value_from` and a bucket": _in_a_section,
    "The first, with `refund`": _with_refund,
    "with `max_in_flight`": _with_cap,
    "with `time_limit`": _with_time_limit,
}
_REFUSALS = {
    "A refusal, without its log line": logging.ERROR,
    "A refusal, with its log line": logging.WARNING,
}


async def call() -> list[Table]:
    """A decorated call in each set-up, beside a stock limits hit."""
    await ours.verify_rules()
    async with contextlib.AsyncExitStack() as stack:

        async def allowed(name: str, build: Build) -> Batch:
            await verify(name, await stack.enter_async_context(build(3)))
            return alone(await stack.enter_async_context(build(PLENTY)))

        batches = {peers.STOCK: await allowed(peers.STOCK, peers.stock)}
        for name, build in _SET_UPS.items():
            batches[name] = await allowed(name, build)
        for name, log_level in _REFUSALS.items():
            await verify(name, used_up := _plain(3))
            batches[name] = functools.partial(_refused, used_up, log_level)
        for name, build in peers.OTHERS.items():
            batches[name] = await allowed(name, build)
        return [Table("A decorated call: CPU", await interleave(batches, rounds=101))]


async def _refused(contender: Contender, log_level: int, calls: int) -> float:
    logger = logging.getLogger("mcpguard")
    logger.setLevel(log_level)
    call, refusal, refused = contender.call, contender.refusal, 0
    started = time.process_time()
    for _ in range(calls):
        try:
            await call("who")
        except refusal:
            refused += 1
    seconds = time.process_time() - started
    logger.setLevel(logging.NOTSET)
    check(refused == calls, "a call over the limit was allowed")
    return seconds
