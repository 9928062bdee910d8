"""A tool that takes several rounds of its own."""

import contextlib
import time

import anyio
import pytest
from mcp import types

import peers
from mcpguard import After, Guard
from peers import code, each_side, guarded, person
from support import needs_mcp2

pytestmark = [needs_mcp2, each_side]

FORM = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}


def interview(rounds, keeps_state=True):
    """A low-level server, since MCPServer's seal would stop most false continuations first."""
    seen = []

    async def call(context, params):
        seen.append(params.request_state)
        if len(seen) % rounds == 0:
            return types.CallToolResult(content=[])
        request = {"method": "elicitation/create", "params": FORM}
        state = f"own.{len(seen)}\n" if keeps_state else None
        return types.InputRequiredResult.model_validate(
            {"inputRequests": {"q": request}, "requestState": state}
        )

    return peers.LowLevelServer("s", on_call_tool=call, on_list_tools=listing), seen


async def listing(context, params):
    return types.ListToolsResult(tools=[types.Tool(name="ask", input_schema={"type": "object"})])


@pytest.mark.parametrize("keeps_state", [True, False])
async def test_it_is_charged_approved_and_logged_once(side, keeps_state):
    events, asked, (server, seen) = [], [], interview(3, keeps_state)
    guard = Guard(audit=events.append, approver=lambda call: asked.append(call) or True)
    guard.tools("ask").quota(1, "day").require_approval().require_confirm()
    async with guard, guarded(guard, server, side, elicitation_callback=person()) as peer:
        assert [await peer.code("ask", confirm=True) for _ in range(2)] == ["ok", "rate_limited"]
    assert seen == ([None, "own.1\n", "own.2\n"] if keeps_state else [None] * 3)
    assert (len(asked), [event["outcome"] for event in events]) == (1, ["ok", "refused"])


async def test_the_same_holds_behind_the_sdks_seal_and_a_question_of_the_guards(side):
    server, seen, asked = peers.Server("s"), [], []
    guard, approval = Guard(), Guard()

    @server.tool()
    async def ask(ctx: peers.Context) -> str | types.InputRequiredResult:
        seen.append((ctx.request_state, ctx.input_responses))
        return "done" if ctx.request_state else types.InputRequiredResult(request_state="own")

    guard.tools("ask").quota(1, "day")
    approval.tools("ask").require_approval()
    callback = person(asked=asked)
    async with guarded(guard, approval.wrap(server), side, elicitation_callback=callback) as peer:
        assert [await peer.code("ask") for _ in range(2)] == ["ok", "rate_limited"]
    assert (seen, len(asked)) == ([(None, None), ("own", None)], 1)


async def test_a_false_continuation_is_a_new_call(side, clock):
    guard, (server, seen) = Guard(clock=clock), interview(100)
    guard.tools("ask").quota(1, "day")
    async with guarded(guard, server, side, elicitation_callback=person()) as peer:
        state = (await peer.round("ask", {"n": 1}))["requestState"]
        false = [
            await peer.round("ask", {"n": 2}, state),
            await peer.round("ask", {"n": 1}, state + "x"),
            await peer.round("ask", {"n": 1}, state.replace("paid", "approved")),
            await peer.round("ask", {"n": 1}, "own.1\n"),
            await peer.round("ask", {"n": 1}, None, {"q": types.ElicitResult(action="accept")}),
        ]
        later = (await peer.round("ask", {"n": 1}, state))["requestState"]
        false.append(await peer.round("ask", {"n": 1}, state))
        clock.advance(600)
        false.append(await peer.round("ask", {"n": 1}, later))
    assert ({code(result) for result in false}, len(seen)) == ({"rate_limited"}, 2)


async def test_one_charge_buys_a_bounded_number_of_rounds(side):
    events, (server, seen) = [], interview(100)
    guard = Guard(audit=events.append)
    guard.tools("ask").quota(1, "day")
    options = {"elicitation_callback": person(), "input_required_max_rounds": 100}
    async with guarded(guard, server, side, **options) as peer:
        assert await peer.code("ask") == "rate_limited"
    assert (len(seen), [event["outcome"] for event in events]) == (17, ["ok", "refused"])


async def test_shadow_mode_leaves_the_state_alone_and_counts_once(side):
    events, (server, _) = [], interview(2)
    guard = Guard(shadow=True, audit=events.append)
    guard.tools("ask").quota(1, "day")
    async with guarded(guard, server, side, elicitation_callback=person()) as peer:
        for _ in range(2):
            assert (state := (await peer.round("ask", {}))["requestState"]).startswith("own")
            assert code(await peer.round("ask", {}, state)) == "ok"
    assert [event["code"] for event in events[:2]] == ["allowed", "rate_limited"]


