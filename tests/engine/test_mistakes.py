"""A rule that is seen to miss refuses its tool, and one log line says what to write."""

import pytest
from pydantic import BaseModel

import peers
import ways
from adapters.server_kinds import each_make, opened
from mcpguard import After, Guard, PolicyViolation
from policies import DENIED, INVALID, OK, code, guarded, policy
from ways import each_way_to_functions, to_functions

BROKEN = "guard_error"


async def stop(vmid: int = 0, spec: dict | None = None) -> None: ...
async def clone(vmid: int = 0, newid: int = 0) -> None: ...
async def status(vmid: int = 0) -> None: ...


async def findings(guard):
    server = peers.Server("s")
    for function in stop, clone, status:
        server.add_tool(function)
    return {each.code for each in guard.lint(await server.list_tools())}


def on(path, op="eq", value=105, **more):
    return {"path": path, "op": op, "value": value, **more}


def denying(*conditions):
    return {"deny_if": [{"conditions": list(conditions)}]}


def limited(**keys):
    return {"limits": [{"max": 5, "window": "day", **keys}]}


def on_stop(entry):
    return {"tools": {"stop": entry}}


def in_section(condition, entry=None):
    return {"sections": [{"when": [condition], **on_stop(entry or {"action": "deny"})}]}


def with_schema(schema):
    return on_stop({"validate": {"schema": schema}})


UNDECLARED = "undeclared_path", "args.vm_id; did you mean 'vmid'?", "unknown_path"
PREFIXED = "prefixed_name", "write 'st", "no_match"
SAME = {"after": "stop", "window": "day", "same": "args.vm_id", "same_from": "args.vmid"}


def unexpanded(text):
    return "placeholder_not_expanded", text, "placeholder"


MISTAKES = [
    (on_stop(denying(on("args.vm_id"))), *UNDECLARED),
    (on_stop(denying(on(["args.vm_id", "args.vm"]))), *UNDECLARED),
    (on_stop(denying(on("args.vmid"), on("args.vm_id"))), *UNDECLARED),
    (on_stop(denying({"path": "args.vmid", "op": "eq", "value_from": "args.vm_id"})), *UNDECLARED),
    (on_stop({"approval": {"conditions": [on("args.vm_id")]}}), *UNDECLARED),
    (on_stop(limited(increment_from="args.vm_id", increment_default=1)), *UNDECLARED),
    (on_stop(denying(SAME)), *UNDECLARED),
    (in_section(on("args.vm_id")), *UNDECLARED),
    ({"tools": {"mcp__pve__stop": denying(on("args.vmid"))}}, *PREFIXED),
    ({"tools": {"mcp__my_pve__sto*": limited()}}, *PREFIXED),
    ({"hide": ["mcp__pve__stop"]}, *PREFIXED),
    (on_stop(denying(on("args.spec.db", value="${PROD_DB}"))), *unexpanded("${PROD_DB}")),
    (on_stop(denying(on("args.spec.db", "in", ["a", "{{ db }}"]))), *unexpanded("{{ db }}")),
    (on_stop(denying(on("args.spec.key", "within", "/home/$USER/.ssh"))), *unexpanded("$USER")),
    (on_stop(denying(on("args.spec.owner", value="caller.name"))), *unexpanded("value_from")),
    (in_section(on("caller.name", value="${INTERN}")), *unexpanded("${INTERN}")),
    (
        with_schema({"properties": {"vmid": {"maximun": 1}}}),
        "schema_mistake",
        "maximum",
        "dead_rule",
    ),
    (with_schema({"vmid": {"maximum": 100}}), "schema_mistake", "properties", "dead_rule"),
]


@each_way_to_functions
@pytest.mark.parametrize(("rules", "event", "fix", "finding"), MISTAKES)
async def test_only_its_tool_is_refused_and_one_line_is_logged(
    way, logged, rules, event, fix, finding
):
    guard = Guard.from_dict(policy("allow", **rules))
    async with to_functions(way, guard, stop, status) as call:
        said = [await call(tool, vmid=105) for tool in ("stop", "stop", "status")]
    assert said == [BROKEN, BROKEN, OK]
    (line,) = logged(event)
    assert fix in line["fix"]


@pytest.mark.parametrize(("rules", "event", "fix", "finding"), MISTAKES)
async def test_lint_finds_it(rules, event, fix, finding):
    assert finding in await findings(Guard.from_dict(policy("allow", **rules)))


class Disk(BaseModel):
    size: int


@each_way_to_functions
async def test_a_misspelt_field_of_an_optional_object_is_seen_to_miss(way):
    def grow(disk: Disk | None = None) -> None: ...

    guard = Guard.from_dict(policy("allow", tools={"grow": denying(on("args.disk.sise"))}))
    async with to_functions(way, guard, grow) as call:
        assert await call("grow", disk={"size": 105}) == BROKEN


@peers.each_side
async def test_a_list_before_the_call_adds_no_second_line(side, logged):
    guard, (server, _) = Guard(), peers.lab()
    guard.tools("reboot").deny_if("args.vm_id", "eq", 105)
    async with peers.guarded(guard, server, side) as peer:
        assert "reboot" in await peer.tools()
        assert await peer.code("reboot", vmid=105) == BROKEN
    assert len(logged("undeclared_path")) == 1


NEW_ID = denying(on("args.newid"))
GROUP = {"groups": {"changes": ["stop", "clone"]}}


