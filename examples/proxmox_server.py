"""A simulated Proxmox MCP server over stdio. It changes nothing, and counts the calls it gets."""

import json
from collections import Counter

from mcp.server.mcpserver import MCPServer

calls: Counter[str] = Counter()


class CountingServer(MCPServer):
    async def call_tool(self, name, *args, **kwargs):
        calls[name] += 1
        return await super().call_tool(name, *args, **kwargs)


server = CountingServer("simulated-proxmox", log_level="WARNING")


# A resource, since a policy that denies unlisted tools would refuse a tool for this.
@server.resource("proxmox://calls")
async def received() -> str:
    """How many calls have reached each tool, as JSON."""
    return json.dumps(calls)


@server.tool()
async def pve_list_vms() -> list[int]:
    """Give the id of every guest."""
    return [100, 105, 200, 201]


@server.tool()
async def pve_get_vm_status(node: str, vmid: int) -> str:
    """Say whether a guest is running."""
    return f"VM {vmid} on {node} is running"


@server.tool()
async def pve_create_snapshot(node: str, vmid: int, snapname: str, confirm: bool = False) -> str:
    """Take a snapshot of a guest."""
    return f"Took snapshot {snapname} of VM {vmid}"


@server.tool()
async def pve_create_lxc(
    node: str, vmid: int, memory: int = 512, rootfs: str = "local:8", confirm: bool = False
) -> str:
    """Make a container with `memory` MB of RAM."""
    return f"Made container {vmid} with {memory} MB, on {rootfs}"


@server.tool()
async def proxmox_create_ct(node: str, vmid: int, memory: int = 512) -> str:
    """Make a container, under the name that some other servers give this tool."""
    return f"Made container {vmid} with {memory} MB"


@server.tool()
async def pve_suspend_vm(node: str, vmid: int, confirm: bool = False) -> str:
    """Pause a guest."""
    return f"Suspended VM {vmid}"


@server.tool()
async def pve_generate_terraform(node: str, vmid: int) -> str:
    """Describe a guest as a Terraform resource."""
    return f'resource "proxmox_vm_qemu" "vm_{vmid}" {{ target_node = "{node}" }}'


@server.tool()
async def pve_delete_snapshot(node: str, vmid: int, snapname: str, confirm: bool = False) -> str:
    """Remove one snapshot of a guest."""
    return f"Deleted snapshot {snapname} of VM {vmid}"


@server.tool()
async def pve_delete_vm(node: str, vmid: int, confirm: bool = False) -> str:
    """Remove a guest and its disks."""
    return f"Deleted VM {vmid}"


if __name__ == "__main__":
    server.run()