async def test_it_is_charged_once_where_nothing_is_logged_or_asked(side):
    guard, (server, seen) = Guard(), interview(3)
    guard.tools("ask").quota(1, "day")
    async with guarded(guard, server, side, elicitation_callback=person()) as peer:
        await peer.tools()
        assert [await peer.code("ask", n=1) for _ in range(2)] == ["ok", "rate_limited"]
    assert len(seen) == 3


async def test_a_round_that_is_abandoned_is_logged_once_when_it_lapses(side, clock):
    events, written, (server, _) = [], anyio.Event(), interview(3)
    guard = Guard(clock=clock, audit=lambda event: (events.append(event), written.set()))
    async with guard, guarded(guard, server, side, elicitation_callback=person()) as peer:
        await peer.round("ask", {}, (await peer.round("ask", {}))["requestState"])
        assert events == []
        clock.advance(601)
        with anyio.fail_after(10):
            await written.wait()
    assert [(event["code"], event["outcome"]) for event in events] == [("allowed", "cancelled")]


@contextlib.asynccontextmanager
async def workers(side, storage, clock, monkeypatch, rules):
    """Two connections to a tool that asks once. In a shared storage each has a guard of its own,
    as two processes do. Also gives the calls that have acted."""
    acted = []

    async def call(context, params):
        if params.name == "ask" and params.request_state is None:
            return types.InputRequiredResult(request_state="own")
        acted.append(params.name)
        return types.CallToolResult(content=[])

    monkeypatch.setattr(time, "time", clock)
    monkeypatch.setattr(time, "time_ns", lambda: round(clock() * 1e9))
    async with contextlib.AsyncExitStack() as stack:
        guards = [
            Guard(storage=storage, clock=clock) for _ in range(1 if "memory" in storage else 2)
        ]
        for guard in guards:
            rules(await stack.enter_async_context(guard))
        servers = (
            peers.LowLevelServer("s", on_call_tool=call, on_list_tools=listing) for _ in "ab"
        )
        connecting = map(guarded, (guards[0], guards[-1]), servers, (side, side))
        yield *[await stack.enter_async_context(each) for each in connecting], acted


in_one_process_or_two = pytest.mark.parametrize("storage", ["memory", "sqlite"], indirect=True)


@in_one_process_or_two
@pytest.mark.parametrize("verb", ["quota", "rate_limit"])
@pytest.mark.parametrize(("late", "acting"), [(59, 4), (60, 0)])
async def test_calls_that_are_held_between_rounds_cannot_all_act_at_once(
    side, storage, clock, monkeypatch, verb, late, acting
):
    def rules(guard):
        getattr(guard.tools("ask"), verb)(*(1, "minute") if verb == "quota" else ["1/minute"])

    async with workers(side, storage, clock, monkeypatch, rules) as (first, second, acted):
        states = []
        for _ in range(5):
            clock.advance(60)
            states.append((await first.round("ask", {}))["requestState"])
        clock.advance(late)
        said = [code(await second.round("ask", {}, state)) for state in states]
    assert said == ["ok" if number == acting else "rate_limited" for number in range(5)]
    assert acted == ["ask"]


@in_one_process_or_two
@pytest.mark.parametrize(("late", "verdict"), [(59, "ok"), (60, "prerequisite_missing")])
async def test_a_prerequisite_must_still_hold_in_the_last_round(
    side, storage, clock, monkeypatch, late, verdict
):
    def rules(guard):
        guard.tools("ask").require(After("backup", "minute"))

    async with workers(side, storage, clock, monkeypatch, rules) as (first, second, _):
        await first.round("backup", {})
        state = (await first.round("ask", {}))["requestState"]
        clock.advance(late)
        assert code(await second.round("ask", {}, state)) == verdict


@in_one_process_or_two
@pytest.mark.parametrize(("late", "acting"), [(59, 2), (60, 0)])
async def test_once_a_minute_by_history_holds_for_late_rounds_too(
    side, storage, clock, monkeypatch, late, acting
):
    def rules(guard):
        guard.tools("ask").deny_if(After("ask", "minute"))

    async with workers(side, storage, clock, monkeypatch, rules) as (first, second, _):
        states = []
        for _ in range(3):
            clock.advance(60)
            states.append((await first.round("ask", {}))["requestState"])
        clock.advance(late)
        said = [code(await second.round("ask", {}, state)) for state in states]
    assert said == ["ok" if number == acting else "denied" for number in range(3)]
