import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from advisor.catalogs import MACHINES, tool
from mcpguard import Guard

HOSTILE = [
    tool("get_a\x1b[2J\u202e", "\x1b]0;title\x07"),
    tool('get_b": {}, "drop_c', "Get it"),
    tool("get_c: {}", "Get it\ndrop_c: {}"),
    tool("drop_c"),
    tool("frob\ud800"),
]


@pytest.fixture
def machines(save):
    return save("tools.json", MACHINES)


def test_scan_prints_the_riskiest_first(run, save):
    tools = save("tools.json", [tool("get_a"), tool("drop_a"), tool("frob")])
    assert run("scan", "--tools", tools).stdout.splitlines() == [
        "TOOL    CATEGORY     RISK      EVIDENCE",
        "frob    Unknown      unknown   no known verb",
        "drop_a  Destructive  critical  name: drop",
        "get_a   Read         low       name: get",
        "",
        "3 tools: 1 Unknown, 1 Destructive, 1 Read",
    ]


def test_scan_as_json_beside_a_draft(run, save):
    result = run("scan", "--json", "-o", "p.json", "--tools", save("t.json", [tool("get_a")]))
    row = {"name": "get_a", "category": "Read", "risk": "low", "evidence": ["name: get"]}
    assert json.loads(result.stdout) == [row]
    assert result.stderr == "Wrote p.json: 1 listed, 0 hidden, 0 left out.\n"


def on_terminal(columns, *args, stream="stdout"):
    if sys.platform == "win32":
        pytest.skip("needs a pseudo-terminal")
    ours, theirs = os.openpty()
    command = [sys.executable, "-c", "from mcpguard._cli import main; main()", *args]
    subprocess.run(command, env=os.environ | {"COLUMNS": str(columns)}, **{stream: theirs})
    os.close(theirs)
    with open(ours, "rb", 0) as terminal:
        lines = terminal.read(4096).decode().splitlines()
    assert max(map(len, lines)) <= columns
    return lines


def test_a_terminal_gets_wrapped_lines(save):
    tools = save("t.json", [tool("get_a_thing_by_its_name", "It cannot be undone", method="null")])
    assert on_terminal(70, "scan", "--tools", tools)[2] == " " * 48 + 'be undone"'


def test_a_long_name_leaves_the_columns_in_line(run, save):
    name = "list_repository_security_advisories_for_organization"
    args = "scan", "--tools", save("t.json", [tool(name), tool("get_a")])
    assert on_terminal(80, *args)[1:4] == [
        name,
        "       Read         low       name: list",
        "get_a  Read         low       name: get",
    ]
    assert {line.index("Read") for line in run(*args).stdout.splitlines()[1:3]} == {len(name) + 2}


def test_load_errors_wrap(policy):
    path = policy({"a_tool_with_a_long_name": {"rate_limit": "often"}})
    assert len(on_terminal(60, "lint", path)) > 1
    assert len(on_terminal(60, "explain", path, "a", stream="stderr")) > 1


def test_a_draft_points_out_a_listed_shell_tool(run, machines):
    review, _ = run("scan", "--tools", machines, "-o", "p.json").stderr.splitlines()
    assert review.startswith("Review 'vm_exec': listed, but it runs any code")


def test_a_tool_list_given_as_a_command(run, policy, machines):
    result = run("lint", policy({}), "tools.json")
    assert result.exit_code == 2 and "write --tools tools.json" in result.stderr


@pytest.mark.parametrize("name", ["p.json", "p.yaml", "p.YML"])
def test_a_draft_loads_and_lints_clean(run, machines, name):
    assert run("scan", "--tools", machines, "-o", name).exit_code == 0
    result = run("lint", name, "--tools", machines)
    assert (result.exit_code, result.stdout) == (0, "No findings.\n")


