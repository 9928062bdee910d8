"""A wrapped server asks a person through the client. Over loopback HTTP throughout."""

import contextlib
import gc
import tracemalloc

import anyio
import pytest
from mcp import types

import peers
from mcpguard import Guard
from peers import code, connect_http, each_era, lab, person, serve
from support import needs_mcp2

YES = {"action": "accept", "content": {"approve": True}}
ARGUMENTS = {"vmid": 1}


@contextlib.asynccontextmanager
async def asking(guard, stateless=False, timeout=300):
    server, ran = lab(peers.server_with_auth())
    guard.tools("destroy", "suspend").require_approval(timeout=timeout)
    async with guard, serve(guard.wrap(server), stateless) as url:
        yield url, ran


def agent(url, token="app:ann", era=peers.ERAS[0], **options):
    return connect_http(url, era, token, **{"elicitation_callback": person()} | options)


async def question(peer, tool="destroy"):
    """The state of a round that asks, and a yes to it."""
    result = await peer.round(tool, ARGUMENTS)
    (key,) = result["inputRequests"]
    return result["requestState"], {key: types.ElicitResult.model_validate(YES)}


@each_era
async def test_a_yes_runs_the_call_once_with_one_charge_and_one_event(era):
    events, asked = [], []
    guard = Guard(audit=events.append)
    guard.tools("suspend").require_confirm().quota(2, "day")
    callback = person(asked=asked)
    async with (
        asking(guard) as (url, ran),
        agent(url, "app", era, elicitation_callback=callback) as peer,
    ):
        assert await peer.code("suspend", vmid=7) == "confirmation_required"
        codes = [await peer.code("suspend", vmid=7, confirm=True) for _ in range(3)]
    assert (codes, len(ran)) == (["ok", "ok", "rate_limited"], 2)
    assert asked == 2 * [
        "Approve this tool call?\nTool: suspend\nCaller: client:app\n"
        'Arguments: {"vmid": 7, "confirm": true}'
    ]
    assert [event["outcome"] for event in events] == ["refused", "ok", "ok", "refused"]


@each_era
@pytest.mark.parametrize(
    "answer",
    [
        {"action": "decline"},
        {"action": "cancel", "content": {"approve": True}},
        {"action": "accept"},
        {"action": "accept", "content": {"approve": False}},
        {"action": "accept", "content": {"approve": "true"}},
    ],
)
async def test_anything_but_a_yes_refuses(era, answer):
    events = []
    async with (
        asking(Guard(audit=events.append)) as (url, ran),
        agent(url, era=era, elicitation_callback=person(answer)) as peer,
    ):
        assert await peer.code("destroy", vmid=1) == "approval_denied"
    assert ran == []
    assert ["require_approval" in event["rule"] for event in events] == [True]


@each_era
async def test_a_client_that_cannot_be_asked_is_refused(era):
    async with asking(Guard()) as (url, ran), connect_http(url, era, "app") as peer:
        assert (await peer.code("destroy", vmid=1), ran) == ("approval_unavailable", [])


async def test_stateless_http_cannot_ask_in_the_older_protocol():
    async with asking(Guard(), stateless=True) as (url, ran), agent(url, era="legacy") as peer:
        assert (await peer.code("destroy", vmid=1), ran) == ("approval_unavailable", [])


async def test_an_answer_that_never_comes_times_out():
    refused = anyio.Event()

    async def late(context, params):
        await refused.wait()
        return types.ElicitResult.model_validate(YES)

    async with (
        asking(Guard(audit=lambda event: refused.set()), timeout=0.01) as (url, ran),
        agent(url, era="legacy", elicitation_callback=late) as peer,
    ):
        assert (await peer.code("destroy", vmid=1), ran) == ("approval_timeout", [])


@needs_mcp2
async def test_a_yes_cannot_be_replayed():
    async with asking(Guard()) as (url, ran), agent(url) as peer:
        state, yes = await question(peer)
        codes = [code(await peer.round("destroy", ARGUMENTS, state, yes)) for _ in range(2)]
    assert (codes, len(ran)) == (["ok", "approval_denied"], 1)


