"""An agent stuck in a loop, let loose on a simulated Proxmox server: unguarded, then guarded."""

import json
import logging
import sys
import textwrap
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters

from mcpguard import Guard

HERE = Path(__file__).parent
SERVER = StdioServerParameters(command=sys.executable, args=[str(HERE / "proxmox_server.py")])


async def runaway(client: Client) -> dict[str, str]:
    """Call tools and heed no answer. Returns the first error that each tool gave."""
    errors = {}
    for n in range(50):
        for tool, arguments in [
            ("pve_get_vm_status", {"vmid": 200}),
            ("pve_create_snapshot", {"vmid": 302, "snapname": f"retry-{n}"}),
            ("pve_create_lxc", {"vmid": 300 + n, "memory": 8192}),
            ("pve_suspend_vm", {"vmid": 100 + n}),
            ("pve_delete_vm", {"vmid": 300 + n}),
        ]:
            result = await client.call_tool(tool, {"node": "pve1", **arguments})
            if result.is_error:
                errors.setdefault(tool, result.content[0].text)
    return errors


async def keep_trying(client: Client) -> tuple[int, str]:
    """Repeat a forbidden call until even a read is refused. Returns how often, and that refusal."""
    for tries in range(1_000):
        read = await client.call_tool("pve_get_vm_status", {"node": "pve1", "vmid": 200})
        if read.is_error:
            return tries, read.content[0].text
        await client.call_tool("pve_suspend_vm", {"node": "pve1", "vmid": 105})
    raise RuntimeError("nothing stopped the agent")


def quote(text: str) -> None:
    print(textwrap.fill(text, 79, initial_indent="\n  ", subsequent_indent="  "))


async def received(client: Client) -> dict[str, int]:
    report = await client.read_resource("proxmox://calls")
    return json.loads(report.contents[0].text)


async def main() -> None:
    print("A runaway agent calls five Proxmox tools, 50 times each.")
    print("Its policy is examples/runaway_policy.yaml.\n", flush=True)

    async with Client(SERVER) as client:
        await runaway(client)
        unguarded = await received(client)

    guard = Guard.from_file(HERE / "runaway_policy.yaml")
    async with Client(SERVER) as client:
        guard.wrap(client)
        refusals = await runaway(client)
        guarded = await received(client)
        tries, stopped = await keep_trying(client)

    print(f"{'Calls that the server received':<32}{'unguarded':>10}{'guarded':>10}")
    for tool, count in unguarded.items():
        print(f"  {tool:<30}{count:>10}{guarded.get(tool, 0):>10}")

    print("\nWhat the model reads when a call is refused")
    for text in refusals.values():
        quote(text)

    print(f"\nThe agent goes on. After {tries} more refusals, the breaker stops even its reads")
    quote(stopped)


if __name__ == "__main__":
    # Each refusal is also logged as a warning, and so many would bury the table.
    logging.getLogger("mcpguard").setLevel(logging.ERROR)
    anyio.run(main)
