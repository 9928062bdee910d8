"""`mcpguard report` and `mcpguard scan --log`."""

import json
import random
import tracemalloc
from pathlib import Path

import pytest
from click.testing import CliRunner

from advisor.catalogs import tool
from mcpguard import Guard
from mcpguard._advisor import report
from mcpguard._advisor.logs import LoggedCall
from mcpguard._cli import main

SAMPLES = Path(__file__).with_name("samples")


def event(tool="get_a", at="01T10:00:00", **fields):
    base = {"version": 1, "time": f"2026-12-{at}+00:00", "tool": tool, "caller": "ann"}
    return base | {"code": "allowed", "rule": None, "outcome": "ok", "shadow": False} | fields


def refusal(tool, code="denied", **fields):
    return event(tool, **{"code": code, "rule": "p.yaml:3", "outcome": "refused", **fields})


@pytest.fixture
def log(tmp_path):
    def log(*lines, name="audit.jsonl"):
        data = (line if isinstance(line, bytes) else json.dumps(line).encode() for line in lines)
        (tmp_path / name).write_bytes(b"".join(line + b"\n" for line in data))
        return name

    return log


@pytest.fixture
def summary(run):
    return lambda *logs: json.loads(run("report", "--json", *logs).stdout)


def test_the_tables(run, log):
    name = log(
        *[event(server="db")] * 2,
        event(server="db", at="01T10:01:00", caller="bob", outcome="tool_error"),
        refusal("drop_a"),
        refusal("drop_a", outcome="ok", shadow=True),
        b'{"torn',
    )
    assert run("report", name).stdout.splitlines() == [
        "Calls from 2026-12-01 10:00 to 2026-12-01 10:01 UTC: 5",
        "Ran: 4. Refused: 1.",
        "Shadow mode would have refused or asked about: 1",
        "",
        "By tool",
        "SERVER  TOOL    CALLS  RAN  FAILED  REFUSED  WOULD REFUSE  BUSIEST MINUTE  BUSIEST DAY",
        "db      get_a       3    3       1        0             0               2            3",
        "-       drop_a      2    1       0        1             1               2            2",
        "",
        "By caller",
        "CALLER  SERVER  TOOL    CALLS  RAN  FAILED  REFUSED  WOULD REFUSE  BUSIEST MINUTE  BUSIEST DAY",  # noqa: E501
        "ann     db      get_a       2    2       0        0             0               2            2",  # noqa: E501
        "ann     -       drop_a      2    1       0        1             1               2            2",  # noqa: E501
        "bob     db      get_a       1    1       1        0             0               1            1",  # noqa: E501
        "",
        "Refusals",
        "CALLER  TOOL    REFUSED  WOULD REFUSE  CODE    RULE",
        "ann     drop_a        1             1  denied  p.yaml:3",
        "",
        "Lines that could not be read, and were left out: 1",
        '  audit.jsonl:6: {"torn',
    ]


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_it_reads_what_a_release_wrote(summary, release):
    found = summary(str(SAMPLES / f"audit-{release}.jsonl"))
    counts = [found[key] for key in ("calls", "ran", "refused", "would_refuse", "unreadable")]
    assert counts == [8, 6, 2, 2, 0]
    assert {row["code"] for row in found["rules"]} == {"denied", "rate_limited"}


async def test_it_reads_what_a_guard_writes(summary, tmp_path):
    guard = Guard(default="deny", audit=tmp_path / "log", audit_args=["args"])
    await guard.authorize("a\ud800" * 600, {"n": 1, "db": {"password": "x"}}, caller="b" * 600)
    await guard.authorize(["no name"], "no object")
    assert summary("log")["refused"] == 2
    first = json.loads((tmp_path / "log").read_text().splitlines()[0])
    assert first["arguments"] == {"n": 1, "db": {"password": "[masked]"}}


@pytest.mark.parametrize(
    ("fields", "counted"),
    [
        ({"approved": True}, {"ran", "approved"}),
        ({"outcome": "authorized", "new_field": []}, {"ran"}),
        ({"outcome": "exception"}, {"ran", "failed"}),
        ({"code": None, "outcome": "cancelled"}, set()),
        ({"code": "blocked", "outcome": "refused"}, {"refused"}),
        ({"code": "approval_pending", "outcome": "refused"}, {"refused"}),
        ({"code": "result_withheld"}, {"ran", "refused"}),
        ({"code": "approval_required", "shadow": True}, {"ran", "would_refuse"}),
    ],
)
def test_what_an_event_counts_as(summary, log, fields, counted):
    found = summary(log(event(**fields)))
    assert {key for key, value in found.items() if value == 1} == {"calls", *counted}


def test_a_prompt_is_not_the_tool_of_the_same_name(run, summary, log):
    name = log(event("a"), event("a", kind="prompt"), event("docs://a", kind="resource"))
    assert [row["kind"] for row in summary(name)["tools"]] == ["tool", "prompt", "resource"]
    assert "resource:docs://a" in run("report", name).stdout


