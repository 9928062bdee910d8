"""The record of calls."""

import asyncio
import contextlib
import enum
import json
import logging
import os
import resource
import stat
import subprocess
import sys
import uuid
from datetime import UTC, datetime

import anyio
import pydantic
import pytest
import structlog

from mcpguard import Guard, PolicyError, PolicyViolation
from mcpguard._observe.audit import Audit, AuditedCall


async def event_for(arguments, *paths, tool="a"):
    events = []
    await Guard(audit=events.append, audit_args=paths).authorize(tool, arguments)
    return events[0]


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


async def test_version_1_of_the_event(tmp_path):
    policy = {"version": "1", "default": "allow", "tools": {"a": {"action": "deny"}}}
    guard = Guard.from_dict(policy, audit=tmp_path / "log", audit_args=["args.vmid"])
    await guard.authorize("a", {"vmid": 7, "name": "web"}, caller="bot")
    (event,) = lines(tmp_path / "log")
    assert datetime.fromisoformat(event.pop("time")).tzinfo == UTC
    assert uuid.UUID(event.pop("id"))
    assert event.pop("duration_ms") >= 0
    assert len(event.pop("policy")) == 22
    assert event == {
        "version": 1,
        "event": "tool_call",
        "tool": "a",
        "caller": "bot",
        "code": "denied",
        "rule": "policy: tools.a.action",
        "outcome": "refused",
        "argument_names": ["name", "vmid"],
        "arguments": {"vmid": 7},
        "shadow": False,
    }


async def test_each_way_that_a_call_ends_has_its_own_outcome():
    events, started = [], anyio.Event()
    guard = Guard(audit=events.append)

    @guard.deny_if("args.how", "eq", "badly")
    async def act(how: str):
        if how == "raise":
            raise ValueError("hunter2")
        if how == "hang":
            started.set()
            await anyio.sleep_forever()
        return {"isError": how == "fail", "text": "hunter2"}

    for how in "well", "badly", "fail", "raise":
        with contextlib.suppress(ValueError, PolicyViolation):
            await act(how)
    hanging = asyncio.create_task(act("hang"))
    await started.wait()
    hanging.cancel()
    await asyncio.wait([hanging])
    await guard.authorize("other")
    outcomes = "ok refused tool_error exception cancelled authorized"
    assert [event["outcome"] for event in events] == outcomes.split()
    assert "hunter2" not in json.dumps(events)


@pytest.mark.parametrize(
    ("path", "logged"),
    [
        ("args.vm.id", {"vm": {"id": 1}}),
        ("args.disks.*.size", {"disks": [{"size": 2}, None]}),
        ("args.disks.size", {"disks": None}),
        ("args.absent", {}),
    ],
)
async def test_only_the_chosen_values_are_logged(path, logged):
    arguments = {"vm": {"id": 1, "name": "web"}, "disks": [{"size": 2, "pool": "a"}, 3]}
    assert (await event_for(arguments, path))["arguments"] == logged


@pytest.mark.parametrize(
    ("arguments", "path"),
    [
        ({"password": "hunter2"}, "args.password"),
        ({"a": [{"b": {"API-Key": "hunter2"}}]}, "args.a"),
        ({"credentials": {"user": "hunter2"}}, "args.credentials.user"),
        ({"config": '{"cipassword": "hunter2"}'}, "args.config"),
        ({"url": "redis://me:hunter2@db/0"}, "args.*"),
        ({"env": [{"name": "TOKEN", "value": "hunter2"}]}, "args.env.*.value"),
        ({"command": "DB_PASSWORD=hunter2 psql; mysql -phunter2"}, "args.command"),
        ({"command": "curl -H 'Authorization: Basic hunter2' -u me:hunter2 a"}, "args"),
        ({"words": ["login", "--password", "hunter2"]}, "args.words.*"),
        ({"content": "db:\n  password: hunter2\n"}, "args.content"),
        ({"note": "Use ghp_hunter2" + "a" * 30 + "."}, "args.note"),
        ({"kind": "Secret", "data": {"a": "hunter2"}}, "args.data"),
        ({"url": "postgres://me:12#hunter2@db"}, "args.url"),
    ],
)
async def test_secrets_are_masked_even_where_they_are_chosen(arguments, path):
    logged = json.dumps(await event_for(arguments, path))
    assert ("hunter2" in logged, "[masked]" in logged) == (False, True)


