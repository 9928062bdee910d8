"""Which tools a rule reaches, the order of one call, and rules that are written wrongly in code."""

import itertools

import pytest

from mcpguard import Guard
from policies import DENIED, INVALID, LIMITED, OK, code, codes, error_of, guarded, policy


@pytest.mark.parametrize(
    ("pattern", "matching", "others"),
    [
        ("vm", ["vm"], ["VM", "vm ", "vm\n", "a_vm"]),
        ("vm_*", ["vm_", "vm_a", "vm_*", "vm_a\nb"], ["vm", "gh_vm_a", "VM_a"]),
        ("*_vm", ["a_vm"], ["a_vm\n", "a_vms"]),
        ("a?c*long", ["abc_long"], ["ac_long", "long"]),
        ("*", ["", "a"], []),
        ("??", ["ab"], ["a", "abc"]),
        ("[ab].*", ["[ab].c"], ["a.c", "[ab]xc"]),
        ("[!]*", ["[!]c"], ["a"]),
        ("*a" * 20 + "*b", ["a" * 20 + "b"], ["b" + "a" * 500]),
    ],
)
async def test_a_pattern_selects_the_tools_that_it_matches(pattern, matching, others):
    guard = Guard(default="deny")
    guard.tools(pattern).allow()
    assert [tool for tool in matching + others if await guard.authorize(tool)] == matching


@pytest.mark.parametrize(
    "verbs", list(itertools.permutations(["allow", "deny", "require_approval"]))
)
async def test_denial_wins_in_any_order_and_nobody_is_asked(verbs):
    asked = []
    guard = Guard(default="deny", approver=asked.append)
    for verb in verbs:
        getattr(guard.tools("t"), verb)()
    assert (await code(guard), asked) == (DENIED, [])


async def test_hidden_and_unlisted_tools_are_refused_in_the_same_words():
    hidden = await guarded("hide", reason="Too risky").authorize("t")
    unlisted = Guard(default="deny")
    bare = await unlisted.authorize("t")
    unlisted.tools("t").deny("Too risky")
    assert hidden.message == bare.message == (await unlisted.authorize("t")).message
    assert "Too risky" in hidden.rule


async def test_the_steps_of_a_call_keep_their_order(clock):
    guard = Guard(clock=clock, approver=lambda call: call.arguments["a"] == 1)
    tool = guard.tools("t").quota(1, "day").require_approval().require_confirm()
    tool.require("args.a", "lt", 3).deny_if("args.b", "eq", 1).deny_if("args.a", "eq", 4)
    steps = [
        ({"a": 4, "b": "1"}, DENIED),
        ({"a": 3}, INVALID),
        ({"a": 2}, "confirmation_required"),
        ({"a": 2, "confirm": True}, "approval_denied"),
        ({"a": 1, "confirm": True}, OK),
        ({"a": 2, "confirm": True}, LIMITED),
    ]
    assert [(arguments, await code(guard, arguments)) for arguments, _ in steps] == steps


@pytest.mark.parametrize("sent", [{}, *({"confirm": v} for v in ("false", "true", 1, None, False))])
async def test_only_the_boolean_true_confirms(sent):
    decision = await guarded("require_confirm", reason="Data is lost").authorize("t", sent)
    assert decision.code == "confirmation_required"
    assert "Data is lost. The argument 'confirm' must be the boolean true" in decision.message


@pytest.mark.parametrize(
    ("schema", "forwarded"),
    [
        (None, {"sure": True}),
        ({"properties": {"sure": {}}}, {"sure": True}),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"properties": {"sure": {}}}}}, {"sure": True}),
        ({"type": "object"}, {}),
    ],
)
async def test_the_flag_is_kept_from_a_tool_that_does_not_declare_it(schema, forwarded):
    decision = await guarded("require_confirm", "sure").authorize(
        "t", {"sure": True}, schema=schema
    )
    assert (decision.code, decision.arguments) == (OK, forwarded)


async def test_a_rule_applies_at_once_and_names_the_line_that_made_it():
    guard = Guard()
    assert await code(guard) == OK
    guard.all_tools.deny(" Closed today\n")
    decision = await guard.authorize("t")
    assert decision.message.endswith("refused. Closed today. Do not retry this call.")
    assert decision.rule.startswith("test_verbs.py:") and decision.rule.endswith(": deny")


async def test_names_that_callers_invent_do_not_disturb_a_count():
    guard = guarded("quota", 1, "day")
    assert await code(guard) == OK
    assert all([await guard.authorize(f"invented_{i}") for i in range(4200)])
    assert await code(guard) == LIMITED


async def test_ten_thousand_patterns_each_reach_their_own_tool():
    guard = Guard.from_dict(policy(tools={f"*_{i}_*": {} for i in range(0, 20_000, 2)}))
    tried = range(0, 20_000, 99)
    assert [i for i in tried if await guard.authorize(f"a_{i}_b")] == list(tried[::2])


async def test_decorators_count_for_authorize_and_outlive_a_reload(tmp_path):
    (path := tmp_path / "p.yaml").write_text("{version: 1, default: allow}")
    guard = Guard.from_file(path)
    guard.tools("t").deny_if("args.a", "eq", 1)

    @guard.require("args.a", "lt", 3)
    @guard.quota(1, "day")
    async def t(a: int): ...

    guard.reload()
    assert await codes(guard, {"a": 1}, {"a": 3}, {"a": 2}, {"a": 2}) == [
        DENIED,
        INVALID,
        OK,
        LIMITED,
    ]


async def test_the_digest_in_audit_events_follows_the_rules_and_not_their_order():
    events = []
    for bounds in ((1, 2), (2, 1), (1, 3)):
        guard = Guard(audit=events.append)
        guard.validate(lambda call: True)(lambda: None)
        for bound in bounds:
            guard.tools("t").require("args.a", "lt", bound)
        await codes(guard, {}, {})
    first, *others = (event["policy"] for event in events)
    assert [other == first for other in others] == [True, True, True, False, False]


@pytest.mark.parametrize(
    ("write", "words"),
    [
        (lambda g: g.tools("t").allow(), "default='deny'"),
        (lambda g: g.allow(), "default='deny'"),
        (lambda g: Guard(default="deny").all_tools.allow(), "all_tools allows nothing"),
        (lambda g: g.tools(["a", "b"]), "not a value of type array"),
        (lambda g: g.tools("t "), "stray space"),
        (lambda g: g.tools("t\u200b"), "invisible"),
        (lambda g: g.tools("t" * 513), "at most 512"),
        (lambda g: g.deny(""), "expected some text"),
        (lambda g: g.deny(print), "expected some text"),
        (lambda g: g.require_confirm(True), "not true"),
        (lambda g: g.require_approval(True), "must be a function"),
        (lambda g: g.require_approval(timeout=0), "from 0.001"),
        (lambda g: g.require("args.a", "eq", 1, optional="no"), "true or false"),
    ],
)
def test_a_rule_that_cannot_work_is_an_error(write, words):
    assert words in error_of(write, Guard())
