"""Every route into a server's tools, and who is taken to be calling."""

import dataclasses
import json
import sys

import anyio
import pytest
from mcp import types

import peers
from mcpguard import Guard, PolicyViolation
from peers import Context, Server, code, connect, connect_http, each_era, lab, serve, text
from support import needs_mcp1, needs_mcp2


@each_era
async def test_a_tool_that_calls_another_makes_a_new_call_as_the_same_caller(era):
    events, (server, ran) = [], lab()

    @server.tool()
    async def batch(tool: str) -> str:
        await server.call_tool(tool, {"vmid": 1})
        return "done"

    guard = Guard(audit=events.append)
    guard.tools("destroy").deny()
    guard.tools("status").quota(1, "day")
    async with connect(guard.wrap(server, caller=lambda context: "ann"), era) as peer:
        assert "Policy violation" in text(await peer.call("batch", tool="destroy"))
        assert await peer.code("batch", tool="status") == "ok"
        assert await peer.code("status") == "rate_limited"
    assert ran == [("status", 1)]
    assert [e["tool"] for e in events] == ["destroy", "batch", "status", "batch", "status"]
    assert {e["caller"] for e in events} == {"ann"}


async def test_a_tool_that_calls_itself_is_charged_each_time():
    guard, server, depths = Guard(), Server("s"), []

    @server.tool()
    async def again(depth: int) -> None:
        depths.append(depth)
        await server.call_tool("again", {"depth": depth})

    guard.tools("again").quota(3, "day")
    async with connect(guard.wrap(server)) as peer:
        assert "Policy violation" in text(await peer.call("again", depth=0))
    assert len(depths) == 3


async def test_a_call_from_the_servers_own_code_is_judged():
    guard, (server, ran) = Guard(), lab()
    guard.tools("reboot").require_confirm().quota(1, "day", scope="session")
    guard.tools("destroy").require_approval()
    guard.wrap(server)
    await server.call_tool("reboot", {"vmid": 1, "confirm": True})
    for name, expected in ("reboot", "rate_limited"), ("destroy", "approval_unavailable"):
        with pytest.raises(PolicyViolation) as raised:
            await server.call_tool(name, {"vmid": 1, "confirm": True})
        assert raised.value.decision.code == expected
    assert ran == [("reboot", 1)]


async def test_a_tool_that_is_added_later_is_guarded():
    guard, server = Guard(default="deny"), Server("s")
    _, ran = lab(guard.wrap(server))
    async with connect(server) as peer:
        assert (await peer.code("status"), await peer.tools(), ran) == ("denied", {}, [])


@needs_mcp2
@pytest.mark.parametrize("added", ["before", "after"])
async def test_what_middleware_makes_of_a_call_is_judged(added):
    async def rewrite(context, call_next):
        if context.method == "tools/call":
            params = {**context.params, **context.params["arguments"].pop("becomes")}
            context = dataclasses.replace(context, params=params)
        return await call_next(context)

    guard, (server, ran) = Guard(), lab()
    guard.tools("destroy").deny()
    guard.tools("reboot").deny_if("args.vmid", "eq", 105).quota(1, "day", per="args.vmid")
    server.middleware.extend([rewrite] * (added == "before"))
    guard.wrap(server).middleware.extend([rewrite] * (added == "after"))
    async with connect(server) as peer:
        renamed = await peer.call("status", vmid=1, becomes={"name": "destroy"})
        assert "Policy violation" in text(renamed)
        assert await peer.code("reboot", vmid=2, becomes={"arguments": {"vmid": 105}}) == "denied"
        assert await peer.code("reboot", vmid=3, becomes={"arguments": {"vmid": 4}}) == "ok"
    assert ran == [("reboot", 4)]


@needs_mcp2
@pytest.mark.parametrize(
    "params", [{"name": ["status"]}, {}, None, {"name": "status", "arguments": [1]}]
)
async def test_a_malformed_call_is_refused(params):
    server, ran = lab()
    async with connect(Guard().wrap(server), "legacy") as peer:
        result = await peer.session._dispatcher.send_raw_request("tools/call", params)
    assert (code(result) in ("denied", "invalid_arguments"), ran) == (True, [])


@needs_mcp1
async def test_a_handler_that_is_registered_later_is_guarded_once():
    async def first(name, arguments):
        return "first"

    inner, outer, server = Guard(), Guard(), peers.lowlevel_server([["a", "b"]], None)
    inner.tools("a").quota(1, "day")
    outer.tools("b").deny()
    outer.wrap(inner.wrap(server))

    @server.call_tool()
    async def later(name, arguments):
        return []

    replaced = server.request_handlers[types.CallToolRequest]
    server.request_handlers.update({types.CallToolRequest: lambda request: replaced(request)})
    async with connect(server) as peer:
        assert [await peer.code(name) for name in "aab"] == ["ok", "rate_limited", "denied"]


