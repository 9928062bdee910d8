"""A call that passes several layers: what is done once for it, and what each layer does."""

import asyncio
import sys

import pytest

import peers
import ways
from mcpguard import Guard, PolicyViolation
from mcpguard._conditions import schemas
from policies import OK, policy

SECRET = "DB_PASSWORD=hunter2"


async def stop(vmid: int, force: bool = False) -> None: ...


@ways.each_way_to_functions
async def test_a_validator_runs_once_for_the_same_values(way):
    guard, seen = Guard(), []
    guard.tools("stop").validate(lambda call: seen.append(call.arguments) or True)
    async with ways.to_functions(way, guard, stop) as call:
        assert await call("stop", vmid=1, force=True) == OK
    assert seen == [{"vmid": 1, "force": True}]


async def test_so_it_does_with_a_flag_and_in_call():
    guard, seen = Guard(), []
    checked = guard.validate(lambda call: seen.append(call.arguments) or True)
    handler, server = checked(guard.require_confirm()(stop)), peers.Server("s")
    server.add_tool(handler)
    sent = {"vmid": 1, "force": True, "confirm": True}
    async with peers.connect(guard.wrap(server)) as peer:
        assert await peer.code("stop", **sent) == "ok"
    assert len(seen) == 1
    await guard.call("stop", sent, lambda arguments: handler(**arguments))
    assert len(seen) == 2


@pytest.mark.parametrize("sent", [{"vmid": "1", "force": False}, {"vmid": 1}])
async def test_it_runs_again_for_what_the_server_has_made_of_them(sent):
    guard, seen = Guard(), []
    guard.tools("stop").validate(lambda call: seen.append(call.arguments) or True)
    async with ways.to_functions("decorator on a server", guard, stop) as call:
        assert await call("stop", **sent) == OK
    assert seen == [sent, {"vmid": 1, "force": False}]


@ways.each_way_to_functions
async def test_a_tools_schema_is_compiled_once_for_all_its_calls(way):
    guard, compilations = Guard(), 0
    guard.tools("stop").validate()

    def count(frame, event, argument):
        nonlocal compilations
        compilations += event == "call" and frame.f_code is schemas.compiled.__code__

    async with ways.to_functions(way, guard, stop) as call:
        sys.setprofile(count)
        try:
            assert [await call("stop", vmid=vmid) for vmid in range(4)] == [OK] * 4
        finally:
            sys.setprofile(None)
    assert compilations == (2 if way == "decorator on a server" else 1)  # a handler has its own


@pytest.mark.parametrize("tool", ["config", "another tool"])
@pytest.mark.parametrize("raises", [False, True])
async def test_the_code_between_two_layers_gets_no_secret(guard, tool, raises):
    got = []

    @guard.redact()
    async def config() -> str:
        if raises:
            raise ValueError(SECRET)
        return SECRET

    async def run(arguments):
        try:
            got.append(await config())
        except ValueError as error:
            got.append(str(error))
        return got[-1]

    assert [await guard.call(tool, {}, run)] == got == ["DB_PASSWORD=[redacted]"]


async def test_the_outer_layer_redacts_what_that_code_adds(guard):
    @guard.redact()
    async def config() -> str:
        return SECRET

    async def run(arguments):
        return [await config(), SECRET]

    assert await guard.call("config", {}, run) == ["DB_PASSWORD=[redacted]"] * 2


async def test_a_task_that_outlives_the_call_gets_no_secret(guard):
    tasks, has_ended = [], asyncio.Event()

    @guard.redact()
    async def config() -> str:
        await has_ended.wait()
        return SECRET

    async def run(arguments):
        tasks.append(asyncio.create_task(config()))
        await asyncio.sleep(0)

    await guard.call("config", {}, run)
    has_ended.set()
    assert await tasks[0] == "DB_PASSWORD=[redacted]"


async def test_a_servers_tool_gets_no_secret_from_a_function_that_it_calls(guard):
    server, got = peers.Server("s"), []

    @guard.redact()
    async def config() -> str:
        return SECRET

    @server.tool()
    async def summary() -> None:
        got.append(await config())

    async with peers.connect(guard.wrap(server)) as peer:
        assert await peer.code("summary") == "ok"
    assert got == ["DB_PASSWORD=[redacted]"]


async def test_a_result_that_is_withheld_reaches_neither_layer(guard, events):
    got = []

    @guard.check_result(lambda call, result: False)
    async def config() -> str:
        return SECRET

    async def run(arguments):
        got.append(await config())

    with pytest.raises(PolicyViolation) as caught:
        await guard.call("config", {}, run)
    assert (caught.value.decision.code, got) == ("result_withheld", [])
    assert [event["code"] for event in events] == ["result_withheld"]


@pytest.mark.parametrize("way", ["client", "server", "decorator on a server", "decorator"])
async def test_the_event_names_the_policy_that_admitted_the_call(way, save, events):
    path = save("policy.json", policy("allow"))
    guard = Guard.from_file(path, audit=events.append)

    async def status() -> None: ...

    async def tighten() -> None:
        save("policy.json", policy("allow", hide=["stop"]))
        guard.reload()

    async with ways.to_functions(way, guard, status, tighten) as call:
        assert [await call(tool) for tool in ("status", "tighten", "status")] == [OK] * 3
    before, during, after = (event["policy"] for event in events)
    assert before == during != after