@pytest.mark.parametrize("arguments", [{"pin": 4711}, {"value": 4711, "name": "PASSWORD"}])
async def test_a_secret_number_is_masked(arguments):
    name = next(iter(arguments))
    assert (await event_for(arguments, f"args.{name}"))["arguments"] == {name: "[masked]"}


@pytest.mark.parametrize(
    "text",
    ["db_pwd=x " * 3_000, "-----BEGIN RSA " + "PRIVATE KEY-----\n"],
    ids=["too long with its masks", "a piece of a key"],
)
async def test_a_value_that_cannot_be_masked_is_left_out_and_the_rest_is_logged(text):
    event = await event_for({"text": text, "vm": "web"}, "args")
    assert (event["arguments"], event["truncated"]) == ({"vm": "web"}, True)


async def test_arguments_past_the_limits_are_not_logged():
    deep = json.loads("[" * 70 + "]" * 70)
    assert (await event_for({"a": deep}, "args.a"))["arguments"] == {}


async def test_the_digest_follows_the_rules():
    events = []
    one, two = Guard(audit=events.append), Guard(audit=events.append)
    one.tools("a").deny().quota(1, "day")
    two.tools("a").quota(1, "day").deny()
    await one.authorize("b")
    await two.authorize("b")
    two.tools("c").hide()
    await two.authorize("b")
    first, same, changed = (event["policy"] for event in events)
    assert first == same != changed


async def test_the_file_is_private_and_any_text_stays_on_its_line(tmp_path):
    path, text = tmp_path / "log", 'a\n{"forged": 1}\r\u2028\x00\ud800\x1b'
    path.write_text('{"torn')
    path.chmod(0o666)
    guard = Guard(audit=str(path), audit_args=["args.*"])
    await guard.authorize(text, {text: [text, float("nan")]}, caller=text)
    await guard.authorize(["no name"], "no object")
    _, first, second = path.read_text().splitlines()
    assert json.loads(first, parse_constant=pytest.fail)["tool"] == text
    assert json.loads(second)["tool"] is None
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


async def test_the_file_follows_rotation(tmp_path):
    guard = Guard(audit=tmp_path / "log")
    (tmp_path / "log").rename(tmp_path / "old")
    await guard.authorize("a")
    assert len(lines(tmp_path / "log")) == 1
    assert stat.S_IMODE((tmp_path / "log").stat().st_mode) == 0o600


async def test_a_write_that_is_cut_short_spoils_no_later_line(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # the limit would cut a .pyc short too
    guard, limits = Guard(audit=tmp_path / "log"), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20, limits[1]))
    try:
        assert await guard.authorize("a")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    await guard.authorize("b")
    assert json.loads((tmp_path / "log").read_text().splitlines()[1])["tool"] == "b"
    assert "audit_failed" in caplog.text


WRITER = """
import asyncio, sys
from mcpguard import Guard
async def main():
    guard = Guard(audit=sys.argv[1], audit_args=["args.text"])
    for _ in range(100):
        await guard.authorize("a", {"text": "x" * 20_000})
asyncio.run(main())
"""


@pytest.mark.slow
def test_several_processes_share_a_file(tmp_path):
    path = tmp_path / "log"
    writers = [subprocess.Popen([sys.executable, "-c", WRITER, path]) for _ in range(3)]
    assert [writer.wait() for writer in writers] == [0] * 3
    assert len({event["id"] for event in lines(path)}) == 300


def test_a_line_that_is_being_written_is_not_taken_for_a_torn_one(tmp_path):
    path, guards = tmp_path / "log", []
    writer = subprocess.Popen([sys.executable, "-c", WRITER.replace("20_000", "200_000"), path])
    while writer.poll() is None:
        if path.exists() and len(guards) < 1_000:
            guards.append(Guard(audit=path))
    for guard in guards:
        asyncio.run(guard.authorize("b"))
    assert len(lines(path)) == 100 + len(guards)


async def test_a_structlog_logger_is_a_sink():
    with structlog.testing.capture_logs() as logs:
        await Guard(audit=structlog.get_logger()).authorize("a")
    assert [(entry["event"], entry["tool"]) for entry in logs] == [("tool_call", "a")]


