"""How limits are written, and which count a call draws on. The arithmetic is the limiter's."""

import math
from itertools import product

import pydantic
import pytest

from mcpguard import Guard
from mcpguard._conditions.arguments import as_number
from policies import INVALID, LIMITED, OK, code, codes, error_of, guarded


@pytest.mark.parametrize(
    ("rule", "admitted", "wait"),
    [
        (("rate_limit", "10/minute"), 10, 6),
        (("rate_limit", " 2 / Minutes "), 2, 30),
        (("rate_limit", "2 per hour"), 2, 1800),
        (("rate_limit", "2/30 seconds"), 2, 15),
        (("rate_limit", "1/1.5 days"), 1, 129_600),
        (("rate_limit", "1/second", 3), 3, 1),
        (("quota", 2, "Week"), 2, 604_800),
        (("quota", 2.0, "hours"), 2, 3600),
        (("quota", 2, 0.5), 2, 0.5),
    ],
)
async def test_rates_and_windows(rule, admitted, wait, clock):
    guard = Guard(clock=clock)
    getattr(guard.tools("t"), rule[0])(*rule[1:])
    assert await codes(guard, *[{}] * admitted) == [OK] * admitted
    assert (await guard.authorize("t")).retry_after == wait
    clock.advance(wait)
    assert await code(guard) == OK


async def test_a_refused_call_costs_nothing_and_other_tools_go_on(clock):
    guard = Guard(clock=clock)
    guard.tools("t").quota(2, "minute").quota(5, "hour")
    for admitted in (2, 2, 1):
        assert (await codes(guard, *[{}] * 10)).count(OK) == admitted
        assert await code(guard, tool="read") == OK
        clock.advance(60)


@pytest.mark.parametrize(
    ("select", "options", "other_tool", "other_caller"),
    [
        (lambda g: g.tools("a", "b"), {}, OK, OK),
        (lambda g: g.tools("*"), {"scope": "Grant"}, OK, OK),
        (lambda g: g.tools("*"), {"scope": "session"}, OK, OK),
        (lambda g: g.tools("*"), {"scope": "global"}, OK, LIMITED),
        (lambda g: g.tools("*", "a"), {"counter": "c"}, LIMITED, OK),
        (lambda g: g.all_tools, {}, LIMITED, OK),
    ],
)
@pytest.mark.parametrize("caller", ["ann", "x" * 100], ids=["short", "long"])
async def test_who_shares_a_count(select, options, other_tool, other_caller, caller):
    guard = Guard()
    select(guard).quota(1, "day", **options)
    assert await codes(guard, {}, {}, tool="a", caller=caller) == [OK, LIMITED]
    assert await code(guard, tool="b", caller=caller) == other_tool
    assert await code(guard, tool="a", caller=caller + "2") == other_caller


async def test_a_call_charges_a_count_once_at_its_largest_cost():
    guard = guarded("quota", 10, "day", counter="c", cost="args.a")
    guard.all_tools.quota(10, "day", counter="c", cost=3)
    assert await codes(guard, {"a": 1}, {"a": 4}, {"a": 4}, {"a": 0}) == [OK, OK, LIMITED, OK]


@pytest.mark.parametrize("a", [-100, -0.1, None, "1", True, [1], math.nan, math.inf, "null"])
async def test_a_bad_cost_is_refused_and_leaves_the_budget(a):
    guard = guarded("quota", 5, "day", cost="args.a")
    assert await codes(guard, {"a": a}, {"a": 5}, {"a": 1}) == [INVALID, OK, LIMITED]


async def test_costs_round_up_and_fall_back_to_the_default():
    guard = guarded("quota", 5, "day", cost="args.a", default_cost=1.5)
    calls = {}, {"a": None}, {"a": 0.1}, {"a": 0.1}, {"a": 0}
    assert await codes(guard, *calls) == [OK, OK, OK, LIMITED, OK]


async def test_no_wait_helps_a_cost_that_is_over_the_limit():
    decision = await guarded("quota", 5, "day", cost="args.a").authorize("t", {"a": 1e300})
    assert (decision.code, decision.retry_after) == (LIMITED, None)


def having(schema, **rest):
    return {"properties": {"a": schema}, **rest}


