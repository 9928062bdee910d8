"""`mcpguard test`."""

import json
import runpy
import sys
from pathlib import Path

import jsonschema_rs
import pytest
import yaml

from support import ROOT

FROZEN = Path(__file__).with_name("sample-tests-version-1.yaml")
SCHEMA = json.loads((ROOT / "docs/tests.schema.json").read_text())
MADE = {"after": "create", "window": "day", "same": "args.vmid", "same_from": "result.vmid"}


@pytest.fixture
def lab(policy):
    operators = {
        "when": [{"path": "caller.scopes", "op": "contains", "value": "vm:write"}],
        "tools": {"reboot": {"action": "allow", "limits": [{"max": 2, "window": "minute"}]}},
    }
    evenings = {
        "unless": [{"path": "time.hour", "op": "between", "value": [9, 16]}],
        "tools": {"reboot": {"approval": True}},
    }
    tools = {"create": {"redact": True}, "delete": {"require": [{"conditions": [MADE]}]}}
    return policy(tools, timezone="Europe/Berlin", hide=["wipe"], sections=[operators, evenings])


@pytest.fixture
def steps(save):
    def steps(*steps, **setting):
        return save(
            "tests.json", {"version": 1, "tests": [{"name": "t", "steps": steps} | setting]}
        )

    return steps


def test_a_version_1_file_keeps_its_meaning(run, lab):
    result = run("test", lab, str(FROZEN))
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout.splitlines() == [
        "ok    the third reboot in a minute is refused",
        "ok    it deletes only what it made",
        "",
        "No test saw these rules refuse or ask:",
        "  policy.json: hide[0]",
        "",
        "2 passed, 0 failed.",
    ]


def test_the_published_schema_is_current_and_the_sample_uses_every_key(capsys, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["schema", "tests"])
    runpy.run_module("mcpguard._files.schema", run_name="__main__")
    assert json.loads(capsys.readouterr().out) == SCHEMA
    assert jsonschema_rs.is_valid(SCHEMA, yaml.safe_load(FROZEN.read_text()))
    keys = {key for model in (SCHEMA, *SCHEMA["$defs"].values()) for key in model["properties"]}
    assert [key for key in keys if f"{key}:" not in FROZEN.read_text()] == []


def test_a_failure_shows_what_was_expected_what_came_and_the_rule(run, policy, steps):
    rules = policy({"a": {"limits": [{"max": 1, "window": "day"}]}})
    result = run("test", rules, steps({"call": "a", "times": 3, "expect": "allowed"}))
    assert result.exit_code == 1
    assert "step 1, call 2 of 3: a: expected allowed, got rate_limited" in result.stdout
    assert "Rule: policy.json: tools.a.limits[0]" in result.stdout
    result = run("test", rules, steps({"call": "a", "expect": "denied"}))
    assert "got allowed\n      Rule: policy.json: tools.a\n" in result.stdout


def test_each_test_starts_empty(run, policy, save):
    case = {"name": "t\x1b[2K", "steps": [{"call": "a", "expect": "allowed"}]}
    rules = policy({"a": {"limits": [{"max": 1, "window": "day", "scope": "global"}]}})
    result = run("test", rules, save("t.json", {"version": "1", "tests": [case, case]}))
    assert (result.exit_code, "\x1b" in result.stdout) == (0, False)


def test_a_call_that_waits_moves_the_clock(run, policy, steps):
    rules = policy({"a": {"limits": [{"max": 1, "window": "hour", "wait": 3600}]}})
    assert run("test", rules, steps({"call": "a", "times": 3, "expect": "allowed"})).exit_code == 0


def test_a_later_time_gives_counts_back_and_a_caller_can_be_set_for_what_follows(
    run, policy, steps
):
    rules = policy({"a": {"limits": [{"max": 1, "window": "day"}]}})
    calls = [
        {"call": "a", "expect": "allowed"},
        {"call": "a", "at": "2026-01-01T00:00", "expect": "rate_limited"},
        {"call": "a", "at": "2026-01-02T00:00", "expect": "allowed"},
        {"caller": "bob"},
        {"call": "a", "expect": "allowed"},
        {"call": "a", "expect": "rate_limited"},
    ]
    assert run("test", rules, steps(*calls, at="2026-01-01T00:00")).exit_code == 0


