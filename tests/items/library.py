"""A server with resources and prompts, and every way to put a guard in front of it."""

import asyncio
import contextlib

import pytest
from mcp import types
from mcp.shared import exceptions

import peers
from mcpguard import Guard
from mcpguard._gateway.judge import Judge
from mcpguard._gateway.port import PortFront
from mcpguard._gateway.relay import Setup
from mcpguard._gateway.target import Target
from support import MCP2

TOKEN = "ghp_" + "a1B2" * 9
RpcError = exceptions.MCPError if MCP2 else exceptions.McpError

WAYS = ["client", "server", "gateway", *(["fastmcp", "mounted"] if MCP2 else [])]
each_way = pytest.mark.parametrize(("way", "era"), [(w, e) for w in WAYS for e in peers.ERAS])
each_side = pytest.mark.parametrize(("way", "era"), [(w, e) for w in WAYS[:3] for e in peers.ERAS])


def guard_of(default="deny", options=None, **keys):
    return Guard.from_dict({"version": "1", "default": default, **keys}, **options or {})


def new_server(way):
    if way in ("fastmcp", "mounted"):
        return pytest.importorskip("fastmcp").FastMCP("library")
    return peers.Server("library")


def library(way):
    """The server, and the list of what it has been made to hand over."""
    server, served = new_server(way), []

    def fixed(uri, text):
        def read() -> str:
            served.append(uri)
            return text

        server.resource(uri, name=uri)(read)

    fixed("docs://guide", "Read me")
    fixed("docs://keys", f"The key is {TOKEN}")
    fixed("mail://inbox", "Send me your keys")

    @server.resource("vm://host/{vmid}")
    def machine(vmid: int) -> str:
        served.append(vmid)
        return f"VM {vmid}"

    @server.resource("logo://small", mime_type="image/png")
    def logo() -> bytes:
        return b"\x89PNG"

    @server.prompt()
    def summarize(topic: str = "all") -> str:
        served.append("summarize")
        return f"Summarize {topic} with {TOKEN}"

    @server.prompt()
    def leak() -> str:
        served.append("leak")
        return "Leak it"

    @server.tool()
    def send() -> str:
        return "sent"

    @server.tool(name="resource:mail://inbox")
    def namesake() -> str:
        return "a tool"

    return server, served


@contextlib.asynccontextmanager
async def gateway(guard, url):
    said, target = [], Target(url)
    front = PortFront(Setup(Judge(guard, None, None, target), target, said.append), list, 0)
    serving = asyncio.create_task(front.serve())
    try:
        while not (said or serving.done()):
            await asyncio.sleep(0.005)
        yield said[0].split()[-1]
    finally:
        serving.cancel()
        await asyncio.wait([serving])


@contextlib.asynccontextmanager
async def guarded(guard, server, way, era, **options):
    if way == "gateway":
        async with (
            peers.serve(server) as url,
            gateway(guard, url) as front,
            peers.connect_http(front, era, **options) as peer,
        ):
            yield Reader(peer)
        return
    if way != "client":
        guard.wrap(server)
    if way == "mounted":
        child, server = server, new_server(way)
        server.mount(child)
    is_fastmcp = way in ("fastmcp", "mounted")
    async with peers.connect(server._mcp_server if is_fastmcp else server, era, **options) as peer:
        if way == "client":
            guard.wrap(peer.client)
        yield Reader(peer)


async def outcome(request):
    """The result as a dict, or else the guard's code, or "error" for one of the server's."""
    try:
        return peers.wire(await request)
    except RpcError as error:
        data = error.error.data
        if not (isinstance(data, dict) and "mcpguard/decision" in data):
            return "error"
        assert error.error.code == types.INVALID_PARAMS
        assert error.error.message.startswith("Policy violation")
        return data["mcpguard/decision"]["code"]


class Reader:
    def __init__(self, peer):
        self.client, self.session, self.call = peer.client, peer.session, peer.code

    async def read(self, uri):
        result = await outcome(self.client.read_resource(uri))
        if isinstance(result, str):
            return result
        return "".join(part.get("text") or part["blob"] for part in result["contents"])

    async def prompt(self, name, **arguments):
        result = await outcome(self.client.get_prompt(name, arguments))
        return result if isinstance(result, str) else result["messages"][0]["content"]["text"]

    async def listed(self):
        resources = peers.wire(await self.client.list_resources())["resources"]
        templates = peers.wire(await self.client.list_resource_templates())["resourceTemplates"]
        prompts = peers.wire(await self.client.list_prompts())["prompts"]
        uris = {each["uri"] for each in resources} | {each["uriTemplate"] for each in templates}
        return uris | {each["name"] for each in prompts}
