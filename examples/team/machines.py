"""The tools, over simulated machines. They know nothing of callers or roles."""

MACHINES = {"acme": {101: "web", 102: "db"}, "globex": {201: "mail"}}


def list_vms(tenant: str) -> dict[int, str]:
    """List a tenant's machines."""
    return MACHINES[tenant]


def get_vm(tenant: str, vmid: int) -> str:
    """Say how a machine is doing."""
    return f"{MACHINES[tenant][vmid]} is running"


def reboot_vm(tenant: str, vmid: int) -> str:
    """Restart a machine."""
    return f"Rebooted {MACHINES[tenant][vmid]}"


def delete_vm(tenant: str, vmid: int) -> str:
    """Destroy a machine."""
    return f"Deleted {MACHINES[tenant][vmid]}"


TOOLS = [list_vms, get_vm, reboot_vm, delete_vm]
