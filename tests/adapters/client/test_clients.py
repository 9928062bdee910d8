"""Every route out of a client, and each kind of client."""

import asyncio
import sys
from typing import Annotated

import anyio
import pytest
from mcp import ClientSession, ClientSessionGroup, types
from pydantic import Field

import peers
from mcpguard import Guard, PolicyViolation
from peers import code, connect, connect_http, each_era, lab, serve, wire
from support import MCP2, needs_mcp1, needs_mcp2


def without_destroy(**options):
    guard = Guard(**options)
    guard.tools("destroy").hide()
    return guard


def request(name, arguments):
    call = types.CallToolRequest(params=types.CallToolRequestParams(name=name, arguments=arguments))
    return call if MCP2 else types.ClientRequest(call)


@each_era
@pytest.mark.parametrize("held", ["client", "session"])
async def test_no_method_goes_round_the_guard(era, held):
    server, ran = lab()
    async with connect(server, era) as peer:
        bound_earlier = peer.session.call_tool
        without_destroy().wrap(getattr(peer, held))
        results = [
            await peer.client.call_tool("destroy", {"vmid": 1}),
            await bound_earlier("destroy", {"vmid": 1}),
            await ClientSession.call_tool(peer.session, "destroy", {"vmid": 1}),
            await peer.session.send_request(request("destroy", {"vmid": 1}), types.CallToolResult),
        ]
    assert ([code(wire(result)) for result in results], ran) == (["denied"] * 4, [])


@needs_mcp2
@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({"name": "destroy", "arguments": {"vmid": 1}}, "denied"),
        ({"name": ["status"]}, "denied"),
        (None, "denied"),
        ({"name": "status", "arguments": "{}"}, "invalid_arguments"),
    ],
)
async def test_a_raw_request_is_judged(params, expected):
    server, ran = lab()
    async with connect(server) as peer:
        without_destroy().wrap(peer.client)
        result = await peer.session._dispatcher.send_raw_request("tools/call", params)
    assert (code(result), result["resultType"], ran) == (expected, "complete", [])


@needs_mcp1
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
async def test_a_refused_task_raises():
    server, ran = lab()
    async with connect(server) as peer:
        without_destroy().wrap(peer.session)
        with pytest.raises(PolicyViolation):
            await peer.session.experimental.call_tool_as_task("destroy", {"vmid": 1})
    assert ran == []


@each_era
async def test_a_refusal_can_be_raised(era):
    async with connect(lab()[0], era) as peer:
        without_destroy().wrap(peer.client, on_refusal="raise")
        with pytest.raises(PolicyViolation) as raised:
            await peer.call("destroy", vmid=1)
        assert await peer.code("status") == "ok"
    assert raised.value.decision.code == "denied"


async def test_as_caller_comes_before_the_wrap_and_reaches_child_tasks():
    events = []
    guard = Guard(audit=events.append)
    async with connect(lab()[0]) as named, connect(lab()[0]) as nameless:
        guard.wrap(named.client, caller="bot")
        guard.wrap(nameless.client)
        await named.call("status")
        with guard.as_caller("alice"):
            await asyncio.create_task(named.call("status"))
        await nameless.call("status")
    assert [event["caller"] for event in events] == ["bot", "alice", "anonymous"]


async def test_each_wrapped_client_is_a_session():
    guard = Guard()
    guard.tools("status").quota(1, "day", scope="session")
    async with connect(lab()[0]) as one, connect(lab()[0]) as two:
        guard.wrap(one.client)
        guard.wrap(two.client)
        codes = [await peer.code("status") for peer in (one, two, one, two)]
    assert codes == ["ok", "ok", "rate_limited", "rate_limited"]


async def test_concurrent_calls_fetch_a_schema_once():
    listed = []

    class Pages(list):
        def __getitem__(self, number):
            listed.append(number)
            return super().__getitem__(number)

    guard = Guard()
    guard.tools("a").require_confirm()
    async with connect(peers.lowlevel_server(Pages([["a"]]), None)) as peer:
        guard.wrap(peer.client)
        codes = await asyncio.gather(*(peer.code("a") for _ in range(20)))
    assert (set(codes), listed) == ({"confirmation_required"}, [0])


async def test_options_of_the_sdk_are_passed_on():
    server, progress = peers.Server("s"), []

    @server.tool()
    async def work(ctx: peers.Context) -> str:
        await ctx.report_progress(1, 2)
        return "done"

    async def note(done, total, message):
        progress.append((done, total))

    async with connect(server) as peer:
        Guard().wrap(peer.client)
        await peer.client.call_tool("work", progress_callback=note)
    assert progress == [(1, 2)]


@needs_mcp2
async def test_a_client_is_wrapped_before_it_connects():
    server, ran = lab()
    client = without_destroy().wrap(peers.Client(server))
    assert isinstance(client, peers.Client)
    async with client:
        assert await peers.Peer(client).code("destroy", vmid=1) == "denied"
    assert ran == []


