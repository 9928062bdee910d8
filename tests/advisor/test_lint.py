import dataclasses
import subprocess
import sys

import pytest
from mcp import types

from advisor.catalogs import FILES, MACHINES, nullable, tool
from advisor.linting import LIMIT, lint, only, rule
from mcpguard import Finding, Guard
from support import needs_mcp2

BUDGET = {"max": 8192, "window": "day", "counter": "memory", "increment_from": "args.memory"}
PROTECTED = ("args.vmid", "between", [100, 109])


def budget(**changes):
    return {"limits": [BUDGET | {"increment_default": 2048} | changes]}


def schema(**keywords):
    return {"validate": {"schema": keywords}}


@pytest.mark.parametrize(
    ("entries", "code", "text"),
    [
        ({"get_*": {}}, "no_match", "did you mean 'vm_get_status'?"),
        ({"vm_stpo": LIMIT}, "no_match", "did you mean 'vm_stop'?"),
        ({"VM_STOP": LIMIT}, "no_match", "did you mean 'vm_stop'?"),
        ({"VM_GET_*": {}}, "no_match", "did you mean 'vm_get_status'?"),
        ({"vm_create": rule("require", ("args.VMID", "lt", 9))}, "unknown_path", "'args.vmid'"),
        ({"vm_create": schema(properties={"vm_id": {}})}, "unknown_path", "'args.vmid'"),
        ({"vm_create": schema(required=["vm_id"])}, "unknown_path", "'args.vmid'"),
        ({"vm_stop": schema(vmid={"minimum": 200})}, "dead_rule", "under 'properties'"),
        ({"vm_stop": schema(type="object", minimum=200)}, "dead_rule", "under 'properties'"),
        ({"zzz": {}}, "no_match", "correct it or remove it"),
        ({"vm_create": rule("require", ("args.memroy", "lt", 9))}, "unknown_path", "'args.memory'"),
        ({"vm_list": rule("deny_if", PROTECTED)}, "unknown_path", "not an argument of vm_list"),
        ({"vm_create": rule("deny_if", ("args.vmid", "eq", "105"))}, "wrong_type", "type number"),
        ({"vm_clone": budget(increment_from="args.node")}, "wrong_type", "args.node"),
        (
            {"vm_set_config": {"limits": [{"rate": "1/day", "per": "args.config"}]}},
            "wrong_type",
            "",
        ),
        ({"vm_clone": {"confirm": {"flag": "node"}}}, "wrong_type", "boolean"),
        ({"vm_stop": rule("deny_if", ("args.mode", "eq", "hard"))}, "unsafe_default", '"hard"'),
        ({"vm_stop": rule("approval", ("args.mode", "eq", "hard"))}, "unsafe_default", "exists"),
        (
            {"vm_create": rule("require", ("args.memory", "lte", 1024), optional=True)},
            "unsafe_default",
            "2048",
        ),
        ({"vm_create": budget(increment_default=0)}, "unsafe_default", "raise the default cost"),
        ({"vm_*": LIMIT}, "dead_rule", "and 5 more"),
        ({"vm_*": LIMIT}, "dead_rule", "`action: allow`"),
        ({"vm_stop": {"action": "deny", **LIMIT}}, "dead_rule", "never applies"),
        ({"vm_stop": rule("deny_if", ("args.mode", "eq", "Hard"))}, "dead_rule", '"soft", "hard"'),
        (
            {"vm_stop": rule("deny_if", ("args.vmid", "lt", 100), ("args.vmid", "gt", 200))},
            "dead_rule",
            "write two rules",
        ),
        (
            {"vm_stop": rule("require", ("args.node", "eq", "a"), ("args.node", "in", ["b"]))},
            "always_refused",
            "no value of args.node",
        ),
        (
            {"vm_stop": rule("require", PROTECTED) | rule("deny_if", PROTECTED)},
            "always_refused",
            "no value of args.vmid",
        ),
        ({"vm_delete": {"validate": True}}, "unrestricted", "vm_delete"),
        (
            {"vm_delete": {"limits": [{"max": 1, "window": "day", "increment": 0}]}},
            "unrestricted",
            "vm_delete",
        ),
        ({"vm_stop": {}}, "unrestricted", "vm_stop is Execute"),
        ({"vm_delete": {}}, "unrestricted", "Destructive"),
        ({"pay_*": {}}, "unrestricted", "Financial"),
        ({"vm_migrate": rule("require", ("args.node", "eq", "a"))}, "bypass", "args.target"),
        ({"vm_create": budget(), "ct_create": {}}, "bypass", "outside this budget, by ct_create"),
        ({"vm_create": budget(), "vm_set_config": {}}, "bypass", "args.config.memory"),
        ({"vm_api": LIMIT}, "bypass", "any request"),
        ({"vm_api": rule("deny_if", ("args.method", "eq", "DELETE"))}, "bypass", "args.method"),
        ({"vm_exec": LIMIT, "vm_stop": rule("deny_if", PROTECTED)}, "bypass", "args.command"),
    ],
)
def test_each_mistake_gives_one_finding_that_names_its_place(entries, code, text):
    assert only(lint(entries), code, text).rule.startswith("policy: tools.")


