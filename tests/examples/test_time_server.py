"""Guards a server that we did not write: mcp-server-time, over stdio."""

import json
import os

import pytest
from mcp import ClientSession, StdioServerParameters, stdio_client

from mcpguard import Guard
from peers import Peer, code, text

EXECUTABLE = os.environ.get("MCP_SERVER_TIME")
NOON = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}


@pytest.mark.slow
@pytest.mark.skipif(not EXECUTABLE, reason="set MCP_SERVER_TIME to the mcp-server-time executable")
async def test_a_policy_holds_on_a_server_that_others_wrote(clock):
    server = StdioServerParameters(command=EXECUTABLE, args=["--local-timezone", "UTC"])
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        peer, guard = Peer(session), Guard(clock=clock)

        async def now(**arguments):
            return await peer.code("get_current_time", **arguments)

        assert "confirm" not in (await peer.tools())["convert_time"]["properties"]
        assert await now(timezone="Europe/Paris") == "ok"
        guard.wrap(session)

        guard.tools("get_current_time").require("args.timezone", "in", ["UTC"]).quota(2, "minute")
        assert await now(timezone="Europe/Paris") == "invalid_arguments"
        assert [await now(timezone="UTC") for _ in range(3)] == ["ok", "ok", "rate_limited"]
        clock.advance(60)
        assert await now(timezone="UTC") == "ok"

        guard.tools("convert_time").validate().require_confirm()
        assert (await peer.tools())["convert_time"]["properties"]["confirm"]["type"] == "boolean"
        assert await peer.code("convert_time", **NOON) == "confirmation_required"
        for wrong in ({"time": 12}, {"format": "iso"}):
            result = await peer.call("convert_time", **NOON | wrong, confirm=True)
            assert code(result) == "invalid_arguments"
        result = await peer.call("convert_time", **NOON, confirm=True)
        assert json.loads(text(result))["target"]["datetime"].endswith("T21:00:00+09:00")

        guard.tools("convert_time").deny("Work in UTC")
        result = await peer.call("convert_time", **NOON, confirm=True)
        assert code(result) == "denied"
        assert "Work in UTC" in text(result)

        guard.tools("get_*").hide()
        assert await now(timezone="UTC") == "denied"
        assert list(await peer.tools()) == ["convert_time"]
