"""The engine against the naive model, and against itself, over random policies, calls and times."""

import asyncio
import dataclasses
import math
from datetime import UTC, datetime
from fractions import Fraction
from functools import partial

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import peers
import ways
from engine import forms, naive
from engine.naive import Condition, Rule, Section
from mcpguard import Caller
from support import Clock

TOOLS = ["vm_get", "vm_set", "ct_set"]
TARGETS = [*TOOLS, "vm_*", "??_set", "*", None]
SCHEMA = {"type": "object", "properties": {name: {} for name in "nslod"}}
PATHS = [["args.n"], ["args.s"], ["args.n", "args.o.n"], ["args.l.*"], ["args.o.*"], ["args.l"]]
PATHS += [["args.d.*.n"], ["args.d.*.n", "args.d.*.m"]]
COMPARISONS = [
    *((op, 2) for op in ("eq", "neq", "lt", "lte", "gt", "gte", "contains")),
    *((op, "a") for op in ("eq", "neq", "contains")),
    *((op, value) for op in ("in", "not_in") for value in ([1, 2], ["a", "b"])),
    *(("exists", True), ("exists", False), ("eq", True), ("between", [1, 2]), ("regex", "^a$")),
]
TIDY = [
    {"n": n, "s": s, "l": [n, 2], "o": {"n": 1}, "d": [{"n": 2}, {key: n}]}
    for n in (0, 1, 1.5, 2, 3)
    for s in "ab"
    for key in "nmx"
]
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
    "a 2 && b",
    "a; b 2",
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
ON_ARGUMENTS = [(paths, *comparison, None) for paths in PATHS for comparison in COMPARISONS]
ON_THE_CALLER = [
    (["caller.name"], "eq", "ann", None),
    (["caller.name"], "not_in", ["bob"], None),
    (["caller.scopes"], "contains", "write", None),
    (["caller.scopes"], "contains", "read", None),
    (["caller.scopes.*"], "neq", "write", None),
    (["caller.claims.team"], "contains", "a", None),
    (["caller.claims.team"], "neq", "a", None),
    (["caller.claims.team"], "exists", True, None),
    (["caller.claims.level"], "gte", 2, None),
    (["caller.claims.team"], "in", None, "caller.claims.teams"),
]
ON_THE_SERVER = [(["server"], "eq", "prod", None), (["server"], "not_in", ["prod"], None)]
ON_THE_CALL = [
    (["time.hour"], "between", [9, 17], None),
    (["time.weekday"], "neq", "wed", None),
    (["args.s"], "eq", None, "caller.claims.team"),
    (["args.s"], "not_in", None, "caller.claims.teams"),
    (["args.n"], "lte", None, "caller.claims.level"),
    (["args.n"], "gt", None, "args.o.n"),
    (["caller.claims.team"], "contains", None, "args.s"),
    (["caller.claims.teams"], "contains", None, "args.s"),
]


def conditions_of(*kinds, sure=False):
    """Each kind is as likely as the next. A `sure` one makes no exception for what is absent."""
    drawn = [
        one_of(
            [
                Condition(paths, op, value, optional, value_from)
                for paths, op, value, value_from in kind
                for optional in (False, False, True)
                if not (sure and (optional or op == "exists"))
            ]
        )
        for kind in kinds
    ]
    return st.one_of(drawn)


CONDITIONS = conditions_of(ON_ARGUMENTS, ON_THE_CALLER, ON_THE_CALL)
WITH_SERVER = conditions_of(ON_ARGUMENTS, ON_THE_CALLER, ON_THE_CALLER + ON_THE_SERVER, ON_THE_CALL)
ONLY_PERMITTING = conditions_of([(paths, "command_in", ["a *", "b"], None) for paths in PATHS])
SURE = conditions_of(ON_THE_CALLER + ON_THE_SERVER, ON_THE_CALL, sure=True)


