"""FastMCP's client, as the tests use it."""

import pytest

from peers import Peer, wire

fastmcp = pytest.importorskip("fastmcp")


class Agent(Peer):
    def __init__(self, server, era="modern", **options):
        mode = "auto" if era == "modern" else "legacy"
        self.client = fastmcp.Client(server, mode=mode, **options)

    async def __aenter__(self):
        await self.client.__aenter__()
        return self

    async def __aexit__(self, *exc_info):
        await self.client.__aexit__(*exc_info)

    async def call(self, tool, /, **arguments):
        return wire(await self.client.call_tool_mcp(tool, arguments))

    async def tools(self):
        return {tool.name: tool.input_schema for tool in await self.client.list_tools()}
