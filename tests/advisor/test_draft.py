import pytest

from advisor.catalogs import CONFIRM, FILES, MACHINES, tool
from mcpguard import Guard
from mcpguard._advisor.catalog import read_tools
from mcpguard._advisor.draft import draft, draft_for_host
from mcpguard._advisor.experience import Experience
from mcpguard._advisor.logs import LoggedCall


def drafted(*tools):
    return draft(read_tools(tools))


def test_each_class_gets_its_rule():
    policy, left_out, _ = drafted(
        *map(tool, ["get_a", "add_a", "run_a", "drop_a", "pay_a", "frob"])
    )
    assert (policy["default"], policy["hide"]) == ("deny", ["drop_a"])
    assert policy["tools"] == {
        "get_a": {},
        "add_a": {"rate_limit": {"max": 30, "window": "minute"}},
        "run_a": {"rate_limit": {"max": 10, "window": "minute"}, "validate": True},
        "pay_a": {"approval": True},
    }
    assert list(left_out) == ["frob"] and "frob" in policy["description"]


def test_a_tool_that_runs_code_needs_approval():
    policy, _, shells = drafted(tool("shell", command="string"))
    assert policy["tools"]["shell"]["approval"] is True and shells == ["shell"]


@pytest.mark.parametrize("tools", [MACHINES, FILES, []])
def test_a_draft_lints_clean(tools):
    assert Guard.from_dict(drafted(*tools)[0]).lint(tools) == []


@pytest.mark.parametrize(
    ("description", "options", "rule"),
    [
        (CONFIRM, {"confirm": "boolean"}, True),
        ("This tool requires confirm=true.", {"confirm": "boolean"}, True),
        ("", {"confirmed": "boolean"}, {"flag": "confirmed"}),
        ("GET is free; POST/PUT require confirm=true.", {"confirm": "boolean"}, None),
        ("", {"confirm": {"type": "boolean", "description": "Required for bulk edits"}}, None),
        ("Edits require confirm.", {"confirm": "boolean", "required": ["confirm"]}, True),
        (CONFIRM, {"confirm": "string"}, None),
    ],
)
def test_confirm_where_the_tool_always_asks(description, options, rule):
    policy, *_ = drafted(tool("set_a", description, **options))
    assert policy["tools"]["set_a"].get("confirm") == rule


@pytest.mark.parametrize(
    "hostile",
    [
        [tool("get_*")],
        [tool("delete_?")],
        [tool("get_a\x1b[2J")],
        [tool("get_" + "a" * 600)],
        [tool("", "Get a thing")],
        [tool("thing", "Delete it"), tool("thing", "Get it")],
        [tool("run_a", x={"$ref": "#/nowhere"})],
    ],
)
def test_what_cannot_be_listed_safely_is_left_out(hostile):
    policy, left_out, _ = drafted(*hostile)
    assert (policy["tools"], policy["hide"], len(left_out)) == ({}, [], 1)
    assert policy["description"].isprintable()
    assert Guard.from_dict(policy).lint(hostile) == []


@pytest.mark.parametrize(("logged", "allowed"), [("one", [True, False]), (None, [False, False])])
async def test_a_hosts_draft_learns_from_each_servers_own_calls(logged, allowed):
    servers = {name: read_tools([tool("get_a")], name) for name in ("one", "two")}
    call = LoggedCall("ann", logged, "tool", "get_a", "allowed", None, "ok", False, False, 0)
    guard = Guard.from_dict(draft_for_host(servers, Experience(servers, [call])).policy)
    assert [bool(await guard.authorize("get_a", server=name)) for name in servers] == allowed