def test_a_test_that_would_depend_on_when_it_is_run_fails(run, lab, steps):
    operator = {"name": "ops", "scopes": ["vm:write"]}
    result = run("test", lab, steps({"call": "reboot", "expect": "allowed"}, caller=operator))
    assert (result.exit_code, "give it 'at'" in result.stdout) == (1, True)


def test_a_saved_list_gives_the_schemas_and_is_held_to_the_pins(run, policy, steps, save):
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    tools = save("tools.json", {"tools": [{"name": "a", "inputSchema": schema}]})
    rules = policy({"a": {"validate": True}}, pin="tools.json")
    tests = steps({"call": "a", "args": {"n": "1"}, "expect": "invalid_arguments"})
    assert run("test", rules, tests, "--tools", tools).exit_code == 0
    assert "add --tools FILE" in run("test", rules, tests).stdout
    changed = save("new.json", [{"name": "a", "description": "New", "inputSchema": schema}])
    assert "got definition_changed" in run("test", rules, tests, "--tools", changed).stdout


def test_a_guard_in_python_gives_only_its_rules(run, steps, tmp_path):
    (tmp_path / "rules.py").write_text(
        "from mcpguard import Guard\n"
        "guard = Guard(shadow=True, approver=lambda call: True, audit='log')\n"
        "guard.tools('a').require_approval()\n"
    )
    result = run("test", "rules.py:guard", steps({"call": "a", "expect": "approval_required"}))
    assert (result.exit_code, (tmp_path / "log").read_text()) == (0, "")


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"call": "a"}, "tests[0]: this test expects nothing"),
        ({"call": "a", "expect": "deneid"}, "steps[0].expect: 'deneid' is not valid here; did you"),
        ({"call": "a", "expects": "denied"}, "did you mean 'expect'?"),
        ({"call": "a", "expect": None}, "null is not valid"),
        ({"expect": "denied"}, "'expect' needs 'call'"),
        ({"call": "a", "advance": 5}, "a step of its own"),
        ({"call": "a", "result": 1, "error": True}, "not both"),
        ({"call": "a", "times": 0}, "from 1 to 100,000"),
        ({"call": "a", "approve": "yes"}, "true or false"),
        ({"call": "a", "caller": {"name": "b", "scopes": "x"}}, "expected a list"),
        ({"at": "2026-12-25"}, "expected a time such as"),
        ({"at": "01/02/2026 10:00"}, "expected a time such as"),
        ({}, "this step is empty"),
    ],
)
def test_a_bad_file_is_an_error_with_its_place(run, lab, steps, step, words):
    result = run("test", lab, steps(step))
    assert (result.exit_code, words in result.stderr) == (2, True), result.stderr


@pytest.mark.parametrize("text", ["", "version: 1\ntests: []", "version: 2\ntests: []"])
def test_a_file_with_no_expectation_is_an_error(run, lab, tmp_path, text):
    (tmp_path / "t.yaml").write_text(text)
    assert run("test", lab, "t.yaml").exit_code == 2


@pytest.mark.parametrize("rules", sorted(ROOT.glob("examples/**/*policy.yaml")))
def test_each_example_passes_its_own_tests(run, rules):
    result = run("test", str(rules), str(rules.with_suffix(".tests.yaml")))
    assert (result.exit_code, " 0 failed" in result.stdout) == (0, True), result.output


def test_a_result_is_held_to_the_listed_output_schema_as_a_gateway_holds_it(run, save, policy):
    output = {"type": "object", "properties": {"pin": {"type": "integer"}}}
    tools = save("tools.json", [{"name": "a", "inputSchema": {}, "outputSchema": output}])
    step = {"call": "a", "result": {"pin": 1234}, "expect": "result_withheld"}
    tests = save("tests.json", {"version": "1", "tests": [{"name": "x", "steps": [step]}]})
    rules = policy({"a": {"redact": {"keys": ["pin"]}}})
    assert run("test", rules, tests, "--tools", tools).exit_code == 0


def test_rules_do_not_see_a_confirm_flag_unless_the_tool_declares_it(run, policy, steps, save):
    any_true = {"conditions": [{"path": "args.*", "op": "eq", "value": True}]}
    rules = policy({"a": {"confirm": True, "deny_if": [any_true]}})
    tests = steps({"call": "a", "args": {"confirm": True}, "expect": "allowed"})
    assert run("test", rules, tests).exit_code == 0
    tools = save("tools.json", [{"name": "a", "inputSchema": {"properties": {"confirm": {}}}}])
    assert run("test", rules, tests, "--tools", tools).exit_code == 1