@each_way_to_functions
@pytest.mark.parametrize(
    "rules",
    [
        {"tools": {"clone": NEW_ID, "stop": denying(on(["args.newid", "args.vmid"]))}},
        {"tools": {"clone": NEW_ID, "stop": denying(on("args.newid", optional=True))}},
        {"tools": {"clone": NEW_ID, "stop": denying(on("args.spec.anything"))}},
        {"tools": {"clone": NEW_ID, "stop": denying(on("args.spec.a", "contains", "${HOME}"))}},
        {"tools": {"clone": NEW_ID, "stop": denying(on("args.spec.a", "regex", "caller.name"))}},
        {"tools": {"clone": NEW_ID, "pve_stop": {"action": "deny"}}},
        {"tools": {"clone": NEW_ID, "mcp__pve__stop": {}}},
        {"tools": {"*o*": NEW_ID}},
        {"all_tools": NEW_ID},
        {"tools": {"@changes": NEW_ID}, **GROUP},
        {
            "sections": [{"when": [on("args.newid")], "tools": {"@changes": {"action": "deny"}}}],
            **GROUP,
        },
        {"sections": [{"when": [on("args.newid")], "tools": {"stop": limited(), "clone": NEW_ID}}]},
    ],
)
async def test_what_may_be_meant_as_it_stands_is_enforced(way, rules):
    async with to_functions(way, Guard.from_dict(policy("allow", **rules)), stop, clone) as call:
        assert [await call("stop", vmid=1), await call("clone", newid=105)] == [OK, DENIED]


@each_way_to_functions
async def test_a_rule_on_several_names_needs_only_one_that_takes_its_path(way):
    guard = Guard()
    guard.tools("stop", "clone").deny_if("args.newid", "eq", 105)
    async with to_functions(way, guard, stop, clone) as call:
        assert [await call("stop"), await call("clone", newid=105)] == [OK, DENIED]


@pytest.mark.parametrize("way", ["client", "server", "decorator on a server", "decorator"])
async def test_a_rule_on_several_names_misses_if_none_takes_its_path(way):
    guard = Guard()
    guard.tools("stop", "clone").deny_if("args.vm_id", "eq", 105)
    async with to_functions(way, guard, stop, clone) as call:
        assert [await call("stop"), await call("clone")] == [BROKEN, BROKEN]


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "object"},
        {"properties": {"vmid": {}}, "additionalProperties": True},
        {"properties": {"vmid": {}}, "patternProperties": {"^vm_": {}}},
        {"anyOf": [{"properties": {"vmid": {}}}, {"properties": {"vm_id": {}}}]},
    ],
)
async def test_a_tool_that_takes_other_keys_may_take_this_one(schema):
    guard = guarded("deny_if", "args.vm_id", "eq", 105)
    said = [await code(guard, {"vm_id": vmid}, schema=schema) for vmid in (1, 105)]
    assert said == [OK, DENIED]


@pytest.mark.parametrize("way", [ways.client, ways.server])
async def test_a_prefixed_name_that_the_server_has_is_no_mistake(way):
    guard = Guard()
    guard.tools("mcp__pve__stop").deny()
    async with way(guard, ["stop", "mcp__pve__stop"]) as call:
        assert [(await call(tool, {}))[0] for tool in ("stop", "mcp__pve__stop")] == [OK, DENIED]


async def test_a_mistake_on_a_pattern_follows_a_protected_function_under_another_name():
    guard, server = Guard(), peers.Server("s")
    guard.tools("pve_*").deny_if("args.spec.db", "eq", "${PROD_DB}")
    server.add_tool(guard.protect("pve_stop")(stop), name="halt")
    async with peers.connect(guard.wrap(server)) as peer:
        assert await peer.code("halt") == BROKEN


async def test_a_decorators_mistake_refuses_its_function():
    guard = Guard()
    with pytest.raises(PolicyViolation) as caught:
        await guard.deny_if("args.spec.db", "eq", "${PROD_DB}")(stop)()
    assert caught.value.decision.code == BROKEN


async def test_shadow_mode_only_logs_it(events):
    guard = Guard(shadow=True, audit=events.append)
    guard.tools("stop").deny_if("args.vm_id", "eq", 105)
    async with to_functions("server", guard, stop) as call:
        assert await call("stop") == OK
    assert [event["code"] for event in events] == [BROKEN]


@ways.each_way
async def test_a_format_in_the_authors_schema_is_asserted(way):
    guard = guarded("validate", {"properties": {"to": {"format": "email"}}})
    async with way(guard, ["t"], {"type": "object", "properties": {"to": {}}}) as call:
        assert [(await call("t", {"to": to}))[0] for to in ("a@b.example", "a")] == [OK, INVALID]


@pytest.mark.parametrize("earlier", ["read_email", "read_*"])
@pytest.mark.parametrize("cure", [None, "wrap", "protect"])
@each_make
async def test_a_restriction_on_a_tool_that_the_guard_never_sees(make, earlier, cure, logged):
    guard, server, sent = Guard(), make("mail"), []

    async def read_email() -> None: ...

    @server.tool()
    @guard.deny_if(After(earlier, "day"))
    async def send_email() -> None:
        sent.append("mail")

    server.add_tool(guard.protect()(read_email) if cure == "protect" else read_email)
    async with opened(guard.wrap(server) if cure == "wrap" else server) as peer:
        for tool in "send_email", "read_email", "send_email":
            await peer.call(tool)
    assert sent == (["mail"] if cure else [])
    fixes = [line["fix"] for line in logged("unseen_tool")]
    assert len(fixes) == (cure is None) and all("wrap the server" in fix for fix in fixes)
