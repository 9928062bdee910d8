"""Each promise of the homelab policy, through a real client and server."""

import asyncio
import contextlib
import json
from collections import Counter

import pytest

from examples.lab_server import ran, server
from mcpguard import Guard
from peers import code, connect
from support import ROOT

POLICY = ROOT / "examples/homelab/policy.yaml"
GB = 1024

VM = {"node": "pve1", "vmid": 200, "confirm": True}
READS = {
    "pve_get_version": {},
    "pve_get_cluster_status": {},
    "pve_get_vm_status": {"node": "pve1", "vmid": 105},
    "pve_get_vm_config": {"node": "pve1", "vmid": 105, "vm_type": "lxc"},
    "pve_get_task_status": {"node": "pve1", "upid": "UPID:pve1:0A:0B:0C:qmstart:105:root@pam:"},
    "pve_get_node_metrics": {"node": "pve1"},
    "pve_list_nodes": {},
    "pve_list_vms": {},
    "pve_list_resources": {"resource_type": "vm"},
    "pve_list_storage": {"node": None},
    "pve_list_backups": {"node": "pve1", "storage": "local"},
}
INTERRUPTS = ["pve_suspend_vm", "pve_shutdown_vm", "pve_stop_vm", "pve_reboot_vm"]
CHANGES = {
    **dict.fromkeys(["pve_start_vm", "pve_resume_vm", *INTERRUPTS], VM),
    "pve_create_snapshot": VM | {"snapname": "nightly"},
    "pve_clone_vm": {"node": "pve1", "source_vmid": 200, "newid": 201, "confirm": True},
    "pve_create_lxc": VM
    | {
        "ostemplate": "local:vztmpl/a.tar.zst",
        "storage": "local",
        "memory": GB,
        "rootfs": "local-lvm:8",
    },
    "pve_create_qemu_vm": VM
    | {"memory": GB, "scsi0": "local-lvm:32", "ide2": "local:iso/a.iso,media=cdrom"},
    "pve_set_vm_config": VM | {"config": {"cores": 2}},
}
UNLISTED = {
    "pve_delete_snapshot": VM | {"snapname": "nightly"},
    "pve_rollback_snapshot": VM | {"snapname": "nightly"},
    "pve_migrate_vm": VM | {"target": "pve2"},
    "pve_resize_disk": VM | {"disk": "scsi0", "size": "+1G"},
    "pve_api_request": {"method": "DELETE", "path": "/nodes/pve1/qemu/105", "confirm": True},
}
DELETES = {"pve_delete_vm": VM}
USUAL = READS | CHANGES | DELETES | UNLISTED


class Lab:
    """Calls a tool with its usual arguments and some changes. `...` leaves an argument out."""

    def __init__(self, clock, **options):
        self.answer, self.asked = True, []
        self.guard = Guard.from_file(POLICY, clock=clock, approver=self.approve, **options)

    async def approve(self, call):
        self.asked.append(call)
        return self.answer

    @contextlib.asynccontextmanager
    async def connected(self):
        # The legacy era sends JSON-RPC messages even in memory.
        async with connect(server, "legacy") as self.peer:
            self.guard.wrap(self.peer.client)
            yield self

    async def call(self, tool, **changes):
        arguments = {k: v for k, v in (USUAL[tool] | changes).items() if v is not ...}
        return code(await self.peer.call(tool, **arguments))


@pytest.fixture(autouse=True)
def nothing_has_run():
    ran.clear()


def tools_run():
    return [tool for tool, _ in ran]


def ram_handed_out():
    return sum(arguments.get("config", arguments).get("memory") or 0 for _, arguments in ran)


async def test_unguarded_the_server_has_these_tools_and_coerces_their_arguments():
    async with connect(server, "legacy") as peer:
        assert (await peer.tools()).keys() == USUAL.keys()
        for tool, arguments in USUAL.items():
            assert await peer.code(tool, **arguments) == "ok"
        await peer.call(
            "pve_set_vm_config", node="n", vmid="1_05", config='{"memory": -1}', confirm="yes"
        )
    assert ran[-1][1] == {
        "node": "n",
        "vmid": 105,
        "config": {"memory": -1},
        "vm_type": "qemu",
        "confirm": True,
    }


