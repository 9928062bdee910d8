"""Puts an installed `mcpguard` command in front of the demo's server, and checks its verdicts."""

import asyncio
import sys
from pathlib import Path

from mcp import Client, StdioServerParameters

EXAMPLES = Path(__file__).parent.parent / "examples"


async def main(command):
    server = [sys.executable, str(EXAMPLES / "proxmox_server.py")]
    arguments = ["gateway", str(EXAMPLES / "runaway_policy.yaml"), "--", *server]
    async with Client(StdioServerParameters(command=command, args=arguments)) as client:
        allowed = await client.call_tool("pve_suspend_vm", {"node": "a", "vmid": 201})
        refused = await client.call_tool("pve_suspend_vm", {"node": "a", "vmid": 105})
    assert not allowed.is_error, allowed
    assert "VMs 100-109 are production" in refused.content[0].text, refused


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
