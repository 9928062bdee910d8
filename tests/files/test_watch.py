"""`from_file(watch=True)`, and telling a wrapped server's clients that the list has changed."""

import json
import os

import anyio
import anyio.to_thread
import pytest

from mcpguard import Guard, PolicyViolation
from peers import Server, connect, each_era, guarded, wire
from support import needs_mcp2

HEAD = 'version: "1"\ndefault: deny\ntools:\n  reboot:\n    rate_limit: 1000/minute\n'
TAIL = "    deny_if: [{conditions: [{path: args.vmid, op: eq, value: 105}]}]\n"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "policy.yaml").write_text(HEAD + TAIL)
    return tmp_path / "policy.yaml"


def allow(path, **tools):
    path.write_text(json.dumps({"version": "1", "default": "deny", "tools": tools}))


def two_tools(server=None):
    server = server or Server("lab")

    @server.tool()
    async def reboot() -> str:
        return "done"

    @server.tool()
    async def stop() -> str:
        return "done"

    return server


@pytest.mark.parametrize("already_writing", [False, True])
async def test_half_a_file_is_not_enforced(path, already_writing):
    guard = Guard.from_file(path, watch=True)
    with path.open("w") as file:
        print(HEAD, end="", file=file, flush=True)
        if already_writing:
            guard = Guard.from_file(path, watch=True)

        async def call():
            assert not await guard.authorize("reboot", {"vmid": 105})

        async with anyio.create_task_group() as calls:
            for _ in range(20):
                calls.start_soon(call)
            await anyio.lowlevel.checkpoint()  # each has found the half, and waits
            print(TAIL, end="", file=file, flush=True)
    assert await guard.authorize("reboot", {"vmid": 200})


async def test_a_bad_edit_is_logged_once_and_counts_are_kept(path, caplog):
    allow(path, reboot={"rate_limit": "1/day"})
    guard = Guard.from_file(path, watch=True)
    assert await guard.authorize("reboot")
    for spoil in lambda: path.write_text("tools: ["), lambda: os.remove(path):
        spoil()
        assert [(await guard.authorize("reboot")).code for _ in range(2)] == ["rate_limited"] * 2
    assert caplog.text.count("policy_not_reloaded") == 2
    allow(path, reboot={"rate_limit": "1/day"}, stop={})
    assert await guard.authorize("stop") and not await guard.authorize("reboot")


async def test_without_watch_an_edit_waits_for_reload(path):
    guard = Guard.from_file(path)
    allow(path)
    assert await guard.authorize("reboot", {"vmid": 200})


def test_a_decorated_function_on_trio(path):
    guard = Guard.from_file(path, watch=True)

    @guard.protect()
    async def reboot(vmid, tags):
        return "done"

    assert anyio.run(reboot, 200, [], backend="trio") == "done"
    allow(path)
    with pytest.raises(PolicyViolation):
        anyio.run(reboot, 200, [], backend="trio")


@pytest.mark.parametrize("side", ["client", "server"])
@each_era
async def test_the_next_list_and_call_go_by_the_edit(path, side, era):
    async with guarded(Guard.from_file(path, watch=True), two_tools(), side, era) as peer:
        allow(path, stop={})
        assert list(await peer.tools()) == ["stop"]
        allow(path, reboot={})
        assert [await peer.code("stop"), await peer.code("reboot")] == ["denied", "ok"]


def make_fastmcp():
    return pytest.importorskip("fastmcp").FastMCP("lab")


@pytest.mark.parametrize("make", [lambda: None, make_fastmcp], ids=["sdk", "fastmcp"])
async def test_a_session_is_told_only_of_a_reload_that_changes_the_list(path, make):
    told, arrived = [], anyio.Event()

    async def hear(message):
        told.append(wire(message)["method"])
        arrived.set()

    guard = Guard.from_file(path)
    server = guard.wrap(two_tools(make()))
    async with connect(
        getattr(server, "_mcp_server", server), "legacy", message_handler=hear
    ) as peer:
        await peer.tools()
        allow(path, reboot={})
        guard.reload()
        await peer.tools()
        assert told == []
        allow(path, reboot={}, stop={})
        await anyio.to_thread.run_sync(guard.reload)
        with anyio.fail_after(60):
            await arrived.wait()
        assert list(await peer.tools()) == ["reboot", "stop"]
    assert told == ["notifications/tools/list_changed"]


@needs_mcp2
async def test_a_subscription_is_told(path):
    guard = Guard.from_file(path)
    async with connect(guard.wrap(two_tools()), "modern") as peer:
        await peer.tools()
        async with peer.client.listen(tools_list_changed=True) as events:
            allow(path, reboot={"confirm": True})
            guard.reload()
            with anyio.fail_after(60):
                assert type(await anext(aiter(events))).__name__ == "ToolsListChanged"


async def test_usage_goes_by_the_edited_file(path):
    guard, other = Guard.from_file(path, watch=True), Guard.from_file(path, watch=True)
    allow(path, reboot={"rate_limit": "5/day"})
    assert [usage.max for usage in await guard.usage("reboot")] == [5]

    allow(path, reboot={"limits": [{"max": 1, "window": "day", "per": "args.vmid"}]})
    with pytest.raises(ValueError, match="vmid"):
        await other.reset_usage("reboot", {"node": "a"})
