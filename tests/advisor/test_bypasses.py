"""Ways round a rule that lint must find, beside look-alikes that it must not."""

import pytest

from advisor.catalogs import choice, tool
from advisor.linting import LIMIT, lint, only, rule
from mcpguard import Guard

NOT_105 = rule("deny_if", ("args.vmid", "eq", 105))
STOP = tool("stop_vm", vmid="integer", node="string")
ROUND_ABOUT = {"vmid": 200, "node": "pve1/qemu/105/status/stop#"}
DELETE = tool("delete_vm", vmid="integer")


def described(text):
    return {"type": "string", "description": text}


async def test_the_regex_that_lint_gives_closes_free_text_beside_an_id():
    found = only(lint({"stop_vm": NOT_105}, [STOP]), "bypass", "args.node of stop_vm")
    mended = NOT_105 | rule("require", ("args.node", "regex", found.message.split()[-1]))
    guard = Guard.from_dict({"version": "1", "default": "deny", "tools": {"stop_vm": mended}})
    assert guard.lint([STOP]) == []
    assert not await guard.authorize("stop_vm", ROUND_ABOUT)
    assert await guard.authorize("stop_vm", {"vmid": 200, "node": "pve-1.lab"})


@pytest.mark.parametrize(
    ("more", "closes"),
    [
        (rule("require", ("args.node", "in", ["a", "b"])), True),
        (rule("deny_if", ("args.node", "contains", "/")), True),
        (rule("approval", ("args.node", "neq", "a")), True),
        ({"validate": {"schema": {"properties": {"node": {"const": "a"}}}}}, True),
        ({"approval": True}, True),
        (rule("require", ("args.node", "regex", "^pve")), False),
        (rule("require", ("args.node", "regex", "^pve.*$")), False),
        (rule("require", ("args.node", "regex", "^[a-z/]+$")), False),
        (rule("require", ("args.node", "neq", "a")), False),
        (rule("require", ("args.node", "exists", True)), False),
        ({"validate": True}, False),
    ],
)
def test_what_else_closes_it(more, closes):
    findings = lint({"stop_vm": more}, [STOP], all_tools=NOT_105)
    assert [found.code for found in findings] == ([] if closes else ["bypass"])


@pytest.mark.parametrize(
    ("arguments", "found"),
    [
        ({"snapname": "string", "required": ["snapname"]}, True),
        ({"disk_id": "string", "required": ["disk_id"]}, True),
        ({"hostname": "string", "request_id": "string"}, False),
        ({"description": "string", "required": ["description"]}, False),
        ({"node": choice("a", "b")}, False),
        ({"node": "integer"}, False),
    ],
)
def test_which_text_may_be_part_of_an_address(arguments, found):
    assert bool(lint({"set_vm": NOT_105}, [tool("set_vm", vmid="integer", **arguments)])) == found


def test_a_bound_on_an_amount_guards_no_address():
    capped = rule("require", ("args.memory", "lte", 4096))
    assert lint({"set_vm": capped}, [tool("set_vm", memory="integer", node="string")]) == []


BATCH = {"type": "array", "items": tool("", tool="string", args="object")["inputSchema"]}


@pytest.mark.parametrize(
    ("door", "path"),
    [
        (tool("call_tool", name="string", arguments="object"), "args.name"),
        (tool("dispatch", toolName="string", params="object"), "args.toolName"),
        (tool("batch", calls=BATCH), "args.calls.*.tool"),
        (tool("shell", command="string"), "args.command"),
        (tool("page_eval", "Evaluate JavaScript on the page", function="string"), "args.function"),
        (tool("run_code", code="string"), "args.code"),
        (tool("change", "Execute a statement on the database", query="string"), "args.query"),
    ],
)
def test_what_runs_tools_or_code_undoes_a_hide(door, path):
    name, tools = door["name"], [door, DELETE]
    only(lint({name: LIMIT}, tools, default="allow", hide=["delete_vm"]), "bypass", path)
    only(lint({name: LIMIT}, tools), "bypass", path)
    only(lint({name: LIMIT, "delete_vm": {"approval": True}}, tools), "bypass", path)
    assert lint({name: {"approval": True}}, tools) == []
    assert lint({name: rule("require", (path, "in", ["a"]))}, tools) == []
    assert lint({name: LIMIT}, [door]) == []


@pytest.mark.parametrize(
    "harmless",
    [
        tool("get_tool", name="string"),
        tool("create_job", name="string", parameters="object"),
        tool("call_tool", name=choice("list_vms"), arguments="object"),
        tool("get_country", code="string"),
        tool("evaluate", "Evaluate a sum", expression="string"),
        tool("read_query", "Execute a SELECT query on the database", query="string"),
    ],
)
def test_what_only_looks_as_if_it_did(harmless):
    assert lint({harmless["name"]: LIMIT}, [harmless, DELETE]) == []


def test_a_rate_on_another_tool_is_not_meant_for_a_shell():
    tools = [tool("shell", command="string"), DELETE]
    assert lint({"shell": LIMIT, "delete_vm": LIMIT}, tools) == []


@pytest.mark.parametrize(
    ("other", "missed"),
    [
        (tool("send_email", to="string"), None),
        (tool("send_file", "Send a file by mail", to="string"), None),
        (tool("set_focus", "Focus a file input", target=described("An element")), None),
        (tool("set_cookie", domain="string", path="string"), None),
        (tool("move_mail", folder="string"), None),
        (tool("mv", "Move a file", to="string"), "args.to"),
        (tool("export", target=described("The directory to fill")), "args.target"),
        (tool("save_page", fileName="string"), "args.fileName"),
        (tool("export", output_dir="string"), "args.output_dir"),
    ],
)
@pytest.mark.parametrize("everywhere", [False, True])
def test_what_is_taken_for_a_file(other, missed, everywhere):
    confined = rule("require", ("args.path", "within", "/srv"), optional=True)
    tools = [tool("write_file", path="string"), other]
    if everywhere:
        findings = lint({"*": {}}, tools, all_tools=confined)
    else:
        findings = lint({"*": {}, "write_file": confined}, tools)
    if missed:
        only(findings, "bypass", missed)
    else:
        assert findings == []
