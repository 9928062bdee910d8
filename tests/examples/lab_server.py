"""A simulated server with the tool and argument names of plgonzalezrx8/proxmox-mcp.

It is built on the same SDK, so it coerces alike. It checks nothing else, not even `confirm`:
whatever is refused, the guard refused.
"""

import functools
from typing import Any

from peers import Server

server = Server("lab", log_level="WARNING")
ran: list[tuple[str, dict]] = []
"""Each call that reached a tool, with its arguments as coerced."""


def tool(signature):
    @functools.wraps(signature)
    async def handler(**arguments):
        ran.append((signature.__name__, arguments))
        return "done"

    server.add_tool(handler)


@tool
def pve_get_version(): ...
@tool
def pve_get_cluster_status(): ...
@tool
def pve_get_vm_status(node: str, vmid: int, vm_type: str = "qemu"): ...
@tool
def pve_get_vm_config(node: str, vmid: int, vm_type: str = "qemu"): ...
@tool
def pve_get_task_status(node: str, upid: str): ...
@tool
def pve_get_node_metrics(node: str): ...
@tool
def pve_list_nodes(): ...
@tool
def pve_list_vms(): ...
@tool
def pve_list_resources(resource_type: str | None = None): ...
@tool
def pve_list_storage(node: str | None = None): ...
@tool
def pve_list_backups(node: str, storage: str): ...
@tool
def pve_start_vm(node: str, vmid: int, vm_type: str = "qemu", confirm: bool = False): ...
@tool
def pve_stop_vm(node: str, vmid: int, vm_type: str = "qemu", confirm: bool = False): ...
@tool
def pve_reboot_vm(node: str, vmid: int, vm_type: str = "qemu", confirm: bool = False): ...
@tool
def pve_suspend_vm(node: str, vmid: int, vm_type: str = "qemu", confirm: bool = False): ...
@tool
def pve_resume_vm(node: str, vmid: int, vm_type: str = "qemu", confirm: bool = False): ...
@tool
def pve_shutdown_vm(
    node: str,
    vmid: int,
    vm_type: str = "qemu",
    timeout: int | None = None,
    force_stop: bool | None = None,
    confirm: bool = False,
): ...
@tool
def pve_create_snapshot(
    node: str,
    vmid: int,
    snapname: str,
    vm_type: str = "qemu",
    description: str | None = None,
    vmstate: bool | None = None,
    confirm: bool = False,
): ...
@tool
def pve_delete_snapshot(
    node: str, vmid: int, snapname: str, vm_type: str = "qemu", confirm: bool = False
): ...
@tool
def pve_rollback_snapshot(
    node: str, vmid: int, snapname: str, vm_type: str = "qemu", confirm: bool = False
): ...
@tool
def pve_migrate_vm(
    node: str,
    vmid: int,
    target: str,
    vm_type: str = "qemu",
    online: bool | None = None,
    with_local_disks: bool | None = None,
    targetstorage: str | None = None,
    confirm: bool = False,
): ...
@tool
def pve_clone_vm(
    node: str,
    source_vmid: int,
    newid: int,
    name: str | None = None,
    full: bool | None = None,
    target: str | None = None,
    storage: str | None = None,
    confirm: bool = False,
): ...
@tool
def pve_create_lxc(
    node: str,
    vmid: int,
    ostemplate: str,
    storage: str,
    hostname: str | None = None,
    memory: int | None = None,
    cores: int | None = None,
    net0: str | None = None,
    rootfs: str | None = None,
    password: str | None = None,
    ssh_public_keys: str | None = None,
    confirm: bool = False,
): ...
@tool
def pve_create_qemu_vm(
    node: str,
    vmid: int,
    name: str | None = None,
    memory: int | None = None,
    cores: int | None = None,
    sockets: int | None = None,
    net0: str | None = None,
    scsi0: str | None = None,
    ide2: str | None = None,
    ostype: str | None = None,
    confirm: bool = False,
): ...
@tool
def pve_delete_vm(
    node: str,
    vmid: int,
    vm_type: str = "qemu",
    purge: bool | None = None,
    destroy_unreferenced_disks: bool | None = None,
    confirm: bool = False,
): ...
@tool
def pve_resize_disk(node: str, vmid: int, disk: str, size: str, confirm: bool = False): ...
@tool
def pve_set_vm_config(
    node: str, vmid: int, config: dict[str, Any], vm_type: str = "qemu", confirm: bool = False
): ...
@tool
def pve_api_request(
    method: str, path: str, params: dict[str, Any] | None = None, confirm: bool = False
): ...
