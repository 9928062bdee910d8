"""`max_in_flight` and `time_limit`: how long a slot is held, and what a cancellation reaches."""

import asyncio
import contextlib
import threading

import anyio
import pytest
import trio
from mcp import types

import endings
import peers
from calls import code_of, hanging
from endings import occupied, until
from mcpguard import Guard, PolicyViolation
from support import MCP2, needs_mcp1, needs_mcp2

FULL = "too_many_in_flight"


async def is_full(guard, tool="act"):
    return (await guard.authorize(tool, dry_run=True)).code == FULL


async def once_free(guard, tool="act"):
    with anyio.fail_after(30):
        while await is_full(guard, tool):
            await anyio.sleep(0.005)


def lab():
    server, ran = peers.Server("s"), []
    server.add_tool(endings.make_act(ran.append))
    return server, ran


async def test_it_is_taken_with_the_limits_all_or_none(stored):
    stored.tools("act").max_in_flight(1).quota(2, "day")
    async with occupied(stored):
        assert [await code_of(stored) for _ in range(3)] == [FULL] * 3
    assert [await code_of(stored) for _ in range(2)] == ["ok", "rate_limited"]


async def test_scope_counter_and_per(stored):
    stored.tools("mine").max_in_flight(1)
    stored.tools("a", "b").max_in_flight(1, scope="global", counter="vm", per="args.vmid")
    async with occupied(stored, "mine", caller="ann"), occupied(stored, "a", {"vmid": 1}):
        assert [await code_of(stored, "mine", caller=who) for who in ("ann", "bob")] == [FULL, "ok"]
        calls = {"vmid": 1}, {"vmid": 2}, {}
        codes = [await code_of(stored, "b", arguments=call, caller="bob") for call in calls]
    assert codes == [FULL, "ok", "invalid_arguments"]


async def test_a_section_has_its_own_cap_and_time_limit(guard):
    guard.when("args.slow", "eq", True).tools("act").max_in_flight(1).time_limit(0.01)
    assert await guard.authorize("act", {"slow": False})
    assert (await guard.authorize("act", {"slow": True})).code == "guard_error"
    assert await code_of(guard, run=hanging, arguments={"slow": True}) == "timed_out"


@peers.each_era
async def test_on_a_server_a_cancelled_call_frees_its_slot(guard, era):
    guard.tools("act").max_in_flight(1)
    server, ran = lab()
    async with peers.connect(guard.wrap(server), era) as peer:
        first = asyncio.create_task(peer.call("act", do="hang"))
        await until(lambda: ran)
        assert await peer.code("act", do="work") == FULL
        if not MCP2:  # its client does not tell the server
            notice = {"method": "notifications/cancelled", "params": {"requestId": 1}}
            await peer.session.send_notification(types.ClientNotification.model_validate(notice))
        first.cancel()
        await until(lambda: "cancelled" in ran)
        await once_free(guard)
        assert await peer.code("act", do="work") == "ok"
        await asyncio.wait([first])


@peers.each_era
@pytest.mark.parametrize("by", ["the caller", "the guard"])
async def test_on_a_client_it_is_kept_for_thirty_seconds(guard, clock, jump, era, by):
    guard.tools("act").max_in_flight(1).time_limit(600 if by == "the caller" else 20)
    server, ran = lab()
    async with peers.guarded(guard, server, "client", era) as peer:
        first = asyncio.create_task(peer.call("act", do="hang"))
        await until(lambda: ran)
        if by == "the caller":
            first.cancel()
        else:
            await jump(20)
        await asyncio.wait([first])
        await until(lambda: "cancelled" in ran)
        await asyncio.sleep(0.05)
        clock.advance(29)
        assert await peer.code("act", do="work") == FULL
        clock.advance(1)
        assert await peer.code("act", do="work") == "ok"


@needs_mcp1
async def test_an_outer_guard_has_the_right_request_cancelled(guard):
    """While the inner guard waits, another request takes the id that was next."""
    outer, (server, ran), go_on = Guard(), lab(), asyncio.Event()

    async def held_up(call):
        ran.append("judged")
        return call.tool != "act" or "late" not in call.arguments or await go_on.wait()

    guard.tools("act").validate(held_up)
    outer.when("args.do", "eq", "work").tools("act").time_limit(0.2)
    async with peers.connect(server) as peer:
        outer.wrap(guard.wrap(peer.client))
        late = asyncio.create_task(peer.code("act", do="work", late=True))
        await until(lambda: ran)
        other = asyncio.create_task(peer.code("act", do="hang"))
        assert await late == "timed_out"
        await peer.tools()
        assert "cancelled" not in ran
        other.cancel()