async def test_unlisted_tools_are_hidden_and_refused(clock):
    async with Lab(clock).connected() as lab:
        assert (await lab.peer.tools()).keys() == (READS | CHANGES | DELETES).keys()
        for tool in UNLISTED:
            assert await lab.call(tool) == "denied", tool
    assert ran == []


async def test_reads_run_even_of_protected_vms(clock):
    async with Lab(clock).connected() as lab:
        for tool in READS:
            assert await lab.call(tool) == "ok", tool
    assert tools_run() == list(READS)
    assert lab.asked == []


async def test_each_agent_gets_30_snapshots_a_minute(clock):
    async def burst(agent):
        with lab.guard.as_caller(agent):
            calls = (lab.call("pve_create_snapshot", description=agent) for _ in range(40))
            return Counter(await asyncio.gather(*calls))

    async with Lab(clock).connected() as lab:
        assert await burst("a") == await burst("b") == {"ok": 30, "rate_limited": 10}
        clock.advance(59)
        assert await burst("a") == {"rate_limited": 40}
        clock.advance(1)
        assert await burst("a") == {"ok": 30, "rate_limited": 10}
    assert Counter(arguments["description"] for _, arguments in ran) == {"a": 60, "b": 30}


@pytest.mark.parametrize("create", ["pve_create_lxc", "pve_create_qemu_vm"])
async def test_an_agent_deletes_only_what_it_made_after_a_snapshot(clock, create):
    async with Lab(clock).connected() as lab:
        await lab.call(create)
        assert await lab.call("pve_delete_vm") == "prerequisite_missing"
        await lab.call("pve_create_snapshot", vmid=201)
        assert await lab.call("pve_delete_vm", vmid=201) == "prerequisite_missing"
        with lab.guard.as_caller("another"):
            await lab.call("pve_create_snapshot")
            assert await lab.call("pve_delete_vm") == "prerequisite_missing"
        await lab.call("pve_create_snapshot")
        assert await lab.call("pve_delete_vm", vmid=105) == "denied"
        assert await lab.call("pve_delete_vm") == "ok"
        clock.advance(3_600)
        assert await lab.call("pve_delete_vm") == "prerequisite_missing"
    assert tools_run().count("pve_delete_vm") == 1


@pytest.mark.parametrize("tool", INTERRUPTS)
async def test_interrupting_a_vm_needs_the_flag_and_a_yes(clock, tool):
    async with Lab(clock).connected() as lab:
        for flag in (..., False):
            assert await lab.call(tool, confirm=flag) == "confirmation_required"
        for flag in ("yes", "true", 1, None):
            assert await lab.call(tool, confirm=flag) == "invalid_arguments"
        assert lab.asked == []

        lab.answer = False
        assert await lab.call(tool) == "approval_denied"
        assert ran == []

        lab.answer = True
        assert await lab.call(tool) == "ok"
    assert tools_run() == [tool]
    assert [call.arguments for call in lab.asked] == [VM, VM]


@pytest.mark.parametrize(
    ("tool", "name"),
    [(tool, name) for tool, usual in CHANGES.items() for name in usual if name.endswith("id")],
)
async def test_protected_vms_are_refused_under_every_name_and_spelling(clock, tool, name):
    async with Lab(clock).connected() as lab:
        for vmid in (*range(100, 110), 105.0):
            assert await lab.call(tool, **{name: vmid}) == "denied", vmid
        for vmid in ("105", "0105", "1_05", " 105 ", [105], "null", None, ...):
            assert await lab.call(tool, **{name: vmid}) == "invalid_arguments", vmid
        assert lab.asked == []
        for vmid in (99, 110):
            assert await lab.call(tool, **{name: vmid}) == "ok"
    assert [arguments[name] for _, arguments in ran] == [99, 110]


