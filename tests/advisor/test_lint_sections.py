"""`lint` finds a section that can never apply, and an allow that changes nothing."""

import pytest

from section_helpers import all_of, has, on, with_sections

PROPERTIES = {"n": {"type": "integer"}, "size": {"type": "integer", "default": 100}}
CATALOG = [
    {
        "name": name,
        "inputSchema": {"type": "object", "properties": PROPERTIES},
        "annotations": {"readOnlyHint": True},
    }
    for name in ("get_a", "get_b")
]


def findings(*sections, **tools):
    guard = with_sections(*sections, top={"tools": tools, "timezone": "UTC"})
    return [str(found) for found in guard.lint(CATALOG) if found.code == "dead_rule"]


def limiting(conditions):
    return findings({**conditions, "tools": {"get_a": {"rate_limit": "1/hour"}}}, get_a={})


@pytest.mark.parametrize(
    ("conditions", "cause"),
    [
        ({"when": [on("server", "eq", "a"), on("server", "eq", "b")]}, "no value of server meets"),
        ({"when": [on("time.hour", "gte", 22), on("time.hour", "lt", 6)]}, "of time.hour meets"),
        ({"when": [on("time.hour", "gt", 23)]}, "of time.hour meets"),
        ({"when": [on("args.n", "gt", 5), on("args.n", "lt", 2)]}, "of args.n meets"),
        ({"unless": on("time.hour", "between", [0, 23])}, "of time.hour meets"),
        ({"when": [has("a"), has("b")], "unless": has("a")}, "exempt by its 'unless'"),
    ],
)
def test_a_section_that_never_applies(conditions, cause):
    (found,) = limiting(conditions)
    assert found.startswith("policy: sections[0]: this section never applies")
    assert cause in found


@pytest.mark.parametrize(
    "conditions",
    [
        {"when": [has("a"), has("b")]},
        {"when": [has("a")], "unless": [all_of(has("a"), has("b"))]},
        {"when": [on("time.hour", "gte", 9), on("time.hour", "lt", 17)]},
        {"when": [on("caller.scopes.*", "eq", "a"), on("caller.scopes.*", "eq", "b")]},
        {"when": [on("args.n", "eq", value_from="caller.claims.n"), on("args.n", "gt", 1)]},
        {"unless": on("time.weekday", "in", ["sat", "sun"])},
    ],
)
def test_a_section_that_may_apply(conditions):
    assert limiting(conditions) == []


def allowing(tool, *scopes):
    return {"when": [has(scope) for scope in scopes], "tools": {tool: {}}}


def test_an_allow_that_changes_nothing():
    # An exact name at the top level allows, whatever else its entry says.
    (found,) = findings(allowing("get_a", "admin"), get_a={"rate_limit": "1/hour"})
    assert found.startswith("policy: sections[0].tools.get_a: this allow changes nothing")
    (found,) = findings(allowing("get_*", "a"), allowing("get_a", "a", "b"))
    assert found.startswith("policy: sections[1].tools.get_a: this allow changes nothing")


def test_allows_that_each_add_something():
    assert findings(allowing("get_*", "admin"), get_a={}) == []
    assert findings(allowing("get_a", "a"), allowing("get_a", "b")) == []


def test_rules_for_different_callers_do_not_contradict_each_other():
    def only(scope, n):
        entry = {"action": "allow", "require": [all_of(on("args.n", "eq", n))]}
        return {"when": [has(scope)], "tools": {"get_*": entry}}

    guests = {"when": [has("guest")], "hide": ["get_a"], "tools": {"get_b": {"action": "deny"}}}
    assert with_sections(only("a", 1), only("b", 2), guests).lint(CATALOG) == []


@pytest.mark.parametrize(
    ("condition", "code", "text"),
    [
        (on("args.m", "eq", 1), "unknown_path", "args.m"),
        (on("args.m", "eq", value_from="caller.name"), "unknown_path", "args.m"),
        (on("args.n", "eq", value_from="args.m"), "unknown_path", "args.m"),
        (on("args.n", "eq", "1"), "wrong_type", "args.n"),
        (on("server", "eq", "caller.claims.home"), "placeholder", "value_from"),
        (on("args.size", "gt", 10), "unsafe_default", "size"),
    ],
)
def test_a_sections_conditions_are_checked_as_a_rules_are(condition, code, text):
    section = {"when": [condition], "tools": {"get_a": {"action": "deny"}}}
    (found,) = with_sections(section, top={"tools": {"get_*": {}}}).lint(CATALOG)
    assert (found.code, text in found.message) == (code, True)
