"""What lint says of rules on command lines and on SQL."""

import pytest

from advisor.catalogs import choice, tool
from advisor.linting import lint, only, rule

SHELL = tool("run", "Run a shell command.", command="string")
LISTED = {"path": "args.command", "op": "command_in", "value": ["git status"]}


@pytest.mark.parametrize("kind", ["require", "deny_if", "approval"])
@pytest.mark.parametrize(
    ("listed", "pattern", "advice"),
    [
        (SHELL, "^git ", "command_in"),
        (tool("run", "Run a bash script.", script="string"), "^git ", "command_in"),
        (tool("run", sql="string"), "^select", "read-only database role"),
        (tool("run", "Run a read-only SQL query.", query="string"), "^s", "read-only database"),
        (tool("run", "Ask the database.", query="string"), "(?i)^select", "read-only database"),
    ],
)
def test_a_regex_on_code_is_no_protection(kind, listed, pattern, advice):
    (name,) = listed["inputSchema"]["properties"]
    only(lint({"run": rule(kind, (f"args.{name}", "regex", pattern))}, [listed]), "bypass", advice)


@pytest.mark.parametrize(
    ("listed", "more"),
    [
        (tool("run", "Search the web.", query="string"), {}),
        (tool("run", command=choice("start", "status")), {}),
        (SHELL, {"approval": True}),
        (SHELL, {"require": [{"conditions": [LISTED]}]}),
    ],
)
def test_other_uses_of_a_regex_are_no_finding(listed, more):
    (name,) = listed["inputSchema"]["properties"]
    assert lint({"run": rule("deny_if", (f"args.{name}", "regex", "x")) | more}, [listed]) == []


@pytest.mark.parametrize(
    ("entries", "sections"),
    [
        ({"run": {"require": [{"conditions": [LISTED]}]}}, []),
        ({"run": {}}, [{"unless": [LISTED], "tools": {"run": {"approval": True}}}]),
        ({}, [{"when": [LISTED], "tools": {"run": {}}}]),
    ],
)
def test_a_list_of_commands_keeps_a_shell_from_getting_round_other_rules(entries, sections):
    assert lint(entries, [SHELL, tool("drop_all")], sections=sections) == []
