"""One table of cases for the rules that see how a call ends. Every way in runs it.

A way gives `call(do)`, which calls the tool `act` and returns all that its caller is shown.
"""

import asyncio
import contextlib
from typing import NamedTuple

import anyio
import pytest

from support import MCP2

if MCP2:
    from mcp.server.mcpserver.exceptions import ToolError
else:
    from mcp.server.fastmcp.exceptions import ToolError

SECRET = "FAKE-4711"
STARTED = "may have taken effect"


def make_act(log):
    """`log` is told of each start, and of each cancellation."""

    async def act(do: str) -> str:
        """Do as told."""
        log(do)
        if do == "fail":
            raise ToolError(f"it broke at {SECRET}")
        if do == "hang":
            try:
                await anyio.sleep_forever()
            finally:
                log("cancelled")
        return {"leak": f"the key is {SECRET}.", "flood": "word " * 40_000}.get(do, "all done")

    return act


class Step(NamedTuple):
    do: str
    code: str
    outcome: str
    shown: str
    hidden: str = "\0"


class Case(NamedTuple):
    rule: object
    steps: list
    needs_end: bool = True
    crowded: bool = False
    """Whether another call is running meanwhile."""


def no_keys(call, result):
    assert call.tool == "act"
    return "key" not in result.text


DONE = Step("work", "allowed", "ok", "all done")
FAILED = Step("fail", "allowed", "failed", "it broke")
USED_UP = Step("work", "rate_limited", "refused", "used up", STARTED)

CASES = {
    "refund": Case(
        lambda verbs: verbs.quota(2, "day", refund=True),
        [FAILED, FAILED, DONE, DONE, USED_UP],
        needs_end=False,
    ),
    "wait": Case(
        lambda verbs: verbs.rate_limit("2/second", 1, wait=20), [DONE, DONE], needs_end=False
    ),
    "slots come back": Case(lambda verbs: verbs.max_in_flight(1), [DONE, FAILED, DONE]),
    "no slot is free": Case(
        lambda verbs: verbs.max_in_flight(1),
        [Step("work", "too_many_in_flight", "refused", "At most 1", STARTED)],
        crowded=True,
    ),
    "time_limit": Case(
        lambda verbs: verbs.time_limit(1), [Step("hang", "timed_out", "cancelled", STARTED)]
    ),
    "in time": Case(lambda verbs: verbs.time_limit(600), [DONE, FAILED]),
    "redact": Case(
        lambda verbs: verbs.redact([r"FAKE-\d+"]),
        [
            Step("leak", "allowed", "ok", "the key is [redacted].", SECRET),
            Step("fail", "allowed", "failed", "it broke at [redacted]", SECRET),
        ],
    ),
    "max_result": Case(
        lambda verbs: verbs.max_result(1000),
        [DONE, Step("flood", "result_too_large", "ok", "word " * 100, "word " * 300)],
    ),
    "check_result": Case(
        lambda verbs: verbs.check_result(no_keys),
        [DONE, FAILED, Step("leak", "result_withheld", "ok", STARTED, SECRET)],
    ),
}
each_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)


async def until(holds):
    with anyio.fail_after(30):
        while not holds():
            await anyio.sleep(0.005)


@contextlib.asynccontextmanager
async def occupied(guard, tool="act", arguments=None, **options):
    """Keeps one call running."""
    started, done = asyncio.Event(), asyncio.Event()

    async def run(arguments):
        started.set()
        await done.wait()

    task = asyncio.create_task(guard.call(tool, arguments, run, **options))
    try:
        await until(lambda: started.is_set() or task.done())
        yield
    finally:
        done.set()
        await task


async def check(case, call, ran, events, crowd):
    """`ran()` and `events()` give what the tool and the audit log have seen so far."""
    async with crowd() if case.crowded else contextlib.nullcontext():
        for step in case.steps:
            shown = await call(step.do)
            assert step.shown in shown
            assert step.hidden not in shown
        await until(lambda: len(events()) >= len(case.steps))
        failures = {"tool_error": "failed", "exception": "failed"}
        logged = [(e["code"], failures.get(e["outcome"], e["outcome"])) for e in events()]
        assert logged == [(step.code, step.outcome) for step in case.steps]
        started = [step.do for step in case.steps if step.outcome != "refused"]
        if started == ["hang"]:
            await until(lambda: "cancelled" in ran())
        else:
            assert [do for do in ran() if do != "hang"] == started