@pytest.mark.parametrize(
    "entries",
    [
        {"vm_list": {}, "vm_get_*": {}, "vm_create": {}},
        {"vm_delete": {"action": "deny"}, "ct_*": {"action": "deny"}},
        {"pay_invoice": {"deny_if": [{"conditions": []}]}},
        {"vm_stop": {"confirm": True, "validate": True}},
        {"vm_stop": rule("require", ("args.mode", "eq", "soft"))},
        {"vm_stop": rule("deny_if", ("args.mode", "neq", "soft"))},
        {"vm_stop": rule("deny_if", ("args.mode", "eq", "soft"))},
        {"vm_stop": rule("deny_if", ("args.mode", "exists", True))},
        {
            "vm_stop": rule("deny_if", ("args.mode", "eq", "hard"))
            | rule("require", ("args.mode", "exists", True))
        },
        {"vm_stop": rule("require", ("args.vmid", "gt", 1), ("args.vmid", "lt", 2))},
        {"vm_stop": rule("require", ("args.node", "neq", "a"), ("args.node", "neq", "b"))},
        {"vm_stop": rule("require", PROTECTED) | rule("deny_if", ("args.vmid", "neq", 105))},
        {"vm_stop": rule("require", PROTECTED, optional=True) | rule("deny_if", PROTECTED)},
        {
            "vm_stop": rule("require", PROTECTED)
            | rule("deny_if", PROTECTED, ("args.node", "eq", "a"))
        },
        {"vm_stop": schema(maxProperties=2)},
        {"vm_clone": rule("require", ("args.newid", "gte", 9000))},
        {"vm_create": budget(), "ct_create": budget(), "vm_get_status": {}},
        {"vm_create": budget(), "vm_set_config": budget(increment_from="args.config.memory")},
        {"vm_create": budget(), "vm_set_config": rule("deny_if", ("args.config.memory", "gt", 0))},
        {"vm_create": budget(), "ct_create": {"approval": True}},
        {"vm_api": {"approval": True}},
        {"vm_api": rule("approval", ("args.method", "neq", "GET"))},
        {"vm_api": rule("require", ("args.method", "eq", "GET"))},
        {"vm_api": {"validate": {"schema": {"properties": {"method": {"const": "GET"}}}}}},
    ],
)
def test_a_sound_policy_has_no_findings(entries):
    assert lint(entries) == []


def test_a_tool_both_listed_and_hidden():
    found = only(lint({"vm_delete": {}}, hide=["*_delete"]), "dead_rule")
    assert (found.rule, found.tools) == ("policy: tools.vm_delete", ("vm_delete",))


def test_an_id_that_travels_under_other_names():
    entries = {"vm_clone": {}, "vm_stop": {}}
    findings = lint(entries, all_tools=rule("deny_if", PROTECTED))
    assert [(f.code, f.tools) for f in findings] == [("bypass", ("vm_clone",))] * 2
    assert "args.source_vmid" in findings[0].message and "args.newid" in findings[1].message
    every = ["args.vmid", "args.source_vmid", "args.newid"]
    assert lint(entries, all_tools=rule("deny_if", (every, *PROTECTED[1:]))) == []


