"""Lint on the tools of a whole host, where each tool's server is known."""

import pytest

from advisor.catalogs import FILES, MACHINES, tool
from mcpguard import Guard
from mcpguard._advisor.catalog import read_tools
from mcpguard._advisor.draft import draft_for_host
from mcpguard._advisor.lint import lint_servers

SERVERS = {"a": [tool("get_x"), tool("drop_x")], "b": [tool("add_y"), tool("drop_x")]}
AFTER_A_READ = {"conditions": [{"after": "get_x", "window": "day"}]}
FOR_DEV = {"path": "caller.name", "op": "eq", "value": "dev"}


def on(server):
    return [{"path": "server", "op": "eq", "value": server}]


def codes(policy, servers):
    return [found.code for found in lint_servers(Guard.from_dict(policy)._engine.policy, servers)]


def test_a_draft_lints_clean():
    shell = [tool("shell", command="string")]
    servers = {"machines": MACHINES, "staging": MACHINES, "files": FILES, "shell": shell}
    policy = draft_for_host({name: read_tools(tools) for name, tools in servers.items()}).policy
    assert codes(policy, servers) == []


@pytest.mark.parametrize(
    ("sections", "expected"),
    [
        ([{"when": on("a"), "tools": {"drop_x": {}}}], ["unrestricted"]),
        ([{"when": [*on("a"), FOR_DEV], "tools": {"drop_x": {}}}], []),
        ([{"when": on("a"), "tools": {"add_y": {}}}], ["no_match"]),
        ([{"unless": on("b"), "tools": {"add_y": {}}}], ["no_match"]),
        ([{"when": on("c"), "tools": {"get_x": {}}}], ["no_match"]),
        (
            [
                {"when": on("a"), "tools": {"drop_x": {}}},
                {"when": on("b"), "tools": {"drop_x": {"action": "allow", "approval": True}}},
            ],
            ["unrestricted"],
        ),
        (
            [
                {"when": on("a"), "tools": {"get_x": {}}},
                {
                    "when": on("b"),
                    "tools": {"add_y": {"action": "allow", "deny_if": [AFTER_A_READ]}},
                },
            ],
            [],
        ),
    ],
)
def test_a_section_is_checked_against_its_own_server(sections, expected):
    assert codes({"version": "1", "default": "deny", "sections": sections}, SERVERS) == expected
