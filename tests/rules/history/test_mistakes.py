"""What is wrong with an `after`: as an error when it is written, or as a finding of lint."""

import re

import pytest

from advisor.linting import lint, only
from mcpguard import After, Guard, PolicyError

WRONG = [
    ({"after": []}, "must not be an empty list"),
    ({"after": ""}, "after: expected some text"),
    ({"after": 5}, "after: expected some text"),
    ({"after": "@nobody"}, "group"),
    ({"window": 0}, "window"),
    ({"window": "fortnight"}, "window|one of"),
    ({"same": "vmid"}, "args.vmid"),
    ({"same": "result.vmid"}, "args"),
    ({"same": ["args.a", "args.b"]}, "one path"),
    ({"same_from": "result.vmid"}, "need 'same'"),
    ({"optional": True}, "need 'same'"),
    ({"same": "args.a", "optional": "yes"}, "true or false"),
    ({"same": "args.a", "same_from": []}, "must not be an empty list"),
    ({"same": "args.a", "same_from": "results.a"}, "must start with 'result.'"),
    ({"same": "args.a", "same_from": "result.ids[0]"}, r"\.\*"),
    ({"same": "args.a", "same_from": "result."}, "empty step"),
    ({"scope": "everyone"}, "global"),
    ({"server": ""}, "server: expected some text"),
]
each_wrong = pytest.mark.parametrize(("keys", "says"), WRONG, ids=[str(k) for k, _ in WRONG])


def requiring(*conditions):
    return {"require": [{"conditions": [{"window": "day", **keys} for keys in conditions]}]}


@each_wrong
def test_in_a_file_the_error_has_its_place(keys, says):
    tools = {"delete": requiring({"after": "snapshot", **keys})}
    with pytest.raises(PolicyError, match=says) as error:
        Guard.from_dict({"version": "1", "default": "allow", "tools": tools})
    assert "tools.delete.require[0].conditions[0]" in str(error.value)


@each_wrong
def test_in_code_it_is_raised_at_the_line(keys, says):
    with pytest.raises(PolicyError, match=says):
        Guard().tools("delete").require(After(**{"after": "snapshot", "window": "day", **keys}))


@pytest.mark.parametrize(
    ("condition", "says"),
    [
        ({"after": "a"}, "window"),
        ({"afer": "a", "window": 60}, "after"),
        ({"after": "a", "window": 60, "same": None}, "same"),
        ({"after": "a", "window": 60, "path": "args.a"}, "path"),
        ({"after": "a", "window": 60, "same": "time.date"}, "time zone"),
    ],
)
def test_keys_that_are_missing_or_do_not_belong(condition, says):
    policy = {"version": "1", "default": "allow"}
    with pytest.raises(PolicyError, match=says) as error:
        Guard.from_dict(
            policy | {"sections": [{"when": [condition], "tools": {"b": {"confirm": True}}}]}
        )
    assert "sections[0]" in str(error.value)


def test_what_history_cannot_do():
    guard, after = Guard(), After("a", "day", same="args.id")
    with pytest.raises(PolicyError, match="do not hide it"):
        guard.when(after).tools("b").hide()
    with pytest.raises(PolicyError, match="whole condition"):
        guard.tools("b").require(after, "eq", 1)
    with pytest.raises(PolicyError, match=re.escape("args.id names no parameter")):
        guard.require(after)(lambda vmid: None)


def tool(name, **output):
    listed = {"name": name, "inputSchema": {"type": "object", "properties": {"id": {}}}}
    return listed | ({"outputSchema": {"type": "object", "properties": output}} if output else {})


IDS = {"type": "array", "items": {"type": "object", "properties": {"id": {}}}}
CATALOG = [tool("get_one", id={}), tool("get_all", result=IDS), tool("get_any"), tool("get_it")]
OPEN = {"get_one": {}, "get_all": {}, "get_any": {}}


@pytest.mark.parametrize(
    ("after", "same_from"),
    [("get_one", "result.id"), ("get_all", "result.*.id"), ("get_any", "result.a.b")],
)
def test_lint_passes_a_path_that_the_result_may_have(after, same_from):
    needs = requiring({"after": after, "same": "args.id", "same_from": same_from})
    assert lint(OPEN | {"get_it": needs}, CATALOG) == []


@pytest.mark.parametrize(
    ("after", "same_from"),
    [("get_one", "result.vmid"), ("get_all", "result.*.vmid"), ("get_one", "args.vmid")],
)
def test_lint_finds_a_path_that_the_earlier_tool_lacks(after, same_from):
    needs = requiring({"after": after, "same": "args.id", "same_from": same_from})
    only(lint(OPEN | {"get_it": needs}, CATALOG), "unknown_path", same_from, after)


def test_lint_finds_an_after_that_matches_no_tool():
    found = only(lint(OPEN | {"get_it": requiring({"after": "get_on"})}, CATALOG), "no_match")
    assert ("get_on" in found.message, "get_it" in found.rule) == (True, True)


@pytest.mark.parametrize("earlier", [{"action": "deny"}, requiring({"after": "get_it"})])
def test_lint_finds_a_prerequisite_that_can_never_be_met(earlier):
    entries = OPEN | {"get_one": earlier, "get_it": requiring({"after": "get_one"})}
    findings = lint(entries, CATALOG)
    assert {found.code for found in findings} == {"always_refused"}
    assert any("no call of get_one can succeed" in found.message for found in findings)


def test_lint_passes_a_chain():
    chain = {"get_all": requiring({"after": "get_one"}), "get_it": requiring({"after": "get_all"})}
    assert lint(OPEN | chain, CATALOG) == []