async def test_a_failing_sink_changes_no_verdict(caplog):
    guard = Guard(audit=lambda event: 1 / 0)
    guard.tools("b").deny()
    assert [(await guard.authorize(tool)).code for tool in "ab"] == ["allowed", "denied"]
    assert caplog.text.count("audit_failed") == 2


async def test_without_a_sink_only_refusals_are_logged_and_not_to_stdout(caplog, capsys):
    caplog.set_level(logging.DEBUG, "mcpguard")
    guard = Guard()
    guard.tools("b").deny()
    await guard.authorize("a")
    await guard.authorize("b", {"password": "hunter2"})
    assert [(r.name, json.loads(r.message)["tool"]) for r in caplog.records] == [("mcpguard", "b")]
    assert "hunter2" not in caplog.text
    assert capsys.readouterr().out == ""


async def nothing(event): ...


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"audit": nothing}, TypeError),
        ({"audit": True}, TypeError),
        ({"audit": "/no/such/folder/log"}, OSError),
        ({"audit_args": "args.vmid"}, TypeError),
        ({"audit_args": ["vmid"]}, PolicyError),
    ],
)
def test_a_sink_that_cannot_work_fails_at_once(options, error):
    with pytest.raises(error):
        Guard(**options)


async def test_a_value_is_logged_whatever_lies_beside_it():
    class Unreadable(dict):
        def __iter__(self):
            raise AssertionError("only the chosen values are read")

        items = values = keys = __iter__

    deep = json.loads("[" * 70 + "]" * 70)
    event = await event_for({"deep": deep, "other": Unreadable(), "vmid": 7}, "args.vmid")
    assert event["arguments"] == {"vmid": 7}
    assert "truncated" not in event


@pytest.mark.parametrize("large", ["x" * 40_000, [0] * 40_000, json.loads("[" * 70 + "]" * 70)])
@pytest.mark.parametrize("paths", [["args.vm.*"], ["args.vm.large", "args.vm.id"]])
async def test_a_value_that_does_not_fit_hides_no_other(large, paths):
    event = await event_for({"vm": {"large": large, "id": 7}}, *paths)
    assert (event["arguments"], event["truncated"]) == ({"vm": {"id": 7}}, True)


async def test_paths_that_overlap_make_one_copy():
    arguments = {"disks": [{"size": 2, "pool": "a", "bus": 0}, 3], "vm": {"id": 1}}
    paths = "args.disks.*.size", "args.disks.*.pool", "args.disks.x", "args.vm", "args.vm.id.x"
    logged = {"disks": [{"size": 2, "pool": "a"}, None], "vm": {"id": 1}}
    assert (await event_for(arguments, *paths))["arguments"] == logged


async def test_a_model_is_logged_as_it_was_before_the_tool_ran():
    class Header(pydantic.BaseModel):
        name: enum.Enum("Name", {"key": "API_KEY"})
        value: str
        hosts: list[str]

    events = []
    guard = Guard(audit=events.append, audit_args=["args.header.value", "args.header.hosts"])

    @guard.quota(1, "day")
    async def send(header: Header):
        header.hosts.clear()

    await send(Header(name="API_KEY", value="hunter2", hosts=["a"]))
    assert events[0]["arguments"] == {"header": {"value": "[masked]", "hosts": ["a"]}}


WIDE = "\U0001f600"  # twelve bytes, once it is escaped


@pytest.mark.parametrize("paths", [["args.*"], ["args.*.*", "args.*.*.a", "args.*"]])
@pytest.mark.parametrize(
    "value", [WIDE * 2_000, [1.5e-300] * 1_500, [[]] * 3_000, [{"pin": 1}] * 900, 10**1000]
)
async def test_an_event_is_at_most_64_kib(tmp_path, value, paths):
    arguments = {"a": value} | {f"{n}{WIDE * (600 if n % 9 else 1)}": value for n in range(300)}
    guard = Guard(audit=tmp_path / "log", audit_args=paths)
    await guard.authorize(WIDE * 600, arguments, caller=WIDE * 600)
    assert (tmp_path / "log").stat().st_size <= 64 * 1024
    assert lines(tmp_path / "log")[0]["truncated"] is True