@pytest.mark.parametrize("name", ["p.json", "p.yaml"])
async def test_a_servers_text_stays_text(run, save, name):
    result = run("scan", "--tools", save("tools.json", HOSTILE), "-o", name)
    assert result.output.replace("\n", "").isprintable()
    assert "Review 'frob\\ud800': left out, as" in result.stderr
    guard = Guard.from_file(name)
    verdicts = [bool(await guard.authorize(entry["name"])) for entry in HOSTILE]
    assert verdicts == [False, True, True, False, False]


def test_a_draft_overwrites_nothing_unasked(run, machines):
    Path("p.json").write_text("mine")
    result = run("scan", "--tools", machines, "-o", "p.json")
    assert result.exit_code == 2 and "--force" in result.stderr
    assert Path("p.json").read_text() == "mine"
    assert run("scan", "--tools", machines, "-o", "p.json", "--force").exit_code == 0
    assert json.loads(Path("p.json").read_text())["default"] == "deny"


@pytest.mark.parametrize("name", ["p.txt", "absent/p.json"])
def test_a_draft_that_cannot_be_written(run, machines, name):
    assert run("scan", "--tools", machines, "-o", name).exit_code == 2
    assert not Path(name).exists()


def test_lint_prints_where_and_what(run, policy, machines):
    result = run("lint", policy({"vm_lsit": {}}), "--tools", machines)
    assert result.exit_code == 1
    assert result.stdout.splitlines() == [
        "policy.json: tools.vm_lsit: 'vm_lsit' matches no tool; did you mean 'vm_list'? [no_match]",
        "1 finding.",
    ]


def test_lint_reports_load_errors_as_findings(run, policy):
    result = run("lint", policy({}, tols={}))
    assert result.exit_code == 1 and "did you mean 'tools'?" in result.stdout
    assert run("lint", "absent.json").exit_code == 2


def test_lint_without_a_server(run, policy):
    entries = {"a": {"action": "deny"}, "b_*": {}, "*": {"rate_limit": "1/day"}}
    result = run("lint", policy(entries))
    assert result.exit_code == 0 and "Name a server" in result.stdout
    result = run("lint", policy({"drop_a": {}}, hide=["drop_*"]))
    assert result.exit_code == 1 and "[dead_rule]" in result.stdout


def test_explain_an_allowed_call(run, policy):
    limit = {"max": 8, "window": "day", "counter": "c", "increment": 2, "per": "args.vmid"}
    result = run("explain", policy({"a": {"limits": [limit]}}), "a", '{"vmid": 1}')
    assert result.exit_code == 0
    assert result.stdout.splitlines() == [
        "Verdict: allowed",
        "Rule:    policy.json: tools.a",
        "Limit:   8 per day, scope caller, counter c, cost 2, for each args.vmid "
        "(policy.json: tools.a.limits[0])",
    ]


@pytest.mark.parametrize(
    ("entries", "verdict", "rule"),
    [
        ({}, "denied", "default"),
        ({"a": {"confirm": True}}, "confirmation_required", "policy.json: tools.a.confirm"),
        ({"a": {"approval": True}}, "approval_required", "policy.json: tools.a.approval"),
    ],
)
def test_explain_a_refusal(run, policy, entries, verdict, rule):
    result = run("explain", policy(entries), "a")
    assert result.exit_code == 1
    assert result.stdout.startswith(f"Verdict: {verdict}\nRule:    {rule}\nMessage: Policy viol")


def test_explain_validates_only_with_the_schema_and_says_so(run, policy, machines):
    args = "explain", policy({"vm_stop": {"validate": True}}), "vm_stop", '{"vmid": "x"}'
    assert "not validated" in run(*args).stdout
    assert "Verdict: invalid_arguments" in run(*args, "--tools", machines).stdout


def test_explain_exits_with_2_when_it_is_misused(run, policy, machines):
    for args in ("a", "{"), ("a", "[]"), ("a", "--tools", machines):
        assert run("explain", policy({}), *args).exit_code == 2
    result = run("explain", policy({}, tols={}), "a")
    assert result.exit_code == 2 and "tols" in result.stderr
