"""`refund`: what counts as a failure, and what comes back."""

import asyncio
import contextlib

import anyio
import pytest
from mcp import types

import peers
from calls import (
    Broken,
    code_of,
    failing,
    giving,
    hanging,
    protocol_error,
    raising,
    text_result,
)
from endings import ToolError, make_act
from mcpguard import Decision, Guard, PolicyViolation
from support import needs_mcp2

REFUSAL = text_result("no", isError=True, _meta={"mcpguard/decision": {"code": "timed_out"}})


class ReadTimeout(Exception):
    """As HTTP clients have it: no TimeoutError."""


def caused_by(cause):
    error = Broken()
    error.__cause__ = cause
    return error


async def is_spent(guard, tool="act"):
    return not await guard.authorize(tool, dry_run=True)


async def test_two_failures_cost_nothing(stored):
    stored.tools("act").quota(2, "day", refund=True).rate_limit("2/day", refund=True)
    codes = [await code_of(stored, run=run) for run in (failing, failing, None, None, None)]
    assert codes == ["failed", "failed", "ok", "ok", "rate_limited"]


@pytest.mark.parametrize(
    ("run", "comes_back"),
    [
        (failing, True),
        (giving(text_result("no", isError=True)), True),
        (giving(types.CallToolResult.model_validate(text_result("no", isError=True))), True),
        (giving({"isError": True, "rows": 3}), False),
        (giving(REFUSAL), False),
        (giving(types.CallToolResult.model_validate(REFUSAL)), False),
        (raising(TimeoutError()), False),
        (raising(ReadTimeout()), False),
        (raising(caused_by(TimeoutError())), False),
        (raising(ExceptionGroup("", [Broken(), TimeoutError()])), False),
        (raising(protocol_error()), False),
        (raising(PolicyViolation(Decision(allowed=False))), False),
        (raising(asyncio.CancelledError()), False),
    ],
)
async def test_only_the_tools_own_failure_is_refunded(guard, run, comes_back):
    guard.tools("act").quota(1, "day", refund=True)
    await asyncio.gather(guard.call("act", {}, run), return_exceptions=True)
    assert await is_spent(guard) is not comes_back


async def test_what_the_guard_ends_or_withholds_stays_charged(guard):
    guard.tools("slow", "large").quota(1, "day", refund=True).time_limit(0.05).max_result(1)
    assert await code_of(guard, "slow", hanging) == "timed_out"
    assert await code_of(guard, "large") == "result_too_large"
    assert await is_spent(guard, "slow")
    assert await is_spent(guard, "large")


@peers.each_side
@pytest.mark.parametrize("error", [protocol_error, TimeoutError])
async def test_a_failure_on_the_wire_is_refunded_unless_a_client_sees_an_error_result(
    guard, side, error
):
    """A client sees only the error result that the server has made of a time-out."""
    guard.tools("act").quota(1, "day", refund=True)
    server = peers.Server("s")

    @server.tool()
    async def act() -> str:
        raise error()

    async with peers.guarded(guard, server, side) as peer:
        (outcome,) = await asyncio.gather(peer.call("act"), return_exceptions=True)
    is_error_result = isinstance(outcome, dict)
    assert await is_spent(guard) is not (side == "client" and is_error_result)


@needs_mcp2
async def test_a_proxy_refunds_its_servers_failure_and_not_its_own(guard):
    from fastmcp import Client
    from fastmcp.server import create_proxy

    guard.tools("act").quota(1, "day", refund=True)
    server = peers.Server("s")
    server.add_tool(make_act(print))
    async with contextlib.AsyncExitStack() as upstream:
        url = await upstream.enter_async_context(peers.serve(server))
        proxy = guard.wrap(create_proxy(url))
        async with Client(proxy) as client:
            assert (await client.call_tool_mcp("act", {"do": "fail"})).is_error
        assert not await is_spent(guard)
    async with Client(proxy) as client:
        await asyncio.gather(client.call_tool_mcp("act", {"do": "work"}), return_exceptions=True)
    assert await is_spent(guard)


