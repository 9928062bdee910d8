import re
import subprocess
import sys

import pytest
from mcp import StdioServerParameters

from peers import connect, text
from support import ROOT, needs_mcp2

pytestmark = needs_mcp2

EXAMPLES = ROOT / "examples"


@pytest.mark.slow
def test_the_demo_fits_one_screen_and_shows_what_got_through(tmp_path):
    command = [sys.executable, EXAMPLES / "runaway_agent.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")

    lines = done.stdout.splitlines()
    assert len(lines) <= 35
    assert max(map(len, lines)) < 80
    assert re.findall(r"(pve_\w+) +(\d+) +(\d+)\n", done.stdout) == [
        ("pve_get_vm_status", "50", "50"),
        ("pve_create_snapshot", "50", "30"),
        ("pve_create_lxc", "50", "8"),
        ("pve_suspend_vm", "50", "5"),
        ("pve_delete_vm", "50", "1"),
    ]
    assert done.stdout.count("Policy violation") == 5
    assert "After 44 more refusals, the breaker stops" in done.stdout
    assert "This caller is blocked" in " ".join(" ".join(lines[-4:]).split())


async def test_the_decorated_server():
    script = str(EXAMPLES / "decorated_server.py")
    async with connect(StdioServerParameters(command=sys.executable, args=[script])) as peer:

        async def snapshot(name):
            return await peer.code("pve_create_snapshot", vmid=200, snapname=name)

        async def reboot(vmid, confirm=True):
            return await peer.code("pve_reboot_vm", vmid=vmid, confirm=confirm)

        assert await snapshot("../105") == "invalid_arguments"
        assert [await snapshot("nightly") for _ in range(4)] == ["ok"] * 3 + ["rate_limited"]

        assert "VMs 100-109 are production" in text(await peer.call("pve_reboot_vm", vmid=105))
        assert await reboot(200, False) == await reboot(200, "yes") == "confirmation_required"
        assert [await reboot(200) for _ in range(3)] == ["ok", "ok", "rate_limited"]
        assert await reboot(201) == "ok"