def test_an_event_says_when_its_call_was_not_counted():
    events = []
    audit = Audit(events.append, [], shadow=False)
    for counted in True, False:
        call = AuditedCall("a", "b", None, 0, audit.note({}), "", "allowed", None, counted, False)
        audit.record(call, "ok")
    assert [event.get("counted") for event in events] == [None, False]
    assert uuid.UUID(events[0]["id"]).version == 4


async def test_a_named_pipe_keeps_events_until_its_reader_comes(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    guard = Guard(audit=path)
    for batch in range(1_000), range(1_000, 1_003):  # the first is more than a pipe holds
        for n in batch:
            assert await guard.authorize(str(n))
        with path.open() as reader:
            assert [json.loads(reader.readline())["tool"] for _ in batch] == [*map(str, batch)]


async def test_a_named_pipe_can_be_made_anew(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    guard = Guard(audit=path)
    path.unlink()
    os.mkfifo(path)
    await guard.authorize("a")
    with path.open() as reader:
        assert json.loads(reader.readline())["tool"] == "a"


async def test_a_named_pipe_that_nobody_reads_has_a_bounded_backlog(tmp_path, caplog):
    os.mkfifo(path := tmp_path / "pipe")
    guard = Guard(audit=path, audit_args=["args.text"])
    for _ in range(300):
        assert await guard.authorize("a", {"text": "x" * 30_000})
    dropped = caplog.text.count("audit_failed")
    assert 0 < dropped < 100
    with path.open() as reader:
        assert all(json.loads(reader.readline()) for _ in range(300 - dropped))


REFUSER = """
import asyncio, logging, multiprocessing, sys
from mcpguard import Guard
guard = Guard(audit_args=["args.text"])
guard.tools("a").deny()
def refuse(times, size=500):
    async def calls():
        for _ in range(times):
            assert not await guard.authorize("a", {"text": "x" * size})
    asyncio.run(calls())
"""
SET_UPS = {
    "none": "",
    "basic": "logging.basicConfig(format='%(message)s')",
    "sdk": "import mcp.server as s; (getattr(s, 'MCPServer', None) or s.FastMCP)('x')",
}


def refuser(*statements):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    program = "\n".join([REFUSER, *statements])
    return subprocess.Popen([sys.executable, "-W", "ignore", "-c", program], text=True, **pipes)


@pytest.mark.slow
@pytest.mark.parametrize("set_up", SET_UPS)
def test_a_stderr_that_nobody_reads_holds_up_neither_calls_nor_the_exit(set_up):
    with refuser(SET_UPS[set_up], "refuse(1_000)") as process:
        try:
            assert process.wait(60) == 0
        finally:
            process.kill()


def test_lines_that_find_no_room_are_counted():
    with refuser("refuse(400, 30_000)", "print(flush=True)", "sys.stdin.read()") as process:
        process.stdout.readline()
        *refusals, last = map(json.loads, process.communicate()[1].splitlines())
    assert last == {"event": "lines_dropped", "count": 400 - len(refusals)}


def test_no_line_is_lost_or_repeated_at_an_exit_or_a_fork():
    child = "child = multiprocessing.get_context('fork').Process(target=refuse, args=[200])"
    with refuser("refuse(300)", child, "child.start()", "child.join()", "refuse(100)") as process:
        ids = [json.loads(line)["id"] for line in process.communicate()[1].splitlines()]
    assert len(ids) == len(set(ids)) == 600


def test_handlers_keep_their_format_level_and_other_records(tmp_path):
    set_up = f"""
quiet, file = logging.StreamHandler(), logging.FileHandler({str(tmp_path / "log")!r})
quiet.setLevel("ERROR")
logging.basicConfig(format="%(name)s!", handlers=[logging.StreamHandler(), quiet, file])
"""
    with refuser(set_up, "refuse(1)", "logging.warning('')") as process:
        assert sorted(process.communicate()[1].split()) == ["mcpguard!", "root!"]
    assert (tmp_path / "log").read_text().split() == ["mcpguard!", "root!"]


def test_without_a_sink_or_a_logger_no_event_is_wanted(caplog):
    audit = Audit(None, [], shadow=False)
    assert [audit.wants(code) for code in ("denied", "allowed", None)] == [True, False, False]
    caplog.set_level(logging.ERROR, "mcpguard")
    assert not audit.wants("denied")
