"""A stdio server whose tools carry their own rules. Point any MCP client at this file."""

from mcp.server.mcpserver import MCPServer
from pydantic import BaseModel, Field

from mcpguard import Guard

server = MCPServer("decorated-proxmox", log_level="WARNING")
guard = Guard()


class Snapshot(BaseModel):
    vmid: int = Field(ge=100)
    snapname: str = Field(pattern=r"^[a-z][a-z0-9-]{1,39}$")


@server.tool()
@guard.validate(Snapshot)
@guard.rate_limit("10/hour", burst=3)
async def pve_create_snapshot(vmid: int, snapname: str) -> str:
    """Take a snapshot of a guest."""
    return f"Took snapshot {snapname} of VM {vmid}"


@server.tool()
@guard.deny_if("args.vmid", "between", [100, 109], reason="VMs 100-109 are production")
@guard.require_confirm()
@guard.quota(2, "hour", per="args.vmid")
async def pve_reboot_vm(vmid: int, confirm: bool = False) -> str:
    """Restart a guest."""
    return f"Rebooted VM {vmid}"


if __name__ == "__main__":
    # The decorators hold without this. With it they judge what the client sent, before the SDK
    # turns confirm="yes" into True.
    guard.wrap(server)
    server.run()