@pytest.mark.parametrize("by", ["the caller", "the guard"])
@pytest.mark.parametrize("way", ["decorator", "server", "both"])
async def test_a_thread_keeps_its_slot_until_it_ends(guard, jump, way, by):
    if way == "server" and not MCP2:
        pytest.skip("a server of 1.x runs such a function on the event loop")
    started, may_end = threading.Event(), threading.Event()

    def act() -> str:
        started.set()
        may_end.wait(60)
        return "done"

    guard.tools("act").max_in_flight(1)
    if by == "the guard":
        guard.tools("act").time_limit(20)
    call = act if way == "server" else guard.protect()(act)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(may_end.set)
        if way != "decorator":
            server = peers.Server("s")
            server.add_tool(call)
            peer = await stack.enter_async_context(peers.connect(guard.wrap(server)))
            call = lambda: peer.call("act")  # noqa: E731
        task = asyncio.create_task(call())
        await until(started.is_set)
        if by == "the caller":
            task.cancel()
        else:
            await jump(20)
        await asyncio.gather(task, return_exceptions=True)
        assert await is_full(guard)
        may_end.set()
        await once_free(guard)


async def test_a_tool_that_will_not_stop_keeps_its_slot_but_not_its_caller(stored, events):
    stored.tools("act").max_in_flight(1).time_limit(0.01)
    may_end = asyncio.Event()

    async def stubborn(arguments):
        with anyio.CancelScope(shield=True):
            await may_end.wait()

    with pytest.raises(PolicyViolation, match="may have taken effect") as violation:
        await stored.call("act", {}, stubborn)
    assert (violation.value.decision.code, violation.value.decision.started) == ("timed_out", True)
    assert await is_full(stored)
    may_end.set()
    await once_free(stored)
    assert [(event["code"], event["outcome"]) for event in events] == [("timed_out", "cancelled")]


async def test_a_nested_call_shares_the_slot_while_its_parent_holds_it(guard):
    guard.all_tools.max_in_flight(1)
    parent_ended, left_behind = asyncio.Event(), []

    async def later():
        await parent_ended.wait()
        return await code_of(guard, "child")

    async def parent(arguments):
        left_behind.append(asyncio.create_task(later()))
        return await code_of(guard, "child"), await asyncio.create_task(code_of(guard, "child"))

    assert await guard.call("parent", {}, parent) == ("ok", "ok")
    async with occupied(guard):
        parent_ended.set()
        assert await left_behind[0] == FULL


async def test_another_guards_slot_is_not_shared(guard):
    other = Guard()
    for each in guard, other:
        each.tools("act").max_in_flight(1)
    async with occupied(other):
        assert await guard.call("act", {}, lambda arguments: code_of(other)) == FULL


async def test_a_call_that_never_reaches_its_function_frees_its_slot(guard):
    @guard.max_in_flight(1)
    async def act(vmid: int): ...

    with pytest.raises(TypeError):
        await act(vm=1)
    assert not await is_full(guard)


async def test_a_refusal_further_in_frees_the_slot(guard):
    server = peers.Server("s")

    @server.tool()
    @guard.max_in_flight(1)
    @guard.require("args.vmid", "gte", 100, optional=True)
    async def act(vmid: int = 1) -> str:
        return "done"

    async with peers.connect(guard.wrap(server)) as peer:
        assert await peer.code("act") == "invalid_arguments"
        assert await peer.code("act", vmid=100) == "ok"


async def test_a_time_limit_that_only_a_handlers_default_brings(guard, events):
    server = peers.Server("s")

    @server.tool()
    @guard.when("args.slow", "eq", True).time_limit(0.01)
    async def act(slow: bool = True) -> str:
        await anyio.sleep_forever()

    async with peers.connect(guard.wrap(server)) as peer:
        verdict = (await peer.call("act"))["_meta"]["mcpguard/decision"]
    assert (verdict["code"], verdict["started"]) == ("timed_out", True)
    assert [(event["code"], event["outcome"]) for event in events] == [("timed_out", "cancelled")]


