"""History against the naive model, over random policies, calls, endings and times."""

import asyncio
import contextlib
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ways
from engine import forms, naive
from engine.naive import Admitted, After, Condition, Rule
from engine.test_properties import (
    TOOLS,
    as_modelled,
    in_sections,
    limits,
    options,
    play,
    policy,
    verdicts,
)
from mcpguard import PolicyViolation
from support import Clock

one_of = st.sampled_from

NAMES = [["vm_get"], ["vm_set"], ["vm_*"], ["vm_get", "ct_set"], ["*"]]
BY_ARGUMENTS = [(None, None), ("args.n", None), ("args.l.*", None), ("args.n", ["args.l.*"])]
BY_RESULT = [("args.n", ["result.n"]), ("args.l.*", ["args.n", "result.*"])]
UNSEEN, FAILS = "unseen", "fails"
ENDINGS = [{"n": 1}, {"n": "2"}, {"m": 1}, [1, 2], [2], None, UNSEEN, FAILS]
ARGUMENTS = [{"n": n, "l": ids} for n in (1, 2, 2.0, "2") for ids in ([1], [2], [1, 2])]
ARGUMENTS += [{}, {"n": True, "l": []}, {"n": 1, "l": [1, None]}, {"n": 2, "l": 1}]


def policies(most, paths, servers=(None,)):
    def after(names, window, path, scope, server, optional):
        return After(names, window, *path, scope, server, optional and path[0] is not None)

    scopes, rarely = ["caller", "session", "global", "global"], [False, False, True]
    afters = st.builds(after, *map(one_of, (NAMES, [2, 9], paths, scopes, servers, rarely)))
    others = one_of(
        [Condition(["args.n"], "exists", True), Condition(["caller.name"], "eq", "ann")]
    )
    conditions = one_of([afters, afters, afters, others]).flatmap(lambda kind: kind)
    targets = one_of(["vm_set", "vm_set", "ct_set", "??_set"])
    verbs = ["require", "deny_if", "require_approval"] if most > 1 else ["require", "deny_if"]
    checks = st.builds(
        Rule, targets, one_of(verbs), st.lists(conditions, min_size=1, max_size=most), st.none()
    )
    bare = st.builds(
        Rule, targets, one_of(["allow", "deny", "require_confirm"]), st.none(), st.none()
    )
    return st.builds(
        policy,
        one_of(["allow", "deny"]),
        one_of(["*", "vm_*"]),
        st.lists(one_of([checks, checks, checks, limits]).flatmap(lambda kind: kind), max_size=2),
        st.lists(in_sections(bare | checks, most, conditions), max_size=2),
    )


moments = one_of([0, 0, 0, 1, 2]), one_of(TOOLS), one_of(ways.CALLERS[:2]), one_of(ARGUMENTS)
calls = st.lists(st.tuples(*moments), min_size=14, max_size=14)


def modelled(policy, calls, endings, servers):
    counts, before, now, expected = {}, [], Fraction(1000), []
    for (pause, tool, caller, arguments), ending, server in zip(
        calls, endings, servers, strict=True
    ):
        now += pause
        call = as_modelled(arguments, caller, server, now) | {"now": now, "before": before}
        expected.append(naive.decide(*policy, counts, now, tool, call, caller == "ann"))
        if expected[-1] == ways.ALLOWED:
            result = {} if ending in (UNSEEN, FAILS) else {"result": ending}
            before.append(Admitted(tool, call | result))
    return expected


def ending_so(endings, servers):
    """A way in whose calls go to these servers, and end so."""

    @contextlib.asynccontextmanager
    async def way(guard, tools, schema):
        script = zip(endings, servers, strict=True)

        async def call(tool, arguments, caller):
            ending, server = next(script)
            route = {"caller": caller, "server": server, "schema": schema}
            if ending == UNSEEN:
                decision = await guard.authorize(tool, arguments, **route)
                return decision.code, decision.retry_after

            async def run(arguments):
                if ending == FAILS:
                    raise OSError
                return ending

            try:
                with contextlib.suppress(OSError):
                    await guard.call(tool, arguments, run, **route)
            except PolicyViolation as violation:
                return violation.decision.code, violation.decision.retry_after
            return ways.ALLOWED

        yield call

    return way


def for_each_call(items):
    return st.lists(one_of(items), min_size=14, max_size=14)


@pytest.mark.slow
@settings(max_examples=400)
@given(
    policies(2, BY_ARGUMENTS + BY_RESULT, (None, None, "prod")),
    calls,
    for_each_call(ENDINGS),
    for_each_call(["prod", "lab", None]),
)
def test_results_failures_and_servers_agree_with_the_model(policy, calls, endings, servers):
    expected = modelled(policy, calls, endings, servers)
    assert verdicts(forms.in_file, policy, calls, ending_so(endings, servers)) == expected


@pytest.mark.slow
@ways.each_way
@settings(max_examples=40)
@given(policies(2, BY_ARGUMENTS), calls)
def test_every_way_in_agrees_with_the_model(way, policy, calls):
    ending = UNSEEN if way is ways.authorize else "ran"
    expected = modelled(policy, calls, [ending] * 14, [None] * 14)
    assert verdicts(forms.in_file, policy, calls, way) == expected


@settings(max_examples=80)
@given(policies(1, BY_ARGUMENTS), calls)
def test_code_and_decorators_agree_with_the_model(policy, calls):
    expected = modelled(policy, calls, ["ran"] * 14, [None] * 14)
    assert verdicts(forms.in_code, policy, calls, ways.decorator) == expected
    guard, handlers = forms.in_decorators(*policy, TOOLS, **options(clock := Clock()))
    assert asyncio.run(play(ways.calling(guard, handlers), clock, calls)) == expected
