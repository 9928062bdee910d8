"""The server behind the gateway's benchmark: on stdio, or on the port that it is given."""

import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("benchmark", log_level="ERROR")


@server.tool()
async def snapshot(vmid: int, confirm: bool = False) -> str:
    return "done"


if __name__ == "__main__":
    if len(sys.argv) > 1:
        server.run("streamable-http", port=int(sys.argv[1]))
    else:
        server.run()