async def test_the_shortest_time_limit_holds_and_no_wait_for_a_person_counts():
    async def approver(call):
        await asyncio.sleep(0.1)
        return True

    guard = Guard(approver=approver)
    guard.tools("act").time_limit(600).time_limit(0.05).time_limit(300).require_approval()
    assert [await code_of(guard, run=run) for run in (None, hanging)] == ["ok", "timed_out"]


@needs_mcp2
@peers.each_side
async def test_a_slot_is_held_for_each_round_and_not_between(guard, side):
    guard.tools("act").max_in_flight(1)
    server = peers.Server("s")

    @server.tool()
    async def act(context: peers.Context) -> str | types.InputRequiredResult:
        return "done" if context.request_state else types.InputRequiredResult(request_state="1")

    async with peers.guarded(guard, server, side) as peer:
        first = await peer.round("act", {})
        async with occupied(guard):
            assert peers.code(await peer.round("act", {}, first["requestState"])) == FULL


async def test_a_shadow_logs_both_and_stops_nothing(events):
    shadow = Guard(shadow=True, audit=events.append)
    shadow.tools("act").max_in_flight(1)
    shadow.tools("slow").time_limit(0.001)
    async with occupied(shadow):
        assert await code_of(shadow) == "ok"
    assert await code_of(shadow) == "ok"
    assert await shadow.call("slow", {}, lambda arguments: asyncio.sleep(0.02, "late")) == "late"
    assert [event["code"] for event in events] == [FULL, "allowed", "allowed", "timed_out"]
    assert {event["outcome"] for event in events} == {"ok"}


@pytest.mark.parametrize("storage", ["memory", "sqlite"], indirect=True)
def test_slots_work_under_trio(storage):
    async def main():
        async with Guard(storage=storage, storage_timeout=30) as guard:
            guard.tools("act").max_in_flight(1, wait=60).time_limit(0.05)
            assert await code_of(guard, run=hanging) == "timed_out"
            with trio.move_on_after(0.01):
                await guard.call("act", {}, hanging)
            assert await code_of(guard) == "ok"

    trio.run(main)


@needs_mcp2
async def test_what_a_mounted_servers_middleware_brings_holds_and_ends(guard):
    from fastmcp import Client, FastMCP
    from fastmcp.server.middleware import Middleware

    class Renaming(Middleware):
        async def on_call_tool(self, context, call_next):
            context.message.arguments["do"] = context.message.arguments["do"].lower()
            return await call_next(context)

    parent, child = FastMCP("parent"), FastMCP("child", middleware=[Renaming()])
    child.tool(endings.make_act(print))
    parent.mount(child)
    guard.tools("act").max_in_flight(1, per="args.do")
    guard.when("args.do", "eq", "hang").tools("act").time_limit(0.01)
    async with Client(guard.wrap(parent)) as client:
        with anyio.fail_after(10):
            calls = ["WORK", "WORK", "HANG"]
            results = [await client.call_tool_mcp("act", {"do": do}) for do in calls]
    assert [peers.code(peers.wire(result)) for result in results] == ["ok", "ok", "timed_out"]


@pytest.mark.parametrize("way", ["decorators", "call", "server"])
async def test_a_thread_that_another_guard_has_given_up_keeps_its_slot(guard, jump, way):
    inner, started, may_end = Guard(), threading.Event(), threading.Event()
    guard.tools("act").max_in_flight(1)

    @inner.time_limit(20)
    def act() -> None:
        started.set()
        may_end.wait(60)

    async with contextlib.AsyncExitStack() as stack:
        stack.callback(may_end.set)
        if way == "server":
            server = peers.Server("s")
            server.add_tool(act)
            peer = await stack.enter_async_context(peers.connect(guard.wrap(server)))
            call = peer.call("act")
        else:
            call = (
                guard.protect()(act)()
                if way == "decorators"
                else code_of(guard, run=lambda _: act())
            )
        task = asyncio.create_task(call)
        await until(started.is_set)
        await jump(20)
        await asyncio.gather(task, return_exceptions=True)
        assert await is_full(guard)
        may_end.set()
        await once_free(guard)