@needs_mcp2
async def test_a_no_cannot_be_turned_into_a_yes():
    async with asking(Guard()) as (url, ran), agent(url) as peer:
        state, yes = await question(peer)
        codes = [code(await peer.round("destroy", ARGUMENTS, state, said)) for said in (None, yes)]
    assert (codes, ran) == (["approval_denied"] * 2, [])


@needs_mcp2
async def test_a_yes_is_for_one_caller_one_tool_and_those_arguments():
    async with asking(Guard()) as (url, ran), agent(url) as ann, agent(url, "app:bob") as bob:
        state, yes = await question(ann)
        results = [
            await bob.round("destroy", ARGUMENTS, state, yes),
            await ann.round("suspend", ARGUMENTS, state, yes),
            await ann.round("destroy", {"vmid": 2}, state, yes),
            await ann.round("destroy", {"vmid": True}, state, yes),
            await ann.round("destroy", ARGUMENTS, state[:-4] + "0000", yes),
        ]
        assert ({code(result) for result in results}, ran) == ({"approval_denied"}, [])
        assert code(await ann.round("destroy", ARGUMENTS, state, yes)) == "ok"


@needs_mcp2
async def test_a_forged_kind_of_ticket_or_an_unasked_answer_runs_nothing():
    from mcp import MCPError

    async with asking(Guard()) as (url, ran), agent(url) as peer:
        state, yes = await question(peer)
        unasked = await peer.round("destroy", ARGUMENTS, None, yes)
        assert unasked["resultType"] == "input_required"
        for forged in state.replace("ask", "approved"), state + ".state", "yes":
            with pytest.raises(MCPError):
                await peer.round("destroy", ARGUMENTS, forged, yes)
    assert ran == []


@needs_mcp2
async def test_a_late_yes_runs_nothing(clock):
    async with asking(Guard(clock=clock)) as (url, ran), agent(url) as peer:
        state, yes = await question(peer)
        clock.advance(300)
        assert code(await peer.round("destroy", ARGUMENTS, state, yes)) == "approval_timeout"
    assert ran == []


@needs_mcp2
async def test_an_approved_call_is_judged_again():
    guard = Guard()
    async with asking(guard) as (url, ran), agent(url) as peer:
        state, yes = await question(peer)
        guard.tools("destroy").deny()
        assert (code(await peer.round("destroy", ARGUMENTS, state, yes)), ran) == ("denied", [])


@needs_mcp2
async def test_a_question_that_is_never_answered_is_logged_in_the_end(clock):
    events = []
    async with asking(Guard(audit=events.append, clock=clock)) as (url, _), agent(url) as peer:
        await question(peer)
        clock.advance(301)
        await question(peer, "suspend")
        assert [(e["tool"], e["outcome"]) for e in events] == [("destroy", "cancelled")]
    assert [e["tool"] for e in events] == ["destroy", "suspend"]


@needs_mcp2
async def test_a_yes_is_good_once_on_any_worker(redis_url):
    events = []
    async with (
        asking(Guard(storage=redis_url, audit=events.append)) as (first, ran_first),
        asking(Guard(storage=redis_url, audit=events.append)) as (second, ran_second),
        agent(first) as one,
        agent(second) as two,
    ):
        state, yes = await question(one)
        codes = [
            code(await peer.round("destroy", ARGUMENTS, state, yes)) for peer in (two, one, two)
        ]
        state, yes = await question(one)
        assert code(await two.round("destroy", ARGUMENTS, state, yes)) == "ok"
    assert (codes, ran_first, len(ran_second)) == (["ok", *["approval_denied"] * 2], [], 2)
    assert [event["outcome"] for event in events] == ["ok", "refused", "refused", "ok"]


