"""The gateway's flags, POLICY as a Guard in Python, and the configuration that `scan` prints."""

import json
import shlex
import sys
from pathlib import Path

import pytest

from gateway import scripted_server
from gateway.hosts import call, eventually, is_gone, on_stdio, verdict

APPROVER = """
import json, os, sys, time
call = json.load(sys.stdin)
with open(sys.argv[1], "w") as file:
    json.dump([os.getpid(), call], file)
print("not for the protocol")
print(call["arguments"].get("say", ""))
print("thinking", file=sys.stderr, flush=True)
time.sleep(call["arguments"].get("sleep", 0))
sys.exit(call["arguments"]["status"])
"""
RULES = """
from mcpguard import Guard
from neighbour import LOWEST

print("loading")
approver = lambda call: open("asked", "w")
guard = Guard(default="deny", approver=approver, audit=print, shadow={shadow})
guard.tools("get_a").allow().require("args.vmid", "gte", LOWEST).validate(lambda call: True)
guard.tools("delete_a").allow().require_approval()
if __name__ == "__main__":
    raise SystemExit
"""


@pytest.fixture
def rules(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "neighbour.py").write_text("LOWEST = 100")

    def write(text=RULES, shadow=False):
        (tmp_path / "rules.py").write_text(text.format(shadow=shadow))
        return f"{tmp_path / 'rules.py'}:guard"

    return write


@pytest.mark.slow
def test_a_program_approves(through, policy, tmp_path):
    seen = tmp_path / "what it saw; $HOME"
    approver = shlex.join([sys.executable, "-c", APPROVER, str(seen)])
    path = policy({"get_a": {"approval": True}, "delete_a": {"approval": {"timeout": 3}}})
    host = through("stdio", path, "--approver-cmd", approver, "--caller", "ops", "--server", "lab")
    for status, code in (1, "approval_denied"), (2, "approval_unavailable"), (0, "ran"):
        assert verdict(host.ask(call(1, arguments={"status": status, "password": "x"}))) == code
    arguments = {"status": 0, "password": "[masked]"}
    assert json.loads(seen.read_text())[1] == {
        "tool": "get_a",
        "arguments": arguments,
        "caller": "ops",
        "server": "lab",
        "rule": "policy.json: tools.get_a.approval",
    }
    refused = host.ask(call(1, arguments={"status": 1, "say": "x" * 200_000 + "\nreason: Ask Sam"}))
    assert "was refused. Ask Sam. Do not retry" in refused["result"]["content"][0]["text"]
    assert verdict(host.ask(call(1, "delete_a", {"status": 0, "sleep": 100}))) == "approval_timeout"
    assert is_gone(json.loads(seen.read_text())[0])
    eventually(lambda: "mcpguard: approver: thinking" in host.said())


def test_the_caller_and_the_logged_arguments(through, policy, tmp_path):
    flags = "--caller", "ops", "--name", "lab", "--audit-arg", "args.a", "--audit-arg", "args.b"
    host = through("stdio", policy({"get_a": {}}), *flags, "--audit", tmp_path / "audit")
    host.ask(call(1, arguments={"a": 1, "b": 2, "c": 3}))
    event = json.loads(eventually((tmp_path / "audit").read_text))
    assert (event["caller"], list(event["arguments"].values())) == ("ops", [1, 2])


@pytest.mark.parametrize(
    ("flags", "text"),
    [
        (("--approver-cmd", "./absent"), "no such program"),
        (("--approver-cmd", ""), "no such program"),
        (("--approver-cmd", "'open"), "quotation"),
        (("--caller", ""), "--caller"),
        (("--audit-arg", "vmid"), "args."),
    ],
)
def test_a_flag_that_cannot_work(run, policy, flags, text):
    result = run("gateway", policy({}), *flags, "--", "x")
    assert result.exit_code == 2 and text in result.stderr


@pytest.mark.parametrize(
    ("path", "warns"),
    [("caller.scopes.*", True), ("caller.claims.role", True), ("caller.name", False)],
)
def test_a_role_that_no_caller_of_a_gateway_has_gets_a_warning(through, policy, path, warns):
    role = {"when": [{"path": path, "op": "eq", "value": "ops"}], "tools": {"get_a": {}}}
    host = through("stdio", policy({}, sections=[role]), "--caller", "ops")
    host.open()
    assert verdict(host.ask(call(2))) == ("denied" if warns else "ran")
    host.leave()
    assert ("give the role by caller.name" in host.said()) == warns


def test_the_gateway_takes_a_guard_from_python(through, rules):
    host = through("stdio", rules())
    verdicts = [verdict(host.ask(call(1, arguments={"vmid": vmid}))) for vmid in (99, 100)]
    assert verdicts == ["invalid_arguments", "ran"]