@pytest.mark.parametrize("limit", ["quota", "rate_limit"])
async def test_a_late_failure_leaves_the_next_charge(guard, clock, limit):
    terms = (1, "minute") if limit == "quota" else ("1/minute",)
    getattr(guard.tools("act"), limit)(*terms, refund=True)

    async def slow(arguments):
        clock.advance(61)
        assert await code_of(guard) == "ok"
        raise Broken

    assert await code_of(guard, run=slow) == "failed"
    assert await is_spent(guard)


async def test_every_rule_on_a_count_must_say_so(guard):
    guard.tools("twice").quota(1, "day", refund=True).quota(1, "day")
    guard.tools("named").quota(1, "day", counter="c", refund=True)
    guard.tools("other").quota(1, "day", counter="c")
    guard.tools("apart").quota(1, "day", refund=True).quota(2, "day")
    for tool in "twice", "named", "apart":
        await code_of(guard, tool, failing)
    assert [await is_spent(guard, tool) for tool in ("twice", "named")] == [True, True]
    assert [await code_of(guard, "apart") for _ in range(2)] == ["ok", "rate_limited"]


async def test_a_count_is_the_same_with_and_without_them(tmp_path):
    def write(more):
        entry = f"{{limits: [{{max: 1, window: day{more}}}]}}"
        path.write_text(f'version: "1"\ndefault: deny\ntools: {{act: {entry}}}')

    path = tmp_path / "policy.yaml"
    write("")
    guard = Guard.from_file(path)
    assert await code_of(guard) == "ok"
    write(", refund: true, wait: 1")
    guard.reload()
    assert await code_of(guard) == "rate_limited"


async def test_authorize_never_refunds(guard):
    guard.tools("act").quota(1, "day", refund=True)
    assert await guard.authorize("act")
    assert await is_spent(guard)


async def test_what_a_check_further_in_has_paid_comes_back_too(guard):
    server = peers.Server("s")

    @server.tool()
    @guard.quota(5, "day", cost="args.gb", default_cost=1, refund=True)
    async def grow(fail: bool, gb: int = 5) -> str:
        if fail:
            raise ToolError("no")
        return "grown"

    async with peers.connect(guard.wrap(server)) as peer:
        codes = [await peer.code("grow", fail=fail) for fail in (True, True, False, False)]
    assert codes == ["error", "error", "ok", "rate_limited"]


@needs_mcp2
@peers.each_side
async def test_a_failure_in_a_later_round_refunds_the_first(guard, side):
    guard.tools("act").quota(1, "day", refund=True).max_in_flight(1)
    server = peers.Server("s")

    @server.tool()
    async def act(context: peers.Context) -> str | types.InputRequiredResult:
        if context.request_state == "2":
            raise ToolError("no")
        return types.InputRequiredResult(request_state="2" if context.request_state else "1")

    async with peers.guarded(guard, server, side) as peer:
        result = await peer.round("act", {})
        for _ in range(2):
            assert (await guard.authorize("act", dry_run=True)).code == "rate_limited"
            result = await peer.round("act", {}, result["requestState"])
    assert peers.code(result) == "error"
    assert not await is_spent(guard)


async def test_a_cancellation_during_the_refund_does_not_lose_it(stored):
    stored.tools("act").quota(1, "day", refund=True)

    async def run(arguments):
        for _ in range(2):
            asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        raise Broken

    await asyncio.gather(stored.call("act", {}, run), return_exceptions=True)
    with anyio.fail_after(30):
        while await is_spent(stored):
            await anyio.sleep(0.01)


async def test_a_local_count_gets_its_own_charge_back(tmp_path):
    (path := tmp_path / "counts.db").write_text("This is no database, so the storage is down.")
    async with Guard(storage=f"sqlite:///{path}", on_storage_error="local") as guard:
        guard.tools("act").quota(1, "day", refund=True).max_in_flight(1)
        codes = [await code_of(guard, run=run) for run in (failing, None, None)]
    assert codes == ["failed", "ok", "rate_limited"]


async def test_shadow_mode_refunds_a_call_that_would_have_been_asked_about():
    events = []
    guard = Guard(shadow=True, audit=events.append)
    guard.tools("act").quota(1, "day", refund=True).require_approval()

    for run in failing, giving("done"), giving("done"):
        await code_of(guard, run=run)
    assert [event["code"] for event in events] == ["approval_required"] * 2 + ["rate_limited"]
