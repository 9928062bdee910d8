"""The diagnostic log, and what it takes from structlog."""

import json
import subprocess
import sys
import uuid

import pytest
import structlog
from structlog.contextvars import bound_contextvars

from mcpguard import Guard


async def refuse(**options):
    guard = Guard(**options)
    guard.tools("a").deny()
    assert not await guard.authorize("a", caller="bot")


def run(*statements):
    command = [sys.executable, "-c", "\n".join([START, *statements])]
    return subprocess.run(command, capture_output=True, text=True, check=True)


START = """
import asyncio, logging, sys, mcpguard
guard, logger = mcpguard.Guard(), logging.getLogger("mcpguard")
guard.tools("a").deny()
"""
REFUSE = "asyncio.run(guard.authorize('a'))"


async def test_a_line_carries_what_the_program_has_bound(logged):
    request = uuid.uuid4()
    with bound_contextvars(request_id=request, attempt=2):
        await refuse()
    await refuse()
    inside, outside = logged("tool_call")
    assert (inside["request_id"], inside["attempt"]) == (str(request), 2)
    assert "request_id" not in outside


@pytest.mark.parametrize("name", ["event", "caller", "code", "server", "counted", "exception"])
async def test_a_bound_name_neither_overwrites_nor_forges_a_field(logged, name):
    with bound_contextvars(**{name: "theirs", f"context_{name}": "theirs too"}):
        await refuse()
    (line,) = logged("tool_call")
    assert line.get(name) != "theirs"
    assert {"theirs", "theirs too"} <= {line[key] for key in line if key.startswith("context_")}


async def test_no_bound_value_spoils_the_line_or_shows_a_secret(caplog):
    class Unprintable:
        def __str__(self):
            raise ValueError

    circle = []
    circle.append(circle)
    odd = {"a": circle, "b": Unprintable(), "c": {(1,): 1}, "d": float("nan"), "exc_info": True}
    with bound_contextvars(password="hunter2", user={"token": "hunter2"}, **odd):
        await refuse()
    assert json.loads(caplog.messages[0], parse_constant=pytest.fail)["code"] == "denied"
    assert "hunter2" not in caplog.text


async def test_an_audit_file_keeps_its_own_fields(tmp_path):
    with bound_contextvars(request_id="r1"):
        await refuse(audit=tmp_path / "log")
    assert "r1" not in json.loads((tmp_path / "log").read_text()).values()


async def test_an_error_has_its_traceback_and_the_context(logged):
    with bound_contextvars(request_id="r1"):
        await refuse(audit=lambda event: 1 / 0)
    (line,) = logged("audit_failed")
    assert line["request_id"] == "r1"
    assert line["exception"].endswith("ZeroDivisionError: division by zero")


async def test_the_programs_structlog_configuration_changes_nothing(logged):
    with structlog.testing.capture_logs() as theirs:
        await refuse()
    assert (theirs, len(logged("tool_call"))) == ([], 1)


def test_structlog_is_loaded_by_the_first_line_and_prints_nothing():
    loaded = "print('structlog' in sys.modules, *sorted(m for m in sys.modules if '._obs' in m))"
    process = run("asyncio.run(guard.authorize('b'))", loaded, REFUSE, loaded)
    before, after = process.stdout.splitlines()
    assert before == "False mcpguard._observe mcpguard._observe.audit mcpguard._observe.log"
    assert after.startswith("True")
    assert json.loads(process.stderr)["code"] == "denied"


def test_no_handler_or_logger_is_changed():
    state = """
print(logging.root.handlers[0].filters, logging.lastResort.filters, logger.filters, logger.handlers)
"""
    process = run("logging.basicConfig()", REFUSE, state)
    assert process.stdout == "[] [] [] []\n"
    assert process.stderr.startswith("WARNING:mcpguard:{")


@pytest.mark.parametrize(
    "silence",
    [
        "logging.root.handlers[0].addFilter(lambda record: False)",
        "logger.addFilter(lambda record: False)",
        "logger.disabled = True",
        "logger.propagate = False; logger.addHandler(logging.NullHandler())",
    ],
)
def test_the_usual_ways_to_silence_a_logger_work(silence):
    assert run("logging.basicConfig()", silence, REFUSE).stderr == ""