def limit(target, shape, counter, window, price, per):
    verb, amount, size, scope, by_value = COUNTERS.get(counter, shape)
    terms = {"amount": amount, "window": window, "size": size, "scope": scope, "counter": counter}
    terms |= {"cost": price[0], "default_cost": price[1], "per": per if by_value else None}
    return Rule(target, verb, terms)


METERS = [("quota", 2, 2), ("quota", 5, 5), ("rate_limit", 3, 3), ("rate_limit", 1, 4)]
SCOPES = ["caller", "session", "global"]
limits = st.builds(
    limit,
    one_of(TARGETS),
    one_of([(*m, s, per) for m in METERS for s in SCOPES for per in (False, False, True)]),
    one_of([None, None, *COUNTERS]),
    one_of([2, 7]),
    one_of([(1, None), (2, None), ("args.n", None), ("args.o.n", 2)]),
    one_of(["args.n", "args.s", "caller.name"]),
)


def restrictions(most, conditions=CONDITIONS):
    """Any rule but allow. Only a file can hold more than one condition in a rule."""
    written = {
        "require": st.lists(st.one_of(conditions, ONLY_PERMITTING), min_size=1, max_size=most),
        "deny_if": st.lists(conditions, min_size=most == 1, max_size=most),
        "require_approval": st.lists(conditions, max_size=most - 1),
    }
    checks = [
        st.builds(Rule, one_of(TARGETS), st.just(verb), terms, st.none())
        for verb, terms in written.items()
    ]
    bare = one_of([Rule(t, v) for t in TARGETS for v in ("deny", "hide", "require_confirm")])
    return one_of([limits, limits, limits, *checks, bare]).flatmap(lambda kind: kind)


def in_sections(rules, most, conditions):
    def placed(rule, section):
        if rule.verb == "hide" and not all(map(naive.is_about_who, section.conditions())):
            rule = rule._replace(verb="deny")
        return rule._replace(section=section)

    exemptions = st.lists(conditions, min_size=1, max_size=most)
    shapes = one_of([(1, 0), (1, 0), (0, 1), (0, 1), (1, 1), (2, 0), (0, 2)])
    sections = shapes.flatmap(
        lambda sizes: st.builds(
            Section, exactly(sizes[0], conditions), exactly(sizes[1], exemptions)
        )
    )
    return st.builds(placed, rules, sections)


def exactly(size, items):
    return st.lists(items, min_size=size, max_size=size)


def policy(default, allowed, rules, sections):
    """Rules that a file can say too: there an exact name allows, and an entry has one approval."""
    rules = list(
        {r[:2] if r.verb == "require_approval" else i: r for i, r in enumerate(rules)}.values()
    )
    named = [rule.target for rule in rules if rule.target in TOOLS and rule.verb != "hide"]
    # An entry has one action, so a file cannot both allow and deny the same pattern.
    denied = any(rule[:2] == (allowed, "deny") for rule in rules)
    rules += [Rule(target, "allow") for target in (named if denied else [allowed, *named])]
    rules += sections
    return default, [rule for rule in rules if rule.verb != "allow" or default == "deny"]


def policies(most=1, conditions=CONDITIONS):
    rules = restrictions(most, conditions)
    allows = one_of([Rule(target, "allow") for target in TARGETS if target])
    hides = one_of([Rule(target, "hide") for target in TARGETS])
    kinds = one_of([rules, rules, rules, allows, allows, hides]).flatmap(lambda kind: kind)
    return st.builds(
        policy,
        one_of(["allow", "deny", "deny"]),
        one_of(["*", "vm_*", "vm_set"]),
        st.lists(rules, max_size=4),
        st.lists(in_sections(kinds, most, conditions), max_size=4),
    )


CHANGES = [{}] * 60 + [{key: odd} for key in ("n", "s", "l", "o", "confirm") for odd in ODD]
MOMENTS = [(pause, t, c) for pause in (0, 0, 0, 0.5, 1, 7) for t in TOOLS for c in ways.CALLERS]
calls = st.lists(
    st.tuples(one_of(MOMENTS), one_of([*TIDY, {}]), one_of(CHANGES)), min_size=12, max_size=12
).map(lambda drawn: [(*when, {"confirm": True} | tidy | odd) for when, tidy, odd in drawn])


