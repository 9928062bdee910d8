"""An agent under the homelab policy. Run it in a terminal: its last call needs your yes."""

import sys
from pathlib import Path

import anyio
from approver import ask_at_terminal
from mcp import Client, StdioServerParameters

from mcpguard import Guard

HERE = Path(__file__).parent
SERVER = StdioServerParameters(
    command=sys.executable, args=[str(HERE.parent / "proxmox_server.py")]
)

CALLS = [
    ("pve_get_vm_status", {"vmid": 105}),
    ("pve_create_snapshot", {"vmid": 105, "snapname": "nightly", "confirm": True}),
    ("pve_create_lxc", {"vmid": 300, "memory": 49152, "confirm": True}),
    ("pve_create_lxc", {"vmid": 301, "memory": 49152, "confirm": True}),
    ("pve_delete_vm", {"vmid": 200, "confirm": True}),
    ("pve_delete_vm", {"vmid": 300, "confirm": True}),
    ("pve_create_snapshot", {"vmid": 300, "snapname": "last", "confirm": True}),
    ("pve_delete_vm", {"vmid": 300, "confirm": True}),
    ("pve_suspend_vm", {"vmid": 200, "confirm": True}),
]


async def main() -> None:
    guard = Guard.from_file(
        HERE / "policy.yaml",
        approver=ask_at_terminal,
        audit="homelab-audit.jsonl",
        # Other arguments, such as a password, are logged by name alone.
        audit_args=["args.vmid", "args.source_vmid", "args.newid", "args.memory"],
    )
    async with guard, Client(SERVER) as client:
        guard.wrap(client, caller="lab-agent")
        for tool, arguments in CALLS:
            result = await client.call_tool(tool, {"node": "pve1", **arguments})
            print(result.content[0].text)


if __name__ == "__main__":
    anyio.run(main)