@needs_mcp2
async def test_a_warm_cache_shows_no_hidden_tool():
    from mcp.server.caching import CacheHint

    hints = {"tools/list": CacheHint(ttl_ms=60_000, scope="public")}
    async with connect(lab(peers.Server("s", cache_hints=hints))[0]) as peer:
        assert "destroy" in await peer.tools()
        without_destroy().wrap(peer.client)
        assert "destroy" not in await peer.tools()
        assert wire(await peer.client.list_tools())["cacheScope"] == "private"


@needs_mcp2
async def test_a_call_that_is_resent_for_its_headers_is_charged_and_approved_once(clock):
    server, ran, asked = peers.Server("s"), [], []

    @server.tool()
    async def deploy(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
        ran.append(region)

    guard = Guard(approver=lambda call: asked.append(call) or True, clock=clock)
    guard.tools("deploy").quota(1, "day").require_approval()
    async with serve(server) as url, connect_http(url) as peer:
        guard.wrap(peer.client)
        assert await peer.code("deploy", region="eu") == "ok"
        assert await peer.code("deploy", region="eu") == "rate_limited"
    assert (ran, len(asked)) == (["eu"], 1)


@pytest.mark.parametrize("early", [True, False])
async def test_a_group_is_guarded_whenever_its_sessions_join(early):
    guard, (server, ran) = without_destroy(), lab()
    guard.tools("reboot").quota(1, "day").require_confirm()
    group = ClientSessionGroup(component_name_hook=lambda name, info: f"{info.name}.{name}")
    async with group, connect(server) as peer:
        if early:
            guard.wrap(group)
        await group.connect_with_session(types.Implementation(name="a", version="1"), peer.session)
        guard.wrap(group)
        assert set(group.tools) == {"a.status", "a.reboot", "a.suspend"}
        assert "confirm" in wire(group.tools["a.reboot"])["inputSchema"]["properties"]
        names = "a.reboot", "a.reboot", "a.destroy", "nothing"
        results = [await group.call_tool(name, {"vmid": 1, "confirm": True}) for name in names]
        assert [code(wire(r)) for r in results] == ["ok", "rate_limited", "denied", "denied"]
        assert await peer.code("destroy", vmid=1) == "denied"
    assert ran == [("reboot", 1)]


def test_a_wrapped_pair_runs_on_trio():
    async def main():
        guard, (server, _) = Guard(approver=lambda call: True), lab()
        guard.tools("status").quota(1, "day").require_approval().validate()
        async with guard, connect(without_destroy().wrap(server)) as peer:
            guard.wrap(peer.client)
            return [await peer.code(name, vmid=1) for name in ("status", "status", "destroy")]

    assert anyio.run(main, backend="trio") == ["ok", "rate_limited", "denied"]


@pytest.mark.parametrize("target", [object(), "a server", None, {"type": "stdio"}, ClientSession])
def test_anything_else_is_a_type_error_that_names_what_is_supported(target):
    with pytest.raises(TypeError, match=r"ClientSession.*MCPServer"):
        Guard().wrap(target)


async def test_options_of_the_other_side_are_errors():
    with pytest.raises(TypeError, match="for clients"):
        Guard().wrap(lab()[0], on_refusal="raise")
    async with connect(lab()[0]) as peer:
        with pytest.raises(TypeError, match="as_caller"):
            Guard().wrap(peer.client, caller=lambda context: "someone")


def test_a_patched_method_that_would_go_round_the_guard_fails_at_wrap():
    group = ClientSessionGroup()
    group.call_tool = group.call_tool
    with pytest.raises(TypeError, match="call_tool"):
        Guard().wrap(group)


async def test_importing_the_package_imports_no_client_or_framework():
    script = "import sys, mcpguard; print(*{'mcp', 'fastmcp', 'click'} & set(sys.modules))"
    assert (await anyio.run_process([sys.executable, "-c", script])).stdout.strip() == b""


@pytest.mark.parametrize("held", ["client", "session"])
async def test_a_client_learns_the_schemas_again_when_told_that_the_list_has_changed(held):
    guard, server, told = Guard(), peers.Server("s"), anyio.Event()
    guard.tools("work").validate()

    def before(old: int) -> None: ...
    def after(new: int) -> None: ...

    @server.tool()
    async def upgrade(ctx: peers.Context) -> None:
        server.remove_tool("work")
        server.add_tool(after, name="work")
        await ctx.session.send_tool_list_changed()

    async def own_handler(message):
        told.set()

    server.add_tool(before, name="work")
    async with connect(server, "legacy", message_handler=own_handler) as peer:
        guard.wrap(getattr(peer, held))
        assert await peer.code("work", old=1) == "ok"
        await peer.call("upgrade")
        with anyio.fail_after(10):
            await told.wait()
        assert await peer.code("work", new=1) == "ok"
        assert await peer.code("work", old=1) == "invalid_arguments"