def test_explain_takes_only_its_rules(run, rules):
    policy = rules(shadow=True)
    for tool, code in ("get_a", "invalid_arguments"), ("delete_a", "approval_required"):
        result = run("explain", policy, tool, '{"vmid": 99}')
        assert result.exit_code == 1 and result.stdout.startswith(f"Verdict: {code}\n")
        assert result.stderr == "loading\n"
    assert not Path("asked").exists()
    assert run("lint", policy).stdout.startswith("No findings.")


@pytest.mark.parametrize(
    "flag",
    [
        "--shadow",
        "--storage=memory://",
        "--name=a",
        "--audit=a",
        "--audit-arg=args.a",
        "--approver-cmd=a",
    ],
)
def test_a_flag_that_would_change_that_guard_is_misuse(run, rules, flag):
    result = run("gateway", rules(), flag, "--", "x")
    assert result.exit_code == 2 and f"{flag.partition('=')[0]} would change" in result.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("guard = 7", "'guard' is not the name of a Guard"),
        ("guard = (", "SyntaxError"),
        ("raise SystemExit(0)", "SystemExit"),
        ("import mcpguard; guard = mcpguard.Guard(); guard.rate_limit('1/day')", "never applied"),
    ],
)
def test_a_python_file_that_gives_no_guard(run, rules, text, cause):
    for args, status in (("explain", rules(text), "a"), 2), (("lint", rules(text)), 1):
        result = run(*args)
        assert result.exit_code == status and cause in result.output
    assert "rules.py:guard" in run("lint", "rules.py").stderr
    assert "does not exist" in run("lint", "absent.py:guard").stderr


def test_the_configuration_that_scan_prints_works_from_any_folder(run, server_log, tmp_path):
    (tmp_path / "server.py").write_text(Path(scripted_server.__file__).read_text())
    result = run("scan", "-o", "lab.json", "--", sys.executable, "server.py", str(server_log))
    entry = json.loads(result.stderr[result.stderr.index("{") :])["mcpServers"]["lab"]
    with on_stdio([entry["command"], *entry["args"]], cwd="/") as host:
        assert [verdict(host.ask(call(1, tool))) for tool in ("get_a", "delete_a")] == [
            "ran",
            "denied",
        ]


def test_that_configuration_is_complete_and_shows_no_password(run, server_log):
    server = [sys.executable, "-X", "password=hunter2", *scripted_server.command(server_log)[1:]]
    result = run("scan", "-o", "lab.json", "--timeout", "90", "--", *server)
    entry = json.loads(result.stderr[result.stderr.index("{") :])["mcpServers"]["lab"]
    assert entry["args"][2:5] == ["--timeout", "90", "--"] and "password=[masked]" in entry["args"]
    assert "add to 'env'" in result.stderr and "hunter2" not in result.output


def test_scan_points_out_a_word_that_may_be_a_relative_folder(run, server_log, tmp_path):
    (tmp_path / "repo").mkdir()
    ignoring_arguments = [
        "sh",
        "-c",
        f"exec {shlex.join(scripted_server.command(server_log))}",
        "sh",
    ]
    server = [*ignoring_arguments, "repo", "./repo", "other"]
    result = run("scan", "-o", "lab.json", "--", *server)
    (advice,) = [line for line in result.stderr.splitlines() if "in the command" in line]
    assert "'repo'" in advice and str(tmp_path / "repo") in advice


def test_that_configuration_holds_no_credentials(run, server_log):
    with scripted_server.over_http(server_log) as server:
        result = run("scan", "-o", "lab.json", "--url", server.url, "--header", "Key: hunter2")
    assert server.url in result.stderr and "Key: [masked]" in result.stderr
    assert "hunter2" not in result.output


@pytest.mark.slow
def test_rules_know_the_server_by_the_flag(through, run, policy):
    is_lab = {"path": "server", "op": "eq", "value": "lab"}
    path = policy({}, sections=[{"when": [is_lab], "tools": {"get_a": {}}}])
    for name, code in ("lab", "ran"), ("other", "denied"):
        assert verdict(through("stdio", path, "--server", name).ask(call(1))) == code
    result = run("gateway", path, "--", "x")
    assert result.exit_code == 2 and "give --server" in result.stderr


def test_a_count_in_sqlite_outlives_the_gateway(through, policy, tmp_path):
    args = policy({"get_a": {"rate_limit": "1/day"}}), "--storage", f"sqlite:///{tmp_path}/counts"
    for code in "ran", "rate_limited":
        host = through("stdio", *args)
        assert verdict(host.ask(call(1))) == code
        assert host.leave() == 0 and "warning" not in host.said()
