"""One HTTP server for three roles and two tenants. All of the access rules are in policy.yaml."""

import os
from pathlib import Path

from machines import TOOLS
from mcp.server.auth.settings import AuthSettings
from mcp.server.mcpserver import MCPServer
from tokens import ISSUER, Verifier

from mcpguard import Guard

server = MCPServer(
    "team",
    token_verifier=Verifier(os.environ["TEAM_SECRET"]),
    auth=AuthSettings(issuer_url=ISSUER, resource_server_url=None),
)
for tool in TOOLS:
    server.tool()(tool)

guard = Guard.from_file(Path(__file__).with_name("policy.yaml"))
guard.wrap(server)

if __name__ == "__main__":
    server.run("streamable-http", host="127.0.0.1", port=int(os.environ.get("PORT", "8000")))
