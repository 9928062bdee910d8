"""Policies in the shape that PolicyLayer publishes: one tool, one ceiling, and all else denied."""

import asyncio
import json
import sys
from collections import Counter

from mcp import ClientSession, StdioServerParameters, stdio_client

from mcpguard import Guard
from peers import Peer
from support import ROOT, needs_mcp2

CEILINGS = {
    "pve_create_snapshot": 30,
    "pve_create_lxc": 20,
    "pve_generate_terraform": 45,
    "pve_suspend_vm": 10,
    "proxmox_create_ct": 1,
}
SERVER = StdioServerParameters(
    command=sys.executable, args=[str(ROOT / "examples/proxmox_server.py")]
)


def write_policy(folder, tool, most):
    limit = {"counter": f"{tool}_calls", "window": "minute", "max": most, "scope": "grant"}
    path = folder / f"{tool}.json"
    path.write_text(
        json.dumps({"version": "1", "default": "deny", "tools": {tool: {"limits": [limit]}}})
    )
    return path


async def check(peer, guard, clock, tool, most):
    async def received():
        report = await peer.client.read_resource("proxmox://calls")
        return Counter(json.loads(report.contents[0].text))

    async def call(name):
        return await peer.code(name, node="pve1", vmid=200, snapname="nightly")

    async def flood():
        return Counter(await asyncio.gather(*(call(tool) for _ in range(100))))

    before, others = await received(), (await peer.tools()).keys() - {tool}
    guard.resources("proxmox://calls").allow()
    guard.wrap(peer.client)

    assert list(await peer.tools()) == [tool]
    assert {await call(other) for other in others} == {"denied"}
    assert await flood() == {"ok": most, "rate_limited": 100 - most}
    clock.advance(59)
    assert await call(tool) == "rate_limited"
    assert await received() - before == {tool: most}

    clock.advance(1)
    assert await flood() == {"ok": most, "rate_limited": 100 - most}
    assert await received() - before == {tool: 2 * most}


@needs_mcp2
async def test_exactly_max_of_100_concurrent_calls_reach_the_server(tmp_path, clock):
    # A session for each policy, over one process: starting it takes longer than the calls.
    async with stdio_client(SERVER) as (read, write):
        for tool, most in CEILINGS.items():
            guard = Guard.from_file(write_policy(tmp_path, tool, most), clock=clock)
            async with ClientSession(read.clone(), write.clone()) as session:
                await session.discover()
                await check(Peer(session), guard, clock, tool, most)
