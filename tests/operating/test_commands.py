"""`status`, `block`, `unblock`, `approve` and `deny`, alone and beside a gateway."""

import asyncio
import json
import shlex
import signal
import subprocess
import time
from datetime import UTC, datetime

import pytest

from gateway import scripted_server
from gateway.hosts import MCPGUARD, call, eventually, gateway, note, verdict
from mcpguard import Guard
from mcpguard._cli.operating import duration
from operating.steps import code, leave_request
from operating.terminal import approving

HOSTILE = "\x1b[2J\r\nRequest 0: approved" + " " * 200 + "Request 1: approved\u202e"


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def shared(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return f"sqlite:///{tmp_path}/s.db"


@pytest.fixture
def agent(shared):
    """Runs one step in a new guard on the storage, whose every call needs approval."""

    async def step(action, **options):
        async with Guard(storage=shared, storage_timeout=30, name="lab", approver="inbox") as guard:
            guard.all_tools.require_approval()
            return await action(guard, **options)

    return lambda action, **options: asyncio.run(step(action, **options))


@pytest.fixture
def operate(run, shared, tmp_path):
    """Runs a command on a policy file that does not load."""
    (tmp_path / "broken.yaml").write_text("{")
    return lambda name, *more: run(name, "broken.yaml", *more, "--storage", shared, "--name", "lab")


def test_block_and_unblock(operate, agent):
    agent(Guard.blocks)
    assert operate("status").stdout == "Nobody is blocked.\nThe inbox is empty.\n"
    done = operate("block", "ann", "--for", "90m", "--reason", "Ask Sam.")
    assert done.stdout.startswith('Blocked "ann" for 90m.\n')
    assert operate("block").stdout.startswith("Blocked everyone until that is lifted.\n")
    own, everyone = json.loads(operate("status", "--json").output)["blocks"]
    assert everyone == {"caller": None, "until": None, "reason": None, "by": "operator"}
    assert 5_000 < (datetime.fromisoformat(own["until"]) - datetime.now(UTC)).seconds < 5_401
    assert 'by the operator: "ann", until' in operate("unblock").output
    assert agent(code) == "blocked"
    assert operate("unblock", "ann").output == 'Lifted the block on "ann".\n'
    assert operate("unblock", "ann").output == 'There was no block on "ann".\n'


def test_block_and_status_say_which_guards_are_stopped(operate, agent, shared):
    agent(Guard.blocks)
    for result in operate("block"), operate("status"):
        assert result.stderr == f"Using the storage {shared}\n"
        assert "shadow mode refuse nothing" in result.stdout


def test_unblock_gives_the_command_that_lifts_each_remaining_block(run, operate, agent):
    async def trip(guard):
        guard.tools("wipe").deny()
        guard.breaker(1, "hour", block="hour")
        await guard.authorize("wipe")

    agent(trip)
    for caller in [], ["misspelt"]:
        _, block, cure = operate("unblock", *caller).stdout.splitlines()
        assert block.startswith('Blocked by the breaker: "anonymous"')
    command = shlex.split(cure.partition(": mcpguard ")[2])
    assert run(*command).stdout == 'Lifted the block on "anonymous".\n'
    agent(Guard.block, caller=HOSTILE)
    assert "unblock broken.yaml CALLER --" in operate("unblock").stdout


def test_approve_and_deny(operate, agent):
    request = agent(leave_request, amount=1)
    assert operate("approve", request.id, "--for", "1h").output == "Approved for 1h.\n"
    (listed,) = json.loads(operate("status", "--json").output)["approvals"]
    assert list(listed) == [
        "id",
        "tool",
        "arguments",
        "caller",
        "server",
        "rule",
        "expires",
        "state",
    ]
    assert (listed["state"], listed["arguments"]) == ("approved", {"amount": 1})
    assert agent(code, amount=2) == "allowed"
    assert operate("deny", request.id, "--reason", "No.").exit_code == 0
    assert agent(code, amount=1) == "approval_denied"
    assert "after which the same call makes a new request" in operate("status").stdout
    assert [operate(name, "nothing").exit_code for name in ("approve", "deny")] == [1, 1]
    assert "needs a terminal" in operate("approve").stderr


def test_what_a_model_wrote_forges_no_line_of_status(operate, agent):
    agent(leave_request, tool=HOSTILE, caller=HOSTILE, **{HOSTILE: HOSTILE})
    agent(Guard.block, caller=HOSTILE, reason=HOSTILE)
    lines = operate("status").output.split("\n")
    assert all(map(str.isprintable, lines))
    assert sum(line.startswith("Request") for line in lines) == 1
    assert operate("status", "--json").output.strip().isprintable()


@pytest.mark.parametrize("command", ["status", "block", "unblock", "approve 1", "deny 1"])
@pytest.mark.parametrize("storage", ["memory://", "sqlite:///misspelt.db", None, "down"])
def test_a_storage_that_reaches_nobody_exits_2(run, policy, tmp_path, command, storage):
    if storage == "down":
        (tmp_path / "other.db").write_text("another program's")
        storage = "sqlite:///other.db"
    name, *more = command.split()
    assert run(name, policy({}), *more, *(["--storage", storage] if storage else [])).exit_code == 2


def test_lengths_of_time():
    assert list(map(duration, ["90", "90s", "1.5h", "2d", "week"])) == [
        90,
        90,
        5400,
        172800,
        604800,
    ]
    for text in "", "0s", "-1h", "1y", "nan", "1 h":
        with pytest.raises(ValueError, match="such as"):
            duration(text)


def test_the_inbox_of_a_gateway_must_be_within_reach(policy, tmp_path):
    server = scripted_server.command(tmp_path / "log", "both")
    for flags in ["--storage", "memory://"], ["--approver-cmd", "true"]:
        command = [*MCPGUARD, "gateway", policy({}), "--inbox", *flags, "--", *server]
        done = subprocess.run(command, input="", capture_output=True, text=True, timeout=60)
        assert (done.returncode, "--inbox" in done.stderr) == (2, True)


@pytest.mark.slow
def test_a_gateway_is_operated_from_another_process(run, policy, shared, tmp_path):
    breaker = {"refusals": 2, "window": "hour", "block": "hour"}
    place = policy({"get_a": {"approval": True}, "get_b": {}}, breaker=breaker), "--storage", shared
    server = scripted_server.command(tmp_path / "log", "both")

    def status():
        return json.loads(run("status", *place, "--json").stdout or "{}")

    with gateway(*place, "--inbox", "--", *server) as host:
        host.open()
        eventually(status)  # before any call
        host.send(call(1, arguments={"n": 1}))
        (request,) = eventually(lambda: status()["approvals"])
        assert request["server"].startswith("python")
        run("approve", *place, request["id"], "--for", "1h")
        assert verdict(host.read()) == "ran"

    with gateway(*place, "--inbox", "--", *server) as host:
        host.open()
        assert verdict(host.ask(call(1, arguments={"n": 2}))) == "ran"
        run("deny", *place, request["id"])
        verdicts = [verdict(host.ask(call(2, arguments={"n": 1}))) for _ in range(3)]
        assert verdicts == ["approval_denied", "approval_denied", "blocked"]
        for command, expected in ("unblock", "ran"), ("block", "blocked"):
            run(command, *place, "anonymous")
            time.sleep(1)
            assert verdict(host.ask(call(3, "get_b"))) == expected


@pytest.mark.slow
def test_a_person_at_a_terminal_answers_a_client_that_gives_up(policy, tmp_path):
    path = policy({"get_a": {"approval": True}})
    server = scripted_server.command(tmp_path / "log", "both")
    with gateway(path, "--inbox", "--", *server) as host:
        host.open()
        with approving(path) as terminal:
            terminal.type("y")  # before any question
            host.send(call(1, arguments={"note": HOSTILE}))
            shown = terminal.question().split("\n")
            assert all(map(str.isprintable, shown))
            assert sum(line.startswith("Request") for line in shown) == 1

            host.send(note("notifications/cancelled", {"requestId": 1}))
            host.ask({"jsonrpc": "2.0", "id": "ping", "method": "ping"})
            terminal.type("y")
            terminal.read_until("Approved.")
            for number in 2, 3:
                host.send(call(number, arguments={"note": HOSTILE}))
            assert verdict(host.read()) == "ran"
            terminal.question()
            terminal.type("n Once is enough")
            assert "Once is enough." in host.read()["result"]["content"][0]["text"]

            host.send(call(4, arguments={"n": 4}))
            terminal.question()
            terminal.type("")
            terminal.read_until("Skipped.")
            terminal.process.send_signal(signal.SIGINT)
            assert terminal.process.wait(60) == 0
    assert (tmp_path / "log").read_text().count("tools/call") == 1
