"""What goes wrong on Windows alone. `make test-windows` runs these, and so does any other system
where it can, which shows that they ask for nothing but the usual behaviour."""

import ctypes
import json
import subprocess
import sys

import pytest

from gateway import scripted_server
from gateway.hosts import call, eventually, gateway, is_gone, on_stdio, pid, verdict
from mcpguard._gateway.hosts.command_lines import own_program

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="needs Windows")

ARGUMENTS = [
    *("*.json", "~", "a&b", "a|b", "a>b", "(a)", "^a", "a b", "", "a=b,c;d", "Müller"),
    *("%PATH%", "100%", "$PATH", "!PATH!", "C:\\a b\\", '{"a": "b & c"}', 'a\\"&b'),
]
RECORDER = """
import json, runpy, sys
_, record, server, log, *arguments = sys.argv
with open(record, "w") as file:
    json.dump(arguments, file)
sys.argv = [server, log]
runpy.run_path(server, run_name="__main__")
"""
LAUNCHER = """
import subprocess, sys
stubborn = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
with open(sys.argv[1], "w") as file:
    print(stubborn.pid, file=file)
subprocess.run(sys.argv[2:])
"""
WRITER = """
import asyncio, sys
from mcpguard import Guard

async def main():
    guard = Guard(audit=sys.argv[1])
    print(flush=True)
    sys.stdin.read()
    for number in range(1000):
        await guard.authorize(f"tool_{number}", caller=sys.argv[2])

asyncio.run(main())
"""


@pytest.fixture
def recorder(tmp_path):
    """A server that writes down the arguments which follow this command."""
    (tmp_path / "recorder.py").write_text(RECORDER)
    files = "recorder.py", "record", scripted_server.__file__, "log"
    return [sys.executable, *(str(tmp_path / name) for name in files)]


def arguments_through(command, policy, tmp_path):
    with on_stdio([own_program(), "gateway", policy, "--", *command], cwd=tmp_path) as host:
        assert verdict(host.ask(call(1))) == "ran"
    return json.loads((tmp_path / "record").read_text())


def test_a_program_gets_its_arguments_as_they_were_given(recorder, policy, tmp_path):
    assert arguments_through([*recorder, *ARGUMENTS], policy({"get_a": {}}), tmp_path) == ARGUMENTS


@on_windows
@pytest.mark.parametrize("name", ["launch", "my tools\\launch", "my tools\\launch.cmd"])
def test_so_does_one_behind_a_batch_file(recorder, policy, tmp_path, monkeypatch, name):
    folder = tmp_path / "my tools"
    folder.mkdir()
    (folder / "launch.cmd").write_text(f"@{subprocess.list2cmdline(recorder)} %*\n")
    (folder / "launch").write_text("#!/bin/sh\n")  # npm puts one beside npx.cmd
    (tmp_path / "launch.cmd").write_text("@exit 1\n")  # in the working folder, so not meant
    monkeypatch.setenv("PATH", str(folder), prepend=";")
    # Wine's cmd.exe expands what `%*` gives a second time, whoever has started it.
    is_wine = hasattr(ctypes.windll.ntdll, "wine_get_version")
    arguments = [word for word in ARGUMENTS if not (is_wine and "%" in word)]
    assert arguments_through([name, *arguments], policy({"get_a": {}}), tmp_path) == arguments


@on_windows
def test_a_line_break_for_a_batch_file_is_refused(run, tmp_path):
    (tmp_path / "launch.cmd").write_text("@exit 0\n")
    result = run("scan", "--", "launch.cmd", "a\necho b")
    assert result.exit_code == 2 and "line break" in result.stderr


@pytest.mark.parametrize("ending", ["leave", pytest.param("kill", marks=on_windows)])
def test_all_that_the_server_started_ends_with_the_gateway(policy, tmp_path, ending):
    launcher = [sys.executable, "-c", LAUNCHER, tmp_path / "pid"]
    server = scripted_server.command(tmp_path / "log")
    with gateway(policy({"get_a": {}}), "--", *launcher, *server) as host:
        processes = [pid(host.ask(call(1))), int((tmp_path / "pid").read_text())]
        assert not any(map(is_gone, processes))
        host.leave() if ending == "leave" else host.process.kill()
        eventually(lambda: all(map(is_gone, processes)))


@on_windows
def test_three_processes_lose_no_event_in_one_audit_file(tmp_path):
    log, pipes = tmp_path / "audit.jsonl", {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, log, n], **pipes) for n in "abc"]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:  # they all start at once
        writer.stdin.close()
    for writer in writers:
        with writer:
            assert writer.wait() == 0
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert len({(event["caller"], event["tool"]) for event in events}) == len(events) == 3000