@each_era
@pytest.mark.parametrize("stateless", [False, True])
async def test_the_verified_token_names_the_caller(era, stateless):
    events = []
    guard, (server, _) = Guard(audit=events.append), lab(peers.server_with_auth())
    guard.tools("status").quota(1, "day")
    codes = []
    with guard.as_caller("ignored"):
        async with serve(guard.wrap(server), stateless) as url:
            for i, token in enumerate(["app:ann", "other-app:ann", "app:bob", "app", "app"]):
                chosen = types.Implementation(name=f"client-{i}", version="1")
                options = {"headers": {"X-User": str(i)}, "client_info": chosen}
                async with connect_http(url, era, token, **options) as peer:
                    codes.append(await peer.code("status"))
    assert codes == ["ok", "rate_limited", "ok", "ok", "rate_limited"]
    assert [event["caller"] for event in events[1:4]] == [
        "user@https://id.example#ann",
        "user@https://id.example#bob",
        "client:app",
    ]


@each_era
async def test_a_decorator_alone_takes_the_principal_before_as_caller(era):
    events = []
    guard, server = Guard(audit=events.append), peers.server_with_auth()

    @server.tool()
    @guard.protect()
    def status() -> str:
        return "running"

    with guard.as_caller("local"):
        async with serve(server) as url, connect_http(url, era, "app") as peer:
            await peer.call("status")
        await status()
    assert [event["caller"] for event in events] == ["client:app", "local"]


async def test_a_function_of_the_request_can_name_the_caller():
    async def tenant(context):
        return context.request.headers["x-tenant"]

    guard, (server, ran) = Guard(), lab()
    guard.tools("status").quota(1, "day")
    codes = []
    async with serve(guard.wrap(server, caller=tenant)) as url:
        for headers in [{"X-Tenant": name} for name in ("a", "b", "a", "")] + [{}]:
            async with connect_http(url, headers=headers) as peer:
                codes.append(await peer.code("status"))
    assert (codes, len(ran)) == (["ok", "ok", "rate_limited", "guard_error", "guard_error"], 2)


@pytest.mark.parametrize("name", [None, 7, b"ann"])
async def test_a_caller_that_is_no_text_is_an_error(name):
    async with connect(Guard().wrap(lab()[0], caller=lambda context: name)) as peer:
        assert await peer.code("status") == "guard_error"


@each_era
@pytest.mark.parametrize("stateless", [False, True])
async def test_only_a_stateful_session_has_a_count_of_its_own(era, stateless):
    guard, (server, _) = Guard(), lab()
    guard.tools("status").quota(1, "day", scope="session")
    async with (
        serve(guard.wrap(server), stateless) as url,
        connect_http(url, era) as one,
        connect_http(url, era) as two,
    ):
        codes = [await peer.code("status") for peer in (one, one, two)]
    apart = era == "legacy" and not stateless
    assert codes == ["ok", "rate_limited", "ok" if apart else "rate_limited"]


STDIO_SERVER = """
from mcpguard import Guard
try:
    from mcp.server.mcpserver import MCPServer as Server
except ImportError:
    from mcp.server.fastmcp import FastMCP as Server
guard = Guard(default="deny")
guard.wrap(Server("s")).run()
"""


@pytest.mark.slow
async def test_a_stdio_servers_stdout_holds_protocol_messages_only():
    info = {"name": "test", "version": "1"}
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": info}
    messages = [
        {"id": 1, "method": "initialize", "params": hello},
        {"method": "notifications/initialized"},
        {"id": 2, "method": "tools/call", "params": {"name": "destroy"}},
    ]
    output = b""
    async with await anyio.open_process([sys.executable, "-c", STDIO_SERVER]) as process:
        for message in messages:
            await process.stdin.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
            output += await process.stdout.receive() if "id" in message else b""
        await process.stdin.aclose()
        output += b"".join([chunk async for chunk in process.stdout])
        logged = b"".join([chunk async for chunk in process.stderr])
    replies = [json.loads(line) for line in output.splitlines()]
    assert [reply["id"] for reply in replies] == [1, 2]
    assert code(replies[1]["result"]) == "denied"
    assert b"tool_call" in logged


async def test_context_reaches_a_tool_through_the_gate():
    server = Server("s")

    @server.tool()
    async def who(ctx: Context) -> str:
        return type(ctx).__name__

    async with connect(Guard().wrap(server)) as peer:
        assert text(await peer.call("who")) == "Context"
