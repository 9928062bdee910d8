"""The homelab example's approver, with a person played through a real pty."""

import asyncio
import json
import os
import re
import select
import subprocess
import sys
from pathlib import Path

import anyio
import pytest
from mcp import StdioServerParameters

from peers import connect
from support import ROOT, needs_mcp2

pytestmark = needs_mcp2

EXAMPLES = ROOT / "examples"
AT_TERMINAL = str(Path(__file__).with_name("at_terminal.py"))
ENV = {"PYTHONPATH": f"{EXAMPLES}{os.pathsep}{EXAMPLES / 'homelab'}"}

BACKGROUND_CALL = """
import os
import anyio
from approver import ask_at_terminal
from mcpguard import Guard

guard = Guard(approver=ask_at_terminal)
guard.all_tools.require_approval()
if os.fork():
    os.wait()
else:
    os.setpgid(0, 0)
    print(anyio.run(guard.authorize, "pve_suspend_vm").code)
"""

GUARDED_SERVER = """
from approver import ask_at_terminal
from mcpguard import Guard
from proxmox_server import server

guard = Guard(approver=ask_at_terminal)
guard.tools("pve_suspend_vm").require_approval()
guard.tools("pve_delete_vm").require_approval(timeout=0.5)
guard.wrap(server).run()
"""


class Terminal:
    def __init__(self, keyboard, path):
        self._keyboard, self.path, self.screen = keyboard, path, ""

    def type(self, line):
        os.write(self._keyboard, f"{line}\n".encode())

    def has_more(self):
        return bool(self.screen or select.select([self._keyboard], [], [], 0)[0])

    async def question(self):
        """Wait for the next question. Gives what was shown before the prompt, and the code."""
        with anyio.fail_after(60):
            while not (asked := re.search(r"Type (\w+) to approve.*refuse: ", self.screen)):
                await anyio.wait_readable(self._keyboard)
                self.screen += os.read(self._keyboard, 65536).decode()
        shown, self.screen = self.screen[: asked.start()], self.screen[asked.end() :]
        return shown, asked[1]


@pytest.fixture
def terminal():
    keyboard, device = os.openpty()
    yield Terminal(keyboard, os.ttyname(device))
    os.close(device)
    os.close(keyboard)


async def test_a_stdio_server_asks_at_its_terminal(terminal):
    def start(vmid, tool="pve_suspend_vm", node="pve1"):
        return asyncio.ensure_future(peer.code(tool, node=node, vmid=vmid))

    async def its_own_code_approves():
        call = start(200, node="pve1\x1b[2J" + "x" * 100_000)  # more than a pty holds at once
        shown, code = await terminal.question()
        assert "Tool: pve_suspend_vm" in shown
        assert "x" * 100_000 + '", "vmid": 200}' in shown
        assert "\x1b" not in shown
        assert await peer.code("pve_list_vms") == "ok"
        terminal.type(code)
        assert await call == "ok"

    async def any_other_line_refuses():
        for line in ("", "y", "\x04"):
            call = start(201)
            await terminal.question()
            terminal.type(line)
            assert await call == "approval_denied"

    async def a_line_typed_early_is_no_answer():
        terminal.type("y")
        call = start(202)
        _, code = await terminal.question()
        terminal.type(code)
        assert await call == "ok"

    async def a_late_answer_does_not_approve_the_next_call():
        assert await start(203, "pve_delete_vm") == "approval_timeout"
        _, late = await terminal.question()
        call = start(204)
        shown, _ = await terminal.question()
        assert "Too late" in shown
        terminal.type(late)
        assert await call == "approval_denied"

    async def questions_take_turns():
        calls = {vmid: start(vmid) for vmid in (205, 206, 207)}
        for _ in calls:
            shown, code = await terminal.question()
            await peer.code("pve_list_vms")  # by now, the server has read all three calls
            assert not terminal.has_more()
            terminal.type(code if '"vmid": 206' in shown else "no")
        codes = await asyncio.gather(*calls.values())
        assert codes == ["approval_denied", "ok", "approval_denied"]

    # One server for all, since starting it takes longer than the rest.
    args = [AT_TERMINAL, terminal.path, "-c", GUARDED_SERVER]
    async with connect(StdioServerParameters(command=sys.executable, args=args, env=ENV)) as peer:
        await its_own_code_approves()
        await any_other_line_refuses()
        await a_line_typed_early_is_no_answer()
        await a_late_answer_does_not_approve_the_next_call()
        await questions_take_turns()
        report = await peer.client.read_resource("proxmox://calls")
    assert json.loads(report.contents[0].text) == {"pve_suspend_vm": 3, "pve_list_vms": 4}


@pytest.mark.parametrize("where", ["no terminal", "background job"])
async def test_it_refuses_where_it_cannot_ask(terminal, where):
    launcher = [AT_TERMINAL, terminal.path] if where == "background job" else []
    command = [sys.executable, *launcher, "-c", BACKGROUND_CALL]
    with anyio.fail_after(60):
        done = await anyio.run_process(command, env=os.environ | ENV, start_new_session=True)
    assert done.stdout == b"approval_unavailable\n"
    assert (b"background job" if launcher else b"No such device") in done.stderr
    assert not terminal.has_more()


@pytest.mark.slow
async def test_the_homelab_agent_runs_and_asks_at_its_terminal(terminal, tmp_path):
    command = [sys.executable, AT_TERMINAL, terminal.path, EXAMPLES / "homelab/agent.py"]
    options = {"cwd": tmp_path, "stdin": subprocess.DEVNULL, "start_new_session": True}
    running = asyncio.ensure_future(anyio.run_process(command, **options))
    shown, code = await terminal.question()
    terminal.type(code)
    done = await running

    assert "Caller: lab-agent" in shown
    assert done.stdout.decode().splitlines()[-1] == "Suspended VM 200"
    assert done.stderr == b""
    events = map(json.loads, (tmp_path / "homelab-audit.jsonl").read_text().splitlines())
    assert [(event["code"], event["arguments"]) for event in events] == [
        ("allowed", {"vmid": 105}),
        ("denied", {"vmid": 105}),
        ("allowed", {"vmid": 300, "memory": 49152}),
        ("rate_limited", {"vmid": 301, "memory": 49152}),
        ("prerequisite_missing", {"vmid": 200}),
        ("prerequisite_missing", {"vmid": 300}),
        ("allowed", {"vmid": 300}),
        ("allowed", {"vmid": 300}),
        ("allowed", {"vmid": 200}),
    ]
