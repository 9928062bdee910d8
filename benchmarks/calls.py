"""One caller's decorated call in each set-up, beside one hit of a stock `limits` limiter.

To add a row, write a function like `_with_per`, and name it in `_SET_UPS`.
"""

import contextlib
import functools
import json
import logging
import time
from collections.abc import Iterable

import limits

from mcpguard import Caller, Guard, PolicyViolation, TokenBucket

from . import other_limiters, ours, peers
from .results import Table
from .timing import PLENTY, Batch, Build, Contender, alone, check, interleave, verify

PLAIN = "An argument rule, a confirm flag and a bucket"
LIMITER = "`TokenBucket.hit` alone"
WITH_PER = "with `per`"
WITH_VALIDATE = "with `validate()`"
AUDITED = "with both, an audit file and `audit_args`"
IN_A_SECTION = "A role's section with `value_from` and a bucket"
QUIET_REFUSAL = "A refusal, without its log line"


def _limiter_alone(amount: int) -> Contender:
    limiter = TokenBucket(limits.storage.storage_from_string("async+memory://"))
    return Contender(functools.partial(limiter.hit, limits.RateLimitItemPerDay(amount)))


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


def _within(amount: int) -> Contender:
    guard, file = Guard(), ours.new_file("notes.txt")
    file.touch()

    @guard.require("args.path", "within", str(file.parent))
    @guard.rate_limit(f"{amount}/day")
    async def read(path: str) -> bool:
        return True

    path = str(file)
    return Contender(lambda _: read(path=path), refusal=PolicyViolation, close=guard.aclose)


def _sync_handler(amount: int) -> Contender:
    guard = Guard()

    @guard.rate_limit(f"{amount}/day")
    @guard.require_confirm()
    @guard.require("args.vmid", "gte", 100)
    def snapshot(vmid: int, confirm: bool = False) -> bool:
        return True

    return Contender(
        lambda _: snapshot(vmid=200, confirm=True), refusal=PolicyViolation, close=guard.aclose
    )


_SET_UPS: dict[str, Build] = {
    LIMITER: _limiter_alone,
    PLAIN: _plain,
    "with a quota for the bucket": _with_quota,
    WITH_PER: _with_per,
    WITH_VALIDATE: _with_validate,
    AUDITED: _audited,
    "The plain call, with 100 sections on other tools": _beside_sections,
    IN_A_SECTION: _in_a_section,
    "`within` on a file that exists, and a bucket": _within,
    "The plain call, with `refund`": _with_refund,
    "with `max_in_flight`": _with_cap,
    "with `time_limit`": _with_time_limit,
    "with a sync handler, which runs in a thread": _sync_handler,
}
_REFUSALS = {
    QUIET_REFUSAL: logging.ERROR,
    "A refusal, with its log line": logging.WARNING,
}


async def call() -> list[Table]:
    """A decorated call in each set-up, beside a stock limits hit."""
    async with contextlib.AsyncExitStack() as stack:
        batches = await prepare(stack, [*_SET_UPS, *_REFUSALS, *other_limiters.OTHERS])
        table = Table("A decorated call: CPU", await interleave(batches, rounds=61))
    return [table, await large_argument()]


async def prepare(stack: contextlib.AsyncExitStack, names: Iterable[str]) -> dict[str, Batch]:
    """Check the verdicts of these rows, and return their batches, after that of a stock hit."""
    await ours.verify_rules()
    builds = {peers.STOCK: peers.stock} | _SET_UPS | other_limiters.OTHERS
    batches: dict[str, Batch] = {}
    for name in peers.STOCK, *names:
        build = _plain if name in _REFUSALS else builds[name]
        await verify(name, used_up := await stack.enter_async_context(build(3)))
        if name in _REFUSALS:
            batches[name] = functools.partial(_refused, used_up, _REFUSALS[name])
        else:
            batches[name] = alone(await stack.enter_async_context(build(PLENTY)))
    return batches


async def large_argument() -> Table:
    """A call with 1,000 small objects in an argument, beside the encoding that it goes through."""
    disks = [{"id": number, "pool": "scratch", "size": 32} for number in range(1_000)]
    arguments = {"vmid": 200, "disks": disks}

    def decorated(path: str, amount: int) -> Contender:
        guard = Guard()

        @guard.require(path, "gte", 1)
        @guard.rate_limit(f"{amount}/day")
        async def attach(vmid: int, disks: list[dict[str, object]]) -> bool:
            return True

        return Contender(lambda _: attach(**arguments), refusal=PolicyViolation)

    def authorized(path: str, amount: int) -> Contender:
        guard = Guard()
        guard.tools("attach").require(path, "gte", 1).rate_limit(f"{amount}/day")
        return Contender(lambda _: guard.authorize("attach", arguments))

    batches = {"`json.dumps` of it": alone(Contender(lambda _: json.dumps(arguments), sync=True))}
    for name, build, path in (
        ("`authorize`, with a rule on another argument", authorized, "args.vmid"),
        ("Decorated, with a rule on another argument", decorated, "args.vmid"),
        ("Decorated, with a rule on each object", decorated, "args.disks.*.size"),
    ):
        await verify(name, build(path, 3))
        batches[name] = alone(build(path, PLENTY))
    return Table("An argument of 1,000 small objects: CPU", await interleave(batches, rounds=21))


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