@needs_mcp2
async def test_so_it_is_behind_a_second_guard(redis_url):
    (first, _), (second, ran) = lab(), lab()
    async with Guard(storage=redis_url) as inner, Guard(storage=redis_url, name="outer") as outer:
        inner.tools("destroy").require_approval()
        for server in first, second:
            outer.wrap(inner.wrap(server))
        async with (
            peers.connect(first, elicitation_callback=person()) as one,
            peers.connect(second, elicitation_callback=person()) as two,
        ):
            state, yes = await question(one)
            assert code(await two.round("destroy", ARGUMENTS, state, yes)) == "ok"
            with pytest.raises(Exception, match="Invalid or expired"):  # a tool would get the rest
                await two.round("destroy", ARGUMENTS, f"mcpguard.1.paid.1.{'0' * 32}.{state}", yes)
    assert len(ran) == 1


@needs_mcp2
@pytest.mark.parametrize("mode", ["deny", "allow", "local"])
async def test_without_its_storage_a_server_neither_asks_nor_takes_an_answer(tmp_path, mode):
    guard = Guard(storage=f"redis+unix://{tmp_path}/none", on_storage_error=mode)
    async with asking(guard) as (url, ran), agent(url) as peer:
        assert await peer.code("destroy", vmid=1) == "approval_unavailable"
        result = await peer.round("destroy", ARGUMENTS, "mcpguard.1.ask.1." + "0" * 32)
    assert (code(result), ran) == ("approval_unavailable", [])


@each_era
async def test_two_guards_each_ask(era):
    asked, outer, (server, ran) = [], Guard(), lab()
    for guard in Guard(), outer:
        guard.tools("destroy").require_approval().quota(1, "day")
        guard.wrap(server)
    async with (
        serve(server) as url,
        agent(url, None, era, elicitation_callback=person(asked=asked)) as peer,
    ):
        assert await peer.code("destroy", vmid=1) == "ok"
    assert (len(asked), len(ran)) == (2, 1)


@each_era
async def test_a_nested_call_is_asked_about_where_the_protocol_allows(era):
    guard, (server, ran) = Guard(), lab()
    guard.tools("destroy").require_approval()

    @server.tool()
    async def cleanup() -> None:
        await server.call_tool("destroy", ARGUMENTS)

    async with serve(guard.wrap(server)) as url, agent(url, None, era) as peer:
        result = await peer.call("cleanup")
    assert (code(result), len(ran)) == (("ok", 1) if era == "legacy" else ("error", 0))


@each_era
@pytest.mark.parametrize(
    "answer", [{"action": "decline"}, {"action": "accept", "content": {"approve": False}}]
)
async def test_the_model_is_told_that_a_person_declined(era, answer):
    async with (
        asking(Guard()) as (url, _),
        agent(url, era=era, elicitation_callback=person(answer)) as peer,
    ):
        assert "was declined" in peers.text(await peer.call("destroy", vmid=1))


@needs_mcp2
async def test_a_question_that_lapses_is_logged_though_no_other_call_comes(clock):
    events, written = [], anyio.Event()
    guard = Guard(clock=clock, audit=lambda event: (events.append(event), written.set()))
    async with asking(guard) as (url, ran), agent(url) as peer:
        state, yes = await question(peer)
        clock.advance(301)
        with anyio.fail_after(10):
            await written.wait()
        assert [(event["code"], event["outcome"]) for event in events] == [(None, "cancelled")]
        assert code(await peer.round("destroy", ARGUMENTS, state, yes)) == "approval_timeout"
    assert ([event["outcome"] for event in events], ran) == (["cancelled", "refused"], [])


@needs_mcp2
async def test_questions_that_nobody_answers_keep_no_arguments():
    size, count = 200_000, 20
    guard, (server, _) = Guard(audit=lambda event: None, audit_args=["args.vmid"]), lab()
    guard.tools("destroy").require_approval()
    async with guard, peers.connect(guard.wrap(server), elicitation_callback=person()) as peer:
        await question(peer)
        tracemalloc.start()
        try:
            for n in range(count):
                await peer.round("destroy", {"vmid": n, "note": f"{n:<{size}}"})
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < size * count / 4
