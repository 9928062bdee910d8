"""The examples that use the inbox."""

import asyncio
import json
import re
import subprocess
import sys

import anyio
import pytest

from mcpguard import Guard
from operating.terminal import approving
from support import ROOT, needs_mcp2

EXAMPLES = ROOT / "examples"


async def test_a_program_answers_as_a_chat_bot_would(tmp_path):
    storage = f"sqlite:///{tmp_path}/s.db"
    command = sys.executable, EXAMPLES / "chat_approver.py", storage
    bot = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1)

    async def reply(vmid, message):
        call = asyncio.ensure_future(guard.authorize("stop", {"vmid": vmid}))
        posted = (await bot.stdout.readuntil(b"REASON'.\n")).decode()
        assert f'Arguments: {{"vmid": {vmid}}}' in posted
        request_id = re.search(r"'yes (\w+)'", posted)[1]
        bot.stdin.write(f"hello\nyes nothing\n{message.format(request_id)}\n".encode())
        return await call

    try:
        with anyio.fail_after(60):
            async with Guard(storage=storage, storage_timeout=30, approver="inbox") as guard:
                guard.tools("stop").require_approval()
                assert await reply(200, "yes {}")
                assert "It is in use." in (await reply(201, "no {} It is in use")).message
    finally:
        bot.stdin.close()
        await bot.communicate()
    assert bot.returncode == 0


@needs_mcp2
@pytest.mark.slow
def test_the_homelab_agent_waits_for_the_command_that_it_prints(tmp_path):
    command = [sys.executable, EXAMPLES / "homelab/agent.py"]
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **streams) as agent:
        _, printed, _, _ = (agent.stdout.readline() for _ in range(4))
        with approving(*printed.split()[2:], cwd=tmp_path) as terminal:
            assert "Caller: lab-agent" in terminal.question()
            terminal.type("y")
            terminal.read_until("Approved.")
        assert agent.stdout.read().splitlines()[-1] == "Suspended VM 200"
        assert agent.stderr.read() == ""

    lines = (tmp_path / "homelab-audit.jsonl").read_text().splitlines()
    events = [event for event in map(json.loads, lines) if event["code"] != "approval_pending"]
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
    assert events[-1]["approved"] is True
