"""The engine against the naive model, and against itself, over random policies, calls and times."""

import asyncio
import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ways
from policy import forms, naive
from support import Clock

TOOLS = ["vm_get", "vm_set", "ct_set"]
TARGETS = [*TOOLS, "vm_*", "??_set", "*", None]
SCHEMA = {"type": "object", "properties": {name: {} for name in "nslo"}}
PATHS = [["args.n"], ["args.s"], ["args.n", "args.o.n"], ["args.l.*"], ["args.o.*"], ["args.l"]]
COMPARISONS = [
    *((op, 2) for op in ("eq", "neq", "lt", "lte", "gt", "gte", "contains")),
    *((op, "a") for op in ("eq", "neq", "contains")),
    *((op, value) for op in ("in", "not_in") for value in ([1, 2], ["a", "b"])),
    *(("exists", True), ("exists", False), ("eq", True), ("between", [1, 2]), ("regex", "^a$")),
]
TIDY = [{"n": n, "s": s, "l": [n, 2], "o": {"n": 1}} for n in (0, 1, 1.5, 2, 3) for s in "ab"]
ODD = [
    None,
    True,
    2.0,
    -1,
    9,
    math.nan,
    "2",
    "02",
    "a\n",
    [],
    [None],
    ["a"],
    [2, "a"],
    {},
    {"n": "2"},
]
# What rules that share a counter must agree on: verb, amount, size, scope and the use of `per`.
COUNTERS = {"c": ("quota", 4, 4, "global", False), "d": ("rate_limit", 3, 2, "caller", True)}

one_of = st.sampled_from
conditions = one_of([(p, *c, o) for p in PATHS for c in COMPARISONS for o in (False, True)])


def limit(target, shape, counter, window, price, per):
    verb, amount, size, scope, by_value = COUNTERS.get(counter, shape)
    terms = {"amount": amount, "window": window, "size": size, "scope": scope, "counter": counter}
    terms |= {"cost": price[0], "default_cost": price[1], "per": per if by_value else None}
    return target, verb, terms


METERS = [("quota", 2, 2), ("quota", 5, 5), ("rate_limit", 3, 3), ("rate_limit", 1, 4)]
SCOPES = ["caller", "session", "global"]
limits = st.builds(
    limit,
    one_of(TARGETS),
    one_of([(*m, s, per) for m in METERS for s in SCOPES for per in (False, False, True)]),
    one_of([None, None, *COUNTERS]),
    one_of([2, 7]),
    one_of([(1, None), (2, None), ("args.n", None), ("args.o.n", 2)]),
    one_of(["args.n", "args.s"]),
)


def restrictions(most):
    """Any rule but allow. Only a file can hold more than one condition in a rule."""
    written = {
        "require": st.lists(conditions, min_size=1, max_size=most),
        "deny_if": st.lists(conditions, min_size=most == 1, max_size=most),
        "require_approval": st.lists(conditions, max_size=most - 1),
    }
    checks = [st.tuples(one_of(TARGETS), st.just(verb), terms) for verb, terms in written.items()]
    bare = one_of([(t, v, None) for t in TARGETS for v in ("deny", "hide", "require_confirm")])
    return one_of([limits, limits, limits, *checks, bare]).flatmap(lambda kind: kind)


def policy(default, allowed, rules):
    """Rules that a file can say too: there an exact name allows, and an entry has one approval."""
    rules = list(
        {r[:2] if r[1] == "require_approval" else i: r for i, r in enumerate(rules)}.values()
    )
    named = [target for target, verb, _ in rules if target in TOOLS and verb != "hide"]
    return default, rules + [(t, "allow", None) for t in [allowed, *named] if default == "deny"]


def policies(most=1):
    rules = st.lists(restrictions(most), min_size=1, max_size=5)
    return st.builds(policy, one_of(["allow", "deny"]), one_of(["*", "vm_*", "vm_set"]), rules)


CHANGES = [{}] * 60 + [{key: odd} for key in ("n", "s", "l", "o", "confirm") for odd in ODD]
MOMENTS = [(pause, t, c) for pause in (0, 0, 0, 0.5, 1, 7) for t in TOOLS for c in ways.CALLERS]
calls = st.lists(
    st.tuples(one_of(MOMENTS), one_of([*TIDY, {}]), one_of(CHANGES)), min_size=12, max_size=12
).map(lambda drawn: [(*when, {"confirm": True} | tidy | odd) for when, tidy, odd in drawn])


async def only_ann(call):
    return call.caller == "ann"


async def play(call, clock, calls, **call_options):
    answers = []
    for pause, tool, caller, arguments in calls:
        clock.advance(pause)
        answers.append(await call(tool, arguments, caller, **call_options))
    return answers


def verdicts(form, policy, calls, way=ways.authorize, audit=None, **call_options):
    async def connected():
        guard = form(*policy, clock=(clock := Clock()), approver=only_ann, audit=audit)
        async with guard, way(guard, TOOLS, SCHEMA) as call:
            return await play(call, clock, calls, **call_options)

    return asyncio.run(connected())


def modelled(policy, calls):
    history, now, expected = {}, Fraction(1000), []
    for pause, tool, caller, arguments in calls:
        now += Fraction(pause)
        expected.append(
            naive.decide(*policy, history, now, tool, arguments, caller, caller == "ann")
        )
    return expected


def check_against_the_model(way, policy, calls, audited):
    events, expected = [], modelled(policy, calls)
    audit = events.append if audited else None
    assert verdicts(forms.in_file, policy, calls, way, audit) == expected
    if audited:
        assert [event["code"] for event in events] == [code for code, _ in expected]


@pytest.mark.parametrize("way", ways.IN_PROCESS)
@settings(max_examples=200)
@given(policies(most=2), calls, st.booleans())
def test_a_call_in_the_process_agrees_with_the_naive_model(way, policy, calls, audited):
    check_against_the_model(way, policy, calls, audited)


@pytest.mark.parametrize("way", ways.ON_THE_WIRE)
@settings(max_examples=60)
@given(policies(most=2), calls, st.booleans())
def test_a_call_on_the_wire_agrees_with_the_naive_model(way, policy, calls, audited):
    in_json = [call for call in calls if math.nan not in call[-1].values()]
    check_against_the_model(way, policy, in_json, audited)


@settings(max_examples=60)
@given(policies(), calls, st.data())
def test_shuffling_rules_changes_nothing(policy, calls, data):
    shuffled = policy[0], data.draw(st.permutations(policy[1]))
    assert verdicts(forms.in_code, shuffled, calls) == verdicts(forms.in_code, policy, calls)


@settings(max_examples=60)
@given(policies(), restrictions(1), calls)
def test_another_rule_admits_nothing_more(policy, rule, calls):
    # Dry runs, since a call that the new rule refuses leaves its tokens to a later one.
    before = verdicts(forms.in_code, policy, calls, dry_run=True)
    after = verdicts(forms.in_code, (policy[0], [*policy[1], rule]), calls, dry_run=True)
    assert all(old == new for old, new in zip(before, after, strict=True) if new[0] == "allowed")


@settings(max_examples=60)
@given(policies(), calls)
def test_file_code_and_decorators_agree(policy, calls):
    from_file = verdicts(forms.in_file, policy, calls)
    assert verdicts(forms.in_code, policy, calls) == from_file
    guard, handlers = forms.in_decorators(
        *policy, TOOLS, clock=(clock := Clock()), approver=only_ann
    )
    assert asyncio.run(play(ways.calling(guard, handlers), clock, calls)) == from_file