async def test_protected_vms_cannot_be_reached_through_text(clock):
    disk = "local-lvm:vm-105-disk-0"
    async with Lab(clock).connected() as lab:
        for tool, changes in [
            ("pve_start_vm", {"node": "pve1/qemu/105/status/stop#"}),
            ("pve_start_vm", {"vm_type": "qemu/105/status/stop#"}),
            ("pve_start_vm", {"VMID": 105}),
            ("pve_create_snapshot", {"snapname": "../../105"}),
            ("pve_create_lxc", {"rootfs": disk}),
            ("pve_create_lxc", {"storage": disk, "rootfs": ...}),
            ("pve_create_qemu_vm", {"scsi0": disk}),
            ("pve_create_qemu_vm", {"scsi0": f"local-lvm:0,import-from={disk}"}),
            ("pve_create_qemu_vm", {"scsi0": "/dev/pve/vm-105-disk-0"}),
            ("pve_create_qemu_vm", {"ide2": disk}),
            ("pve_set_vm_config", {"config": {"vmid": 105}}),
            ("pve_set_vm_config", {"config": {"scsi1": disk}}),
            ("pve_set_vm_config", {"config": json.dumps({"scsi1": disk})}),
        ]:
            assert await lab.call(tool, **changes) == "invalid_arguments", changes
    assert ran == []


async def test_three_tools_and_all_agents_share_64_gb_a_day(clock):
    def asking_for(memory):
        return [
            ("pve_create_lxc", {"memory": memory}),
            ("pve_create_qemu_vm", {"memory": memory}),
            ("pve_set_vm_config", {"config": {"memory": memory}}),
        ]

    async def each_tool(memory):
        codes = []
        for tool, changes in asking_for(memory):
            with lab.guard.as_caller(f"agent-of-{tool}"):
                codes.append(await lab.call(tool, **changes))
        return codes

    async with Lab(clock).connected() as lab:
        assert await each_tool(64 * GB + 1) == ["rate_limited"] * 3
        assert await each_tool(20 * GB) == ["ok"] * 3
        assert await each_tool(4 * GB) == ["ok", "rate_limited", "rate_limited"]
        clock.advance(86_399)
        assert await each_tool(16) == ["rate_limited"] * 3
        assert await lab.call("pve_set_vm_config", config={"cores": 4}) == "ok"
        assert ram_handed_out() == 64 * GB

        clock.advance(86_400 / 60 + 1)  # a large quota rounds up by a sixtieth of its window
        assert await each_tool(32 * GB) == ["ok", "ok", "rate_limited"]


async def test_memory_that_cannot_be_counted_is_refused(clock):
    async with Lab(clock).connected() as lab:
        for memory in (-GB, 0, None, "null", "131072", "current=131072", True, 16.5, [GB]):
            assert await lab.call("pve_create_lxc", memory=memory) == "invalid_arguments"
            assert await lab.call("pve_create_qemu_vm", memory=memory) == "invalid_arguments"
            config = {"memory": memory}
            assert await lab.call("pve_set_vm_config", config=config) == "invalid_arguments"
        for tool in ("pve_create_lxc", "pve_create_qemu_vm"):
            assert await lab.call(tool, memory=...) == "invalid_arguments"
        for config in (
            '{"memory": 131072}',
            {"Memory": GB},
            {"delete": "memory"},
            {"args": "-m 1T"},
        ):
            assert await lab.call("pve_set_vm_config", config=config) == "invalid_arguments"
        assert ran == []
        assert await lab.call("pve_create_lxc", memory=64 * GB) == "ok"
        assert await lab.call("pve_create_lxc", memory=16) == "rate_limited"


async def test_an_agent_cannot_get_ram_by_cloning_without_a_yes(clock):
    async with Lab(clock).connected() as lab:
        lab.answer = False
        assert await lab.call("pve_clone_vm") == "approval_denied"
    assert ran == []


@pytest.mark.parametrize("logged", [["args.vmid"], ["args.*"]])
async def test_no_password_reaches_a_log(clock, tmp_path, caplog, logged):
    caplog.set_level("DEBUG", "mcpguard")
    log, secret = tmp_path / "audit.jsonl", "correct-horse"
    async with Lab(clock, audit=log, audit_args=logged).connected() as lab:
        await lab.call("pve_create_lxc", password=secret)
        await lab.call("pve_create_lxc", password=secret, vmid=105)
        await lab.call("pve_create_lxc", password=[secret])
        await lab.call("pve_set_vm_config", config={"cipassword": secret})
        await lab.call("pve_set_vm_config", config=json.dumps({"cipassword": secret}))
        await lab.call("pve_api_request", params={"password": secret})
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert [event["outcome"] for event in events] == ["ok"] + ["refused"] * 5
    assert "password" in events[0]["argument_names"]
    assert events[0]["arguments"]["vmid"] == 200
    assert secret not in log.read_text() + caplog.text
    assert [arguments["password"] for _, arguments in ran] == [secret]