async def only_ann(call):
    return call.caller == "ann"


def time_at(seconds):
    """An hour passes for each second of the clock, so that a few calls meet days and nights."""
    return datetime.fromtimestamp(float(seconds) * 3600, UTC)


def options(clock):
    return {"clock": clock, "now": lambda: time_at(clock()), "approver": only_ann}


def as_modelled(arguments, caller, server, now):
    who = {"name": caller}
    if isinstance(caller, Caller):
        who = {"name": caller.name, "scopes": list(caller.scopes), "claims": caller.claims}
    time = {"hour": time_at(now).hour, "weekday": f"{time_at(now):%a}".lower()}
    return {"args": arguments, "caller": who, "server": server, "time": time}


async def play(call, clock, calls, **call_options):
    answers = []
    for pause, tool, caller, arguments in calls:
        clock.advance(pause)
        answers.append(await call(tool, arguments, caller, **call_options))
    return answers


def verdicts(form, policy, calls, way=ways.authorize, audit=None, schema=SCHEMA, **call_options):
    async def connected():
        guard = form(*policy, **options(clock := Clock()), audit=audit)
        async with guard, way(guard, TOOLS, schema) as call:
            return await play(call, clock, calls, **call_options)

    return asyncio.run(connected())


def modelled(policy, calls, server=None, defaults=None):
    history, now, expected = {}, Fraction(1000), []
    for pause, tool, caller, arguments in calls:
        now += Fraction(pause)
        call = as_modelled(arguments, caller, server, now) | {"defaults": defaults or {}}
        expected.append(naive.decide(*policy, history, now, tool, call, caller == "ann"))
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


@pytest.mark.slow
@pytest.mark.parametrize("way", ways.ON_THE_WIRE)
@settings(max_examples=60)
@given(policies(most=2), calls, st.booleans())
def test_a_call_on_the_wire_agrees_with_the_naive_model(way, policy, calls, audited):
    in_json = [call for call in calls if math.nan not in call[-1].values()]
    check_against_the_model(way, policy, in_json, audited)


DEFAULTS = {"n": 2, "s": "a", "o": {"n": 3}}
LEFT_TO_THE_SERVER = [{"n": None}, {"s": None}, {"o": None}, {"l": "null"}, {"l": '["a"]'}]


@settings(max_examples=150)
@given(policies(2, conditions_of(ON_ARGUMENTS)), calls, exactly(12, one_of(LEFT_TO_THE_SERVER)))
def test_what_the_server_makes_of_a_call_agrees_with_the_naive_model(policy, calls, changes):
    calls = [(*call[:-1], call[-1] | more) for call, more in zip(calls, changes, strict=True)]
    arguments = SCHEMA["properties"] | {name: {"default": x} for name, x in DEFAULTS.items()}
    said = verdicts(forms.in_file, policy, calls, schema=SCHEMA | {"properties": arguments})
    assert said == modelled(policy, calls, defaults=DEFAULTS)


@pytest.mark.parametrize("way", [ways.authorize, ways.decorator_on_server])
@settings(max_examples=40)
@given(policies(), calls, st.tuples(one_of([1, 2, 3]), one_of([1, 8]), one_of([0.5, 7])))
def test_a_breaker_agrees_with_the_naive_model(way, policy, calls, breaker):
    def with_breaker(*policy, **options):
        guard = forms.in_file(*policy, **options)
        guard.breaker(breaker[0], breaker[1], block=breaker[2])
        return guard

    calls = [call for call in calls if math.nan not in call[-1].values()]
    history, past, now, expected = {}, {}, Fraction(1000), []
    for pause, tool, caller, arguments in calls:
        now += Fraction(pause)
        call = as_modelled(arguments, caller, None, now)
        decide = partial(naive.decide, *policy, history, now, tool, call, caller == "ann")
        expected.append(naive.under_breaker(breaker, past, now, call["caller"]["name"], decide))
    assert verdicts(with_breaker, policy, calls, way) == expected


