"""Real MCP clients and servers, the same on both SDK majors. Results come as wire-shaped dicts."""

import contextlib
import socket

import anyio
import pytest
import uvicorn
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings
from mcp.server.lowlevel import Server as LowLevelServer

from support import MCP2

if MCP2:
    import httpx2 as httpx
    from mcp import Client
    from mcp.server.mcpserver import Context
    from mcp.server.mcpserver import MCPServer as Server
else:
    import httpx
    from mcp.server.fastmcp import Context
    from mcp.server.fastmcp import FastMCP as Server
    from mcp.shared.memory import create_connected_server_and_client_session

__all__ = ["Context", "Server"]

ERAS = ["modern", "legacy"] if MCP2 else ["legacy"]
each_era = pytest.mark.parametrize("era", ERAS)
_MODES = {"modern": "auto", "legacy": "legacy"}


def wire(message):
    return message.model_dump(by_alias=True, mode="json", exclude_none=True)


def text(result):
    return "".join(part["text"] for part in result["content"])


def code(result):
    """The guard's code, or else "ok" or "error" for what the tool returned."""
    if decision := result.get("_meta", {}).get("mcpguard/decision"):
        assert result["isError"] is True
        return decision["code"]
    return "error" if result.get("isError") else "ok"


class Peer:
    """A connected client. `client` is what its user holds: a Client on 2.x, a session on 1.x."""

    def __init__(self, client):
        self.client = client
        self.session = getattr(client, "session", client)

    async def call(self, tool, /, **arguments):
        return wire(await self.client.call_tool(tool, arguments))

    async def code(self, tool, /, **arguments):
        return code(await self.call(tool, **arguments))

    async def tools(self):
        listing = wire(await self.client.list_tools())
        return {tool["name"]: tool["inputSchema"] for tool in listing["tools"]}

    async def round(self, tool, arguments, state=None, answers=None):
        """One round of the modern protocol."""
        result = await self.session.call_tool(
            tool, arguments, request_state=state, input_responses=answers, allow_input_required=True
        )
        return wire(result)


@contextlib.asynccontextmanager
async def connect(server, era=ERAS[0], **options):
    if MCP2:
        opened = Client(server, mode=_MODES[era], **options)
    else:
        opened = create_connected_server_and_client_session(server, **options)
    async with opened as client:
        yield Peer(client)


@contextlib.asynccontextmanager
async def connect_http(url, era=ERAS[0], token=None, headers=None, **options):
    headers = (headers or {}) | ({"Authorization": f"Bearer {token}"} if token else {})
    async with httpx.AsyncClient(headers=headers, trust_env=False, timeout=30) as http:
        transport = streamable_http_client(url, http_client=http)
        if MCP2:
            async with Client(transport, mode=_MODES[era], **options) as client:
                yield Peer(client)
        else:
            async with transport as streams, ClientSession(*streams[:2], **options) as session:
                await session.initialize()
                yield Peer(session)


class Tokens:
    """Takes "client" or "client:subject" for a valid token."""

    async def verify_token(self, token):
        client, _, subject = token.partition(":")
        claims = {"sub": subject, "iss": "https://id.example"} if subject else None
        return Token(token=token, client_id=client, scopes=[], claims=claims)


class Token(AccessToken):
    claims: dict | None = None  # mcp 1.27 lacks it


def server_with_auth():
    auth = AuthSettings(issuer_url="https://id.example", resource_server_url=None)
    return Server("test", token_verifier=Tokens(), auth=auth)


@contextlib.asynccontextmanager
async def serve(server, stateless=False):
    """Serve over HTTP on a free loopback port, and give the URL."""
    if hasattr(server, "http_app"):  # FastMCP's
        app = server.http_app(stateless_http=stateless)
    elif MCP2:
        app = server.streamable_http_app(stateless_http=stateless)
    else:
        server.settings.stateless_http = stateless
        app = server.streamable_http_app()
    runner = _Uvicorn(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(runner.serve, [listener])
            await runner.ready.wait()
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
            finally:
                runner.done.set()


class _Uvicorn(uvicorn.Server):
    """Stops on an event, and leaves `should_exit` alone: sse-starlette takes that for good."""

    def __init__(self, config):
        super().__init__(config)
        self.ready, self.done = anyio.Event(), anyio.Event()

    async def main_loop(self):
        self.ready.set()
        await self.done.wait()


def lowlevel_server(pages, call, cursors=None):
    """`pages` are lists of tool names or wire tools; `call(name, arguments)` returns text."""

    def page(params):
        names = cursors or [None, *map(str, range(1, len(pages)))]
        number = names.index(params.cursor if params else None)
        tools = [
            {"name": tool, "inputSchema": {"type": "object"}} if isinstance(tool, str) else tool
            for tool in pages[number]
        ]
        cursor = names[number + 1] if number + 1 < len(pages) else None
        return types.ListToolsResult.model_validate({"tools": tools, "nextCursor": cursor})

    async def run(name, arguments):
        said = await call(name, arguments)
        return types.CallToolResult(content=[types.TextContent(type="text", text=said)])

    if MCP2:

        async def on_list(context, params):
            return page(params)

        async def on_call(context, params):
            return await run(params.name, params.arguments or {})

        return LowLevelServer("low", on_list_tools=on_list, on_call_tool=on_call)

    server = LowLevelServer("low")

    @server.list_tools()
    async def list_tools(request: types.ListToolsRequest):
        return page(request and request.params)

    server.call_tool(validate_input=False)(run)
    return server


def lab(server=None):
    """A small server, and the list of the calls that reached its tools."""
    server, ran = server or Server("lab"), []

    @server.tool()
    async def status(vmid: int = 0) -> str:
        ran.append(("status", vmid))
        return "running"

    @server.tool()
    async def reboot(vmid: int, force: bool = False) -> dict[str, int]:
        ran.append(("reboot", vmid))
        return {"rebooted": vmid}

    @server.tool()
    async def suspend(vmid: int, confirm: bool = False) -> str:
        ran.append(("suspend", vmid, confirm))
        return "suspended"

    @server.tool()
    async def destroy(vmid: int) -> str:
        ran.append(("destroy", vmid))
        return "gone"

    return server, ran


@contextlib.asynccontextmanager
async def guarded(guard, server, side, era=ERAS[0], wrap=None, **options):
    """A connection with the guard on one side of it."""
    if side == "server":
        guard.wrap(server, **wrap or {})
    async with connect(server, era, **options) as peer:
        if side == "client":
            guard.wrap(peer.client, **wrap or {})
        yield peer


each_side = pytest.mark.parametrize("side", ["client", "server"])


def person(answer=None, asked=None):
    """An elicitation callback that gives one answer, a yes by default, and notes the questions."""
    answer = answer or {"action": "accept", "content": {"approve": True}}

    async def callback(context, params):
        if asked is not None:
            asked.append(params.message)
        return types.ElicitResult.model_validate(answer)

    return callback