def test_the_busiest_times_do_not_depend_on_the_order_of_events(summary, log):
    times = ["01T10:00:01"] * 3 + ["01T10:00:59"] + [f"02T0{hour}:00:00" for hour in range(5)]
    events = [event(at=at) for at in times] + [event() | {"time": "2026-12-01T12:00:30+02:00"}]
    events += [event(at="02T23:59:59")]
    random.Random(1).shuffle(events)
    (row,) = summary(log(*events[:5], name="a"), log(name="empty"), log(*events[5:]))["tools"]
    assert row["busiest_minute"] == {"calls": 5, "start": "2026-12-01T10:00:00+00:00"}
    assert row["busiest_day"] == {"calls": 6, "start": "2026-12-02T00:00:00+00:00"}


@pytest.mark.parametrize(
    "line",
    [
        *(b"text", b"[]", b"5", b"null", b'"time"', b"\xff\xfe", b"[" * 50_000, b"x" * 3_000_000),
        {"event": "storage_unavailable"},
        *(event(version=2), event(caller=None), event(caller=[]), event(tool={}), event(kind=5)),
        *(event(time="today"), event(time=5), event(time="2026-12-01T10:00"), event("a" * 513)),
        *(event(time="0001-01-01T00:00+05:00"), event(time="9999-12-31T23:59-05:00")),
    ],
    ids=lambda line: str(line)[:20],
)
def test_a_line_that_cannot_be_read_is_counted(summary, log, line):
    found = summary(log(event(), line, b"", event()))
    assert (found["calls"], found["unreadable"]) == (2, 1)
    assert found["unreadable_lines"][0]["line"] == 2


def test_a_log_with_no_event_is_an_error(run, log):
    good, bad, empty = log(event()), log(b"a,b", name="bad"), log(name="empty")
    for logs in [good, bad], [empty], ["absent"], ["."]:
        result = run("report", *logs)
        assert (result.exit_code, result.stdout) == (2, "")
        assert result.stderr.startswith(f"Error: {logs[-1]}: ")


def test_standard_input_with_a_byte_order_mark():
    text = f"\ufeff{json.dumps(event())}\r\n".encode()
    assert json.loads(CliRunner().invoke(main, ["report", "--json", "-"], text).stdout)["ran"] == 1


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_text_of_a_log_stays_text(run, log, flags):
    text = "\x1b]0;x\x07\x9b\u202e\ud800\x7f\r\nRan: 0"
    fields = dict.fromkeys(("caller", "server", "kind", "code", "rule", "outcome"), text)
    printed = run("report", *flags, log(event(text, **fields), b"\x1b]0;x\x07\r\xff")).stdout
    assert printed.replace("\n", "").isprintable()
    assert "\nRan: 0" not in printed


@pytest.mark.slow
def test_memory_stays_flat_when_every_call_has_a_new_name_and_minute():
    def peak(calls):
        tracemalloc.start()
        found = report.summarise(
            LoggedCall("ann", None, "tool", f"t{n}", "allowed", None, "ok", False, False, n)
            for n in range(calls)
        )
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert sum(row["calls"] for row in found["tools"]) == calls
        assert found["tools"][0]["others"]
        return most

    assert peak(4 * report.MAX_ROWS) < 1.1 * peak(2 * report.MAX_ROWS)


TOOLS = [tool(name) for name in ("get_a", "get_b", "set_a", "drop_a", "frob")]


@pytest.fixture
def drafted(run, save, log, tmp_path):
    def drafted(*events):
        source = "--tools", save("tools.json", TOOLS)
        result = run("scan", "--log", log(*events), "-o", "p.json", *source)
        Guard.from_file(tmp_path / "p.json")
        return json.loads((tmp_path / "p.json").read_text()), result.stderr

    return drafted


def test_a_draft_has_the_tools_that_ran_with_the_rules_of_their_class(drafted):
    policy, said = drafted(*map(event, ["get_a", "set_a", "drop_a", "frob", "unlisted", "*"]))
    assert policy["tools"] == {
        "get_a": {},
        "set_a": {"rate_limit": {"max": 30, "window": "minute"}},
    }
    assert (policy["default"], policy["hide"]) == ("deny", ["drop_a"])
    assert "'drop_a': it was used, but is hidden" in said
    assert "'frob': left out" in said


@pytest.mark.parametrize(
    "logged",
    [
        refusal("get_a"),
        refusal("get_a", outcome="ok", shadow=True),
        refusal("get_a", "approval_required", outcome="ok", shadow=True),
        refusal("get_a", "result_withheld", outcome="ok"),
        event(code=None, outcome="cancelled"),
        event(outcome="tool_error"),
        event(kind="prompt"),
    ],
)
def test_a_draft_learns_only_from_a_tool_call_that_was_allowed_and_worked(drafted, logged):
    assert list(drafted(logged, event("get_b"))[0]["tools"]) == ["get_b"]


def test_a_draft_says_when_it_mixes_servers(drafted):
    assert "several servers" in drafted(event(server="one"), event("get_b", server="two"))[1]


def test_no_draft_is_written_from_a_log_that_cannot_be_read(run, save, log, tmp_path):
    source = "--tools", save("tools.json", TOOLS)
    assert run("scan", "--log", log(b"text"), "-o", "p.json", *source).exit_code == 2
    assert run("scan", "--log", log(event()), *source).exit_code == 2
    assert not (tmp_path / "p.json").exists()
