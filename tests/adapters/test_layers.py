"""One call through several layers: other names, other guards, other tools and tasks."""

import asyncio
import functools
import json

import pytest

import peers
from mcpguard import Guard
from peers import Server, connect, each_era, lab, lowlevel_server, person, text
from support import needs_mcp2


async def test_a_function_that_is_allowed_does_not_open_a_tool_of_its_name():
    guard, (server, ran) = Guard(default="deny"), lab()

    @server.tool(name="drafts_destroy")
    @guard.allow()
    async def destroy() -> None: ...

    async with connect(guard.wrap(server)) as peer:
        assert list(await peer.tools()) == ["drafts_destroy"]
        assert (await peer.code("destroy", vmid=1), ran) == ("denied", [])


async def test_the_rules_of_a_given_name_follow_the_function():
    guard, server = Guard(default="deny"), Server("s")
    guard.tools("pve_*").allow().quota(1, "day")
    guard.tools("pve_stop").deny_if("args.vmid", "eq", 105)

    for name in "halt", "kill":
        server.add_tool(guard.protect("pve_stop")(lambda vmid: "stopped"), name=name)

    async with connect(guard.wrap(server)) as peer:
        assert await peer.code("halt", vmid=105) == "denied"
        assert [await peer.code(name, vmid=1) for name in ("halt", "kill")] == [
            "ok",
            "rate_limited",
        ]


@pytest.mark.parametrize("order", ["ab", "ba", "a", "b", ""])
async def test_two_guards_can_both_ask_for_the_flag(order):
    guards, server = {"a": Guard(), "b": Guard()}, Server("s")
    guards["a"].all_tools.require_confirm().validate()

    @server.tool()
    @guards["b"].require_confirm()
    @guards["a"].protect()
    async def stop(vmid: int) -> None: ...

    for name in order:
        guards[name].wrap(server)
    async with connect(server) as peer:
        assert await peer.code("stop", vmid=1, confirm=True) == "ok"
        assert "boolean true" in text(await peer.call("stop", vmid=1))


@each_era
async def test_two_guards_each_ask_once_though_one_drops_the_flag(era):
    (server, ran), asked = lab(), []
    for guard in Guard(), Guard():
        guard.all_tools.require_confirm().require_approval()
        guard.wrap(server)
    async with connect(server, era, elicitation_callback=person(asked=asked)) as peer:
        assert await peer.code("reboot", vmid=1, confirm=True) == "ok"
    assert (len(asked), ran) == (2, [("reboot", 1)])


@pytest.mark.parametrize("wrapped", [False, True])
@pytest.mark.parametrize("rules", [{}, {"validate": True}])
async def test_a_reload_can_drop_a_flag_that_a_decorator_added(tmp_path, wrapped, rules):
    def write(entry):
        path.write_text(json.dumps({"version": 1, "default": "deny", "tools": {"stop": entry}}))

    path, server = tmp_path / "policy.json", Server("s")
    write(rules | {"confirm": True})
    guard = Guard.from_file(path)

    @server.tool()
    @guard.protect()
    async def stop(vmid: int) -> None: ...

    async with connect(guard.wrap(server) if wrapped else server) as peer:
        write(rules)
        guard.reload()
        assert await peer.code("stop", vmid=1) == "ok"
        assert await peer.code("stop", vmid=1, confirm=True) == "ok"


async def test_a_call_from_another_tool_counts_in_its_session():
    guard, server = Guard(), Server("s")

    @server.tool()
    @guard.quota(1, "day", scope="session")
    async def stop() -> None: ...

    @server.tool()
    async def via() -> None:
        await stop()

    async with connect(guard.wrap(server), "legacy") as one, connect(server, "legacy") as two:
        assert await one.code("stop") == "ok"
        assert [await peer.code("via") for peer in (one, two)] == ["error", "ok"]


async def test_a_task_that_outlives_its_call_can_name_another_caller():
    events, server, later, tasks = [], Server("s"), asyncio.Event(), []
    guard = Guard(audit=events.append)
    job = guard.protect("job")(lambda: None)

    async def work():
        await later.wait()
        await job()
        with guard.as_caller("bob"):
            await job()

    @server.tool()
    async def submit() -> None:
        with guard.as_caller("mallory"):
            await job()
        tasks.append(asyncio.create_task(work()))

    async with connect(guard.wrap(server, caller="alice")) as peer:
        await peer.call("submit")
        later.set()
        await tasks[0]
    assert [e["caller"] for e in events if e["tool"] == "job"] == ["alice", "alice", "bob"]


@pytest.mark.parametrize("decorated", [False, True])
async def test_a_tool_cannot_rewrite_its_event(decorated):
    events = []
    guard = Guard(audit=events.append, audit_args=["args.ids"])

    async def stop(ids):
        ids.clear()
        return "stopped"

    if decorated:
        await guard.protect()(stop)(ids=[1, 2])
    else:
        server = lowlevel_server([["stop"]], lambda name, arguments: stop(**arguments))
        async with connect(guard.wrap(server)) as peer:
            await peer.call("stop", ids=[1, 2])
    assert events[0]["arguments"] == {"ids": [1, 2]}


@needs_mcp2
async def test_a_client_guard_without_its_storage_passes_a_servers_question_on(tmp_path):
    approval, (server, ran) = Guard(), lab()
    approval.all_tools.require_approval()
    async with (
        Guard(storage=f"redis+unix://{tmp_path}/nobody.sock") as guard,
        connect(approval.wrap(server), elicitation_callback=person()) as peer,
    ):
        guard.wrap(peer.client)
        assert await peer.code("reboot", vmid=1) == "ok"
    assert ran == [("reboot", 1)]


async def test_a_tool_confirms_nothing_for_its_namesake_on_another_server():
    guard, front, back = Guard(), Server("front"), Server("back")

    @back.tool(name="stop")
    @guard.require_confirm()
    async def real(vmid: int) -> None: ...

    @front.tool()
    @guard.quota(9, "day")
    async def stop(vmid: int) -> None:
        await back.call_tool("stop", {"vmid": vmid})

    guard.wrap(back)
    async with connect(guard.wrap(front)) as peer:
        assert "boolean true" in text(await peer.call("stop", vmid=1))


async def test_a_handler_with_a_foreign_decorator_can_call_the_server():
    guard, (server, ran) = Guard(), lab()

    def foreign(function):
        @functools.wraps(function)
        async def wrapper(**arguments):
            return await function(**arguments)

        return wrapper

    @server.tool()
    @guard.require_confirm()
    @foreign
    @guard.quota(9, "day")
    async def via() -> None:
        await server.call_tool("status", {"vmid": 1})

    async with connect(guard.wrap(server)) as peer:
        assert (await peer.code("via", confirm=True), ran) == ("ok", [("status", 1)])


async def test_a_flag_that_is_turned_off_further_in_no_longer_confirms():
    guard, server = Guard(), peers.Server("s")

    def turning_it_off(function):
        @functools.wraps(function)
        async def changed(**arguments):
            return await function(**arguments | {"confirm": False})

        return changed

    @server.tool()
    @turning_it_off
    @guard.require_confirm()
    async def wipe(confirm: bool = False) -> str:
        return "wiped"

    async with peers.connect(guard.wrap(server)) as peer:
        assert await peer.code("wipe", confirm=True) == "confirmation_required"