@pytest.mark.parametrize(
    ("schema", "first", "same", "other", "refused"),
    [
        (
            None,
            105,
            [105.0, "105", "0105", " 1_05", "105.0"],
            [106, "x", 1.5, "nan"],
            [None, [1], {}],
        ),
        (None, 1, [True], [False], [math.nan]),
        (having({"type": "string"}), "105", [], ["0105"], [105]),
        (having({"type": "integer"}), 105, [105.0], [106], ["105", True, 1.5]),
        (having({"type": ["integer", "string"]}), 105, ["0105"], ["x"], [True]),
        (having({"anyOf": [{"type": "integer"}, {"type": "null"}]}), 1, [], [2], ["1", None]),
        (having({"$ref": "#/$defs/A"}, **{"$defs": {"A": {"type": "integer"}}}), 1, [], [2], ["1"]),
        (having({"$ref": "#/properties/a"}), 1, ["1"], [2], [[1]]),
        (having({"$ref": "#/no/where"}), 1, ["1"], [2], []),
        (having(True), 1, ["1"], [2], []),
    ],
)
async def test_per_counts_each_value_however_it_is_spelt(schema, first, same, other, refused):
    guard = guarded("quota", 1, "day", per="args.a")
    for values, expected in (([first], OK), (same, LIMITED), (other, OK), (refused, INVALID)):
        for a in values:
            assert await code(guard, {"a": a}, schema=schema) == expected, a


async def test_per_finds_the_type_of_a_nested_argument():
    guard = guarded("quota", 1, "day", per="args.a.b")
    schema = having({"type": "object", "additionalProperties": {"type": "integer"}})
    assert await codes(guard, {"a": {"b": "1"}}, {"a": {"b": 1}}, schema=schema) == [INVALID, OK]


@pytest.mark.parametrize(
    ("rule", "options", "words"),
    [
        (("rate_limit", "10/min"), {}, "did you mean 'minute'"),
        (("rate_limit", "abc/m"), {}, "such as '10/minute'"),
        (("rate_limit", "30/minute;100/hour"), {}, "write one rate"),
        (("rate_limit", 10), {}, "is not a rate"),
        (("rate_limit", "5/0 second"), {}, "from 0.001"),
        (("rate_limit", "0/second"), {}, "from 1"),
        (("rate_limit", "1/week", 10_000), {}, "100 years"),
        (("quota", 1.5, "day"), {}, "whole number"),
        (("quota", True, "day"), {}, "not true"),
        (("quota", "5", "day"), {}, "without quotes"),
        (("quota", 10**5000, "day"), {}, "expected a number"),
        (("quota", 1, "5 minutes"), {}, "as seconds"),
        (("quota", 1, "month"), {}, "use one of: second"),
        (("quota", 1, math.inf), {}, "expected a number"),
        (("quota", 1, "day"), {"scope": "globl"}, "did you mean 'global'"),
        (("quota", 1, "day"), {"scope": None}, "null is not valid"),
        (("quota", 1, "day"), {"cost": -1}, "from 0"),
        (("quota", 1, "day"), {"cost": 2}, "can never fit"),
        (("quota", 1, "day"), {"cost": "args.a", "default_cost": 2}, "can never fit"),
        (("quota", 1, "day"), {"default_cost": 1}, "needs a cost that is a path"),
        (("quota", 1, "day"), {"cost": "args.a.*"}, "one value"),
        (("quota", 1, "day"), {"per": "args.*"}, "one value"),
    ],
)
def test_a_limit_that_cannot_work_is_an_error(rule, options, words):
    assert words in error_of(guarded, *rule, **options)


@pytest.mark.parametrize(
    ("verb", "terms", "options"),
    [
        ("quota", (5, "day"), {}),
        ("rate_limit", ("6/day", 5), {}),
        ("rate_limit", ("5/day", 6), {}),
        ("rate_limit", ("5/day",), {"scope": "global"}),
        ("rate_limit", ("5/day",), {"per": "args.a"}),
    ],
)
def test_rules_that_share_a_counter_must_agree(verb, terms, options):
    other = guarded("rate_limit", "5/day", counter="c").tools("u").quota(9, "hour", counter="c")
    assert "must agree" in error_of(getattr(other, verb), *terms, counter="c", **options)


@pytest.mark.parametrize("kind", [int, float])
def test_all_text_that_the_sdk_reads_as_a_number_is_that_number(kind):
    sdk = pydantic.TypeAdapter(kind).validator
    texts = ("".join(signs) for n in range(1, 6) for signs in product("05_.-+ e", repeat=n))
    numbers = {text: sdk.validate_python(text) for text in texts if sdk.isinstance_python(text)}
    assert len(numbers) > 500 and {text: as_number(text) for text in numbers} == numbers