@settings(max_examples=60)
@given(policies(), calls, st.data())
def test_shuffling_rules_changes_nothing(policy, calls, data):
    shuffled = policy[0], data.draw(st.permutations(policy[1]))
    assert verdicts(forms.in_code, shuffled, calls) == verdicts(forms.in_code, policy, calls)


@settings(max_examples=60)
@given(policies(), restrictions(1) | in_sections(restrictions(1), 1, CONDITIONS), calls)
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
    guard, handlers = forms.in_decorators(*policy, TOOLS, **options(clock := Clock()))
    assert asyncio.run(play(ways.calling(guard, handlers), clock, calls)) == from_file


servers = one_of(["prod", "lab", None])


@settings(max_examples=100)
@given(policies(2, WITH_SERVER), calls, servers)
def test_a_call_to_a_named_server_agrees_with_the_naive_model(policy, calls, server):
    assert verdicts(forms.in_file, policy, calls, server=server) == modelled(policy, calls, server)


@settings(max_examples=60)
@given(policies(2, WITH_SERVER), calls, servers, st.randoms())
def test_the_order_of_sections_and_of_their_conditions_changes_nothing(policy, calls, server, rng):
    def shuffled(items):
        return rng.sample(items, len(items))

    def reordered(rule):
        exemptions = [shuffled(exemption) for exemption in rule.section.unless]
        return rule._replace(section=Section(shuffled(rule.section.when), shuffled(exemptions)))

    default, rules = policy
    sections = shuffled([reordered(rule) for rule in rules if rule.section])
    other = default, [rule for rule in rules if not rule.section] + sections
    expected = verdicts(forms.in_file, policy, calls, server=server)
    assert verdicts(forms.in_file, other, calls, server=server) == expected


@peers.each_side
@settings(max_examples=50)
@given(policies(2, WITH_SERVER), one_of(ways.CALLERS), one_of(["prod", "lab"]), one_of(TIDY))
def test_a_tool_that_is_not_listed_never_runs(side, policy, caller, server, arguments):
    ran = []

    async def run(tool, arguments):
        ran.append(tool)
        return "ran"

    async def listed_and_unknown():
        guard = forms.in_file(*policy, **options(Clock()))
        target, wrap = peers.lowlevel_server([TOOLS], run), {"caller": caller, "server": server}
        async with guard, peers.guarded(guard, target, side, wrap=wrap) as peer:
            said = {t: peers.text(await peer.call(t, **arguments, confirm=True)) for t in TOOLS}
            return set(await peer.tools()), {t for t in TOOLS if "No such tool" in said[t]}

    listed, unknown = asyncio.run(listed_and_unknown())
    call = as_modelled({}, caller, server, 0)
    assert listed == {tool for tool in TOOLS if naive.is_listed(*policy, tool, call)}
    assert set(ran) <= listed
    assert unknown == set(TOOLS) - listed


def with_less_known(caller):
    """The same caller, with all its facts or one claim gone, or with a claim of the wrong type."""
    yield caller.name
    spoilt = {"team": [7, {"a": 1}], "level": ["2", [2], True], "teams": [7, [7], ["a", 7]]}
    for claim, values in spoilt.items():
        for value in (None, *values):
            yield dataclasses.replace(caller, claims={**caller.claims, claim: value})


@settings(max_examples=100)
@given(policies(2, SURE), one_of(ways.CALLERS[1:]), one_of(["prod", "lab"]), one_of(TIDY))
def test_a_fact_that_is_gone_or_spoilt_lets_no_more_run(policy, caller, server, arguments):
    guard = forms.in_file(*policy, **options(Clock()))

    async def running(caller, server):
        asked = {"caller": caller, "server": server, "dry_run": True}
        return {
            t for t in TOOLS if await guard.authorize(t, arguments | {"confirm": True}, **asked)
        }

    async def compare():
        before = await running(caller, server)
        assert await running(caller, None) <= before
        for lesser in with_less_known(caller):
            assert await running(lesser, server) <= before

    asyncio.run(compare())
