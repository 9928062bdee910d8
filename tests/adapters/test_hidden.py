"""Nobody can tell a hidden tool from one that does not exist."""

import json
from typing import Annotated

import pytest
from mcp import ClientSessionGroup, types
from pydantic import Field

import peers
from adapters.server_kinds import each_make, fastmcp_server, opened
from mcpguard import Guard
from peers import connect, each_era, serve, wire
from support import needs_mcp2

Region = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]
VERSION = "2026-07-28"


def nameless(answer, name):
    return json.dumps(answer).replace(name, "NAME")


def hiding(server, how):
    """A guard that lists nothing of the server but `status`, and so not its tool `deploy`."""
    guard = Guard(default="deny")
    guard.tools("status").allow()

    async def deploy(region: Region) -> None: ...
    async def status(region: Region) -> None: ...

    if how == "by name":
        guard.tools("deploy").allow().hide()
    server.tool()(guard.allow()(guard.hide()(deploy)) if how == "decorator" else deploy)
    server.tool()(status)
    return guard


async def post(url, name, headers):
    meta = {
        "io.modelcontextprotocol/protocolVersion": VERSION,
        "io.modelcontextprotocol/clientCapabilities": {},
    }
    params = {"name": name, "arguments": {"region": "eu"}, "_meta": meta}
    routing = {"MCP-Protocol-Version": VERSION, "Mcp-Method": "tools/call", "Mcp-Name": name}
    async with peers.httpx.AsyncClient(trust_env=False, timeout=30) as http:
        response = await http.post(
            url,
            json={"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params},
            headers={"Accept": "application/json, text/event-stream", **routing, **headers},
        )
    return response.status_code, response.text.replace(name, "NAME")


@needs_mcp2
@each_make
@pytest.mark.parametrize("how", ["by name", "decorator", "default"])
async def test_not_by_the_check_of_its_headers(make, how):
    server = make("s")
    async with serve(hiding(server, how).wrap(server)) as url:
        for headers in {}, {"Mcp-Param-Region": "us"}, {"Mcp-Param-Region": "eu"}:
            hidden = await post(url, "deploy", headers)
            assert hidden == await post(url, "absent", headers)
            assert "No such tool" in hidden[1]
        assert (await post(url, "status", {"Mcp-Param-Region": "us"}))[0] == 400


@each_era
@peers.each_side
@pytest.mark.parametrize("listed_first", [False, True])
@pytest.mark.parametrize("rule", ["require_confirm", "validate"])
async def test_not_by_what_the_server_sees(era, side, listed_first, rule):
    async def seen_by_the_server(name):
        seen, guard = [], Guard(default="deny")
        getattr(guard.tools("deploy").allow().hide(), rule)()

        class Pages(list):
            def __getitem__(self, number):
                seen.append(number)
                return super().__getitem__(number)

        async def run(name, arguments):
            seen.append("call")

        server = peers.lowlevel_server(Pages([["deploy"], ["a"]]), run)
        async with peers.guarded(guard, server, side, era) as peer:
            if listed_first:
                await peer.tools()
            return nameless(await peer.call(name), name), seen

    assert await seen_by_the_server("deploy") == await seen_by_the_server("absent")


@pytest.mark.parametrize("how", ["by name", "default"])
async def test_not_by_the_name_in_a_groups_refusal(how):
    server = peers.Server("s")
    group = ClientSessionGroup(component_name_hook=lambda name, info: f"{info.name}.{name}")
    async with hiding(server, how).wrap(group), connect(server) as peer:
        await group.connect_with_session(types.Implementation(name="a", version="1"), peer.session)
        hidden, unknown = [
            nameless(wire(await group.call_tool(name, {})), name)
            for name in ("a.deploy", "a.absent")
        ]
    assert hidden == unknown


@peers.each_side
async def test_not_by_its_second_name_on_fastmcp(side):
    server, guard = fastmcp_server("s"), Guard()
    from fastmcp import FastMCPApp
    from fastmcp.server.providers.addressing import hashed_backend_name

    app = FastMCPApp("admin")

    @app.tool()
    def wipe() -> None: ...

    server.add_provider(app)
    guard.tools("wipe").hide()
    names = [hashed_backend_name("admin", name) for name in ("wipe", "absent")]
    async with opened(guard.wrap(server) if side == "server" else server) as peer:
        if side == "client":
            guard.wrap(peer.client)
        hidden, unknown = [nameless(await peer.call(name), name) for name in names]
    assert hidden == unknown
