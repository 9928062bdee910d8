"""An agent under the homelab policy. Its last call waits until you approve it."""

import sys
from pathlib import Path

import anyio
from mcp import Client, StdioServerParameters
from mcp.types import CallToolResult

from mcpguard import Guard

HERE = Path(__file__).parent
STORAGE = "sqlite:///homelab.db"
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


def is_pending(result: CallToolResult) -> bool:
    return (result.meta or {}).get("mcpguard/decision", {}).get("code") == "approval_pending"


async def main() -> None:
    guard = Guard.from_file(
        HERE / "policy.yaml",
        storage=STORAGE,
        approver="inbox",
        audit="homelab-audit.jsonl",
        # Other arguments, such as a password, are logged by name alone.
        audit_args=["args.vmid", "args.source_vmid", "args.newid", "args.memory"],
    )
    print("To answer its request, run this in another terminal, in the same folder:")
    print(f"  mcpguard approve {HERE / 'policy.yaml'} --storage {STORAGE}\n", flush=True)
    async with guard, Client(SERVER) as client:
        guard.wrap(client, caller="lab-agent")
        for tool, arguments in CALLS:
            result = await client.call_tool(tool, {"node": "pve1", **arguments})
            # A model is told to send such a call again, and so does this agent.
            while is_pending(result):
                result = await client.call_tool(tool, {"node": "pve1", **arguments})
            print(result.content[0].text, flush=True)


if __name__ == "__main__":
    anyio.run(main)