def test_a_bound_that_an_open_object_gets_round():
    cap = rule("deny_if", ("args.memory", "gt", 4096))
    only(lint({"vm_create": {}, "vm_set_config": {}}, all_tools=cap), "bypass", "config.memory")


def test_a_tool_that_escapes_a_rule_on_folders_is_found():
    def within(path):
        return rule("require", (path, "within", "/srv"), optional=True)

    findings = lint({"*": {}}, FILES, all_tools=within("args.path"))
    missed = ["args.paths.*", "args.source", "args.destination"]
    assert all(path in found.message for path, found in zip(missed, findings, strict=True))
    assert lint({"*": {}}, FILES, all_tools=within(["args.path", *missed])) == []
    entries = {"write_file": within("args.path"), "edit_file": {}, "read_file": {}}
    assert only(lint(entries, FILES), "bypass").tools == ("edit_file",)
    only(lint({"read_files": within("args.paths")}, FILES), "wrong_type", "write args.paths.*")


@pytest.mark.parametrize(
    ("confined", "path", "other", "missed"),
    [
        ("read_file", "args.path", "read_files", ["args.paths.*"]),
        ("write_file", "args.path", "move_file", ["args.source", "args.destination"]),
        ("move_file", ["args.source", "args.destination"], "write_file", ["args.path"]),
    ],
)
def test_a_file_tool_outside_the_rule_with_other_names(confined, path, other, missed):
    entries = {confined: rule("require", (path, "within", "/srv")), other: {}}
    for name, found in zip(missed, lint(entries, FILES), strict=True):
        only([found], "bypass", f"but not {name} of {other}")
    assert lint(entries | {other: rule("require", (missed, "within", "/srv"))}, FILES) == []


@pytest.mark.parametrize(
    ("kind", "code"), [("deny_if", "dead_rule"), ("require", "always_refused")]
)
def test_folders_that_exclude_each_other(kind, code):
    def beside(*test):
        both = rule(kind, ("args.path", "within", "/a"), ("args.path", *test))
        return lint({"read_file": both}, FILES)

    only(beside("within", "/ab"), code, "no value of args.path")
    assert beside("within", ["/b", "/a/b"]) == beside("within", "/") == beside("neq", "/a") == []


@pytest.mark.parametrize(
    "shared",
    [
        rule("require", ("args.vmid", "gte", 200)),
        rule("deny_if", ("args.vmid", "not_in", [200])),
        {"limits": [{"rate": "1/day", "per": "args.vmid"}]},
        {"limits": [{"rate": "999/day", "increment_from": "args.vmid"}]},
    ],
)
def test_a_shared_rule_that_needs_an_argument_which_some_tools_lack(shared):
    for entries in {"vm_list": {}, "vm_get_status": {}}, {"vm_list": {}}:
        findings = lint(entries, all_tools=shared)
        assert only(findings, "always_refused", "args.vmid").tools == ("vm_list",)


@pytest.mark.parametrize("shared", [LIMIT, {"validate": True}, schema(properties={"a": {}})])
def test_a_blanket_rule_does_not_restrict_a_risky_tool(shared):
    tools = [tool("drop_table"), tool("get_row", a="string")]
    findings = lint({}, tools, default="allow", all_tools=shared)
    assert only(findings, "unrestricted").rule == "default"


def test_a_default_counts_only_for_an_argument_that_may_be_left_out():
    options = {"type": "object", "properties": {"force": nullable("boolean", True)}}
    entries = {"set_a": rule("deny_if", ("args.options.force", "eq", True))}
    only(lint(entries, [tool("set_a", options=options)]), "unsafe_default")
    assert lint(entries, [tool("set_a", options=options | {"required": ["force"]})]) == []


