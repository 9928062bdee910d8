"""Policies in Intercept's `rules` format."""

import pytest

from mcpguard import Guard
from policies import DENIED, INVALID, LIMITED, OK, SAMPLES, code, codes, entry, error_of

EUR = {"currency": "eur"}


@pytest.fixture
def shop(clock):
    return Guard.from_file(SAMPLES / "intercept.yaml", clock=clock)


@pytest.mark.parametrize(
    ("tool", "calls", "expected", "words"),
    [
        ("unlisted", [{}] * 6, [OK] * 5 + [LIMITED], "Wait 60 s"),
        ("export_cards", [{}], [DENIED], "No such tool"),
        ("close_shop", [{}], [DENIED], "The shop stays open"),
        ("pay_out", [{}], ["approval_unavailable"], ""),
        ("send_mail", [{}] * 3, [OK, OK, LIMITED], "Enough mail. Wait 3600 s"),
        ("find_order", [{"id": 1, "x": 1}] * 3 + [{}], [OK, OK, LIMITED, INVALID], "args.id must"),
        ("refund", [{"amount": 61}], [INVALID], "At most 60"),
        ("refund", [{"amount": n} for n in (60, 40, 39)], [OK, LIMITED, OK], ""),
        ("give_credit", [{}, EUR, EUR, EUR], [INVALID, OK, OK, LIMITED], "Wait 86400 s"),
    ],
)
async def test_translation_with_counts_that_all_callers_share(shop, tool, calls, expected, words):
    decisions = [
        await shop.authorize(tool, call, caller=f"caller {i}", schema={"required": ["id"]})
        for i, call in enumerate(calls)
    ]
    assert [decision.code for decision in decisions] == expected
    assert words in decisions[-1].message


async def test_a_counter_belongs_to_its_tool_and_the_star_counts_all_tools(shop):
    assert await codes(shop, EUR, EUR, tool="give_credit") == [OK, OK]
    assert await codes(shop, *[{"amount": 1}] * 4, tool="refund") == [OK, OK, OK, LIMITED]


async def test_under_default_deny_the_star_allows_nothing():
    tools = {"t": {"rules": [{"action": "Allow"}]}, "*": {"rules": []}}
    guard = Guard.from_dict({"version": "1", "default": "deny", "tools": tools})
    assert [await code(guard), await code(guard, tool="other")] == [OK, DENIED]


def rule(tool="t", **keys):
    return {tool: {"rules": [keys]}}


def counted(path="state.t.c", op="lt", value=5, **state):
    conditions = [{"path": path, "op": op, "value": value}]
    return rule(conditions=conditions, state={"counter": "c", "window": "day", **state})


@pytest.mark.parametrize(
    ("tools", "words"),
    [
        (rule(name="idle"), "rules[0]: this rule checks nothing"),
        (rule(acton="deny"), "did you mean 'action'?"),
        (rule(action="deny", rate_limit="1/day"), "cannot be combined"),
        (rule(rate_limit="five/hour"), "is not a rate"),
        (rule(rate_limit="1/day", state={"counter": "c", "window": "day"}), "cannot share"),
        (rule(conditions=[{"path": "a", "op": "eq", "value": 1}]), "conditions[0]: the path"),
        (rule(conditions=[{"path": "args.a", "op": "exists", "value": None}]), "empty or null"),
        (rule(conditions=[{"path": "state.t.c", "op": "lt", "value": 5}]), "needs a 'state' block"),
        (rule(state={"counter": "c", "window": "day"}), "exactly one 'lt' or 'lte'"),
        (rule("t*", action="deny"), "has no patterns"),
        (rule("*", action="allow"), "allows nothing"),
        (rule(action="deny") | {"u": {"confirm": True}}, "tools.u.confirm: unknown key"),
        (counted(path="state.u.c"), "on 'state.t.c'"),
        (counted(op="gt"), "exactly one 'lt' or 'lte'"),
        (counted(value="5"), "without quotes"),
        (counted(value=1), "admits no call"),
        (counted(increment=1, increment_from="args.a"), "not both"),
    ],
)
def test_what_cannot_be_translated_is_an_error(tools, words):
    assert words in error_of(Guard.from_dict, {"version": "1", "tools": tools})


async def test_an_increment_of_zero_counts_one():
    guard = Guard.from_dict({"version": "1", "tools": counted(op="lte", value=2, increment=0)})
    assert await codes(guard, {}, {}, {}) == [OK, OK, LIMITED]


@pytest.mark.parametrize(
    ("pattern", "in_ascii", "beyond"),
    [
        (r"^\w+$", "abc_1", "abç"),
        (r"^\d+$", "105", "\u0661\u0660\u0665"),
        (r"^a\sb$", "a b", "a\u00a0b"),
        (r"^[\w.-]+$", "a.b", "é.b"),
        (r"^\W$", "-", None),
    ],
)
async def test_classes_hold_only_ascii_in_these_files_alone(pattern, in_ascii, beyond):
    conditions = [{"path": "args.a", "op": "regex", "value": pattern}]
    theirs = Guard.from_dict({"version": "1", "tools": rule(conditions=conditions)})
    ours = Guard.from_dict(entry(require=[{"conditions": conditions}]))
    calls = {"a": in_ascii}, {"a": beyond or "é"}
    assert await codes(theirs, *calls) == [OK, INVALID if beyond else OK]
    assert await codes(ours, *calls) == [OK, OK if beyond else INVALID]