@pytest.mark.parametrize(
    ("path", "schema"),
    [
        ("args.it.*", {"type": "array", "items": {"type": "integer"}, "default": [1, 105]}),
        ("args.it.vmid", {"type": "object", "default": {"vmid": 105}}),
    ],
)
def test_a_default_on_what_holds_the_path(path, schema):
    entries, tools = {"set_a": rule("deny_if", (path, "eq", 105))}, [tool("set_a", it=schema)]
    only(lint(entries, tools), "unsafe_default", "105")
    assert lint(entries, [tool("set_a", it=schema | {"default": "odd"})]) == []
    entries["set_a"] |= rule("require", ("args.it", "exists", True))
    assert lint(entries, tools) == []


def test_a_schema_that_cannot_validate():
    tools = [tool("run_a", x={"$ref": "#/nowhere"})]
    only(
        lint({"run_a": {"validate": True, **LIMIT}}, tools), "always_refused", "schema of your own"
    )


def test_rules_from_code_and_decorators():
    guard = Guard()
    guard.tools("delete_*").deny()

    @guard.deny_if("args.title", "eq", "x")
    def add_note(title: str): ...

    findings = guard.lint([tool("gh_delete_repo"), tool("add_note", text="string")])
    assert [found.code for found in findings] == ["no_match", "unknown_path", "unrestricted"]


def test_a_finding_is_a_frozen_value_that_prints_safely():
    (found,) = Guard().lint([tool("drop\x1b[2J")])
    assert isinstance(found, Finding) and found.tools == ("drop\x1b[2J",)
    assert str(found).startswith("default: drop\\x1b[2J is Destructive")
    with pytest.raises(dataclasses.FrozenInstanceError):
        found.code = "other"


def test_every_form_of_a_tool_list():
    result = types.ListToolsResult.model_validate({"tools": MACHINES})
    entries = {"vm_stop": rule("deny_if", ("args.mode", "eq", "hard"))}
    for form in {"tools": MACHINES}, iter(MACHINES), result, result.tools:
        only(lint(entries, form), "unsafe_default")


@needs_mcp2
async def test_a_fastmcp_servers_own_tools():
    server = pytest.importorskip("fastmcp").FastMCP()

    @server.tool
    def add_note(text: str): ...

    entries = {"add_note": rule("deny_if", ("args.text", "eq", 1))}
    only(lint(entries, await server.list_tools()), "wrong_type")


@pytest.mark.parametrize(
    ("listing", "text"),
    [
        ({"tools": [], "nextCursor": "2"}, "one page"),
        ("tools", "expected a tools/list"),
        ({}, "expected a tools/list"),
        (["get_a"], "tool 1 has no name"),
        ([{"name": "a", "inputSchema": []}], "malformed inputSchema"),
        ([{"name": "a", "category": "Read", "risk": "low", "evidence": []}], "scan --json"),
        ([{"name": "a", "input_schema": {}}], "'input_schema' where MCP has 'inputSchema'"),
        ([{"name": "a", "parameters": {}}], "'parameters' where MCP has"),
    ],
)
def test_what_is_no_tool_list(listing, text):
    with pytest.raises(ValueError, match=text):
        Guard().lint(listing)


def test_lint_does_not_import_mcp():
    code = "import sys, mcpguard; mcpguard.Guard().lint([]); sys.exit('mcp' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("op", "value", "text"),
    [
        ("eq", "${PROD_DB}", "${PROD_DB}"),
        ("in", ["a", "{{ prod }}"], "{{ prod }}"),
        ("within", "/home/${USER}/.ssh", "${USER}"),
    ],
)
@pytest.mark.parametrize("form", ["file", "code", "decorator"])
def test_a_placeholder_is_a_finding_and_a_warning_at_load(form, op, value, text, logged):
    entries = {"get": rule("deny_if", ("args.name", op, value))} if form == "file" else {}
    guard = Guard.from_dict({"version": "1", "default": "allow", "tools": entries})

    def get(name): ...

    if form == "code":
        guard.tools("get").deny_if("args.name", op, value)
    elif form == "decorator":
        get = guard.deny_if("args.name", op, value)(get)
    (warning,) = logged("placeholder_not_expanded")
    catalog = [{"name": "get", "inputSchema": {"properties": {"name": {"type": "string"}}}}]
    found = only(guard.lint(catalog), "placeholder", text, "not expanded")
    assert (warning["text"], warning["rule"]) == (text, found.rule)
