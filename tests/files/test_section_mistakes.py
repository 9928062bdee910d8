"""A policy that cannot mean what it seems to is refused, with the place and the way to write it."""

import json
import re

import jsonschema_rs
import pytest
import yaml

import peers
from mcpguard import Guard
from policies import code, error_of, limit, policy
from section_helpers import all_of, at, has, on
from support import ROOT

DENY = {"tools": {"t": {"action": "deny"}}}
ADMINS = {"when": [has("admin")]}


def section(default="deny", **keys):
    return policy(default, timezone="UTC", sections=[keys])


def when(*condition, **keys):
    return section(when=[on(*condition, **keys)], **DENY)


IN_CONDITIONS = [
    (when("caller.scope", "contains", "a"), "the facts are caller.name, caller.scopes"),
    (when("caller.claims", "exists"), "as in 'caller.claims.team'"),
    (when("caller", "eq", "ann"), "the facts are caller.name"),
    (when("server.name", "eq", "a"), "is no fact"),
    (when("time.minute", "eq", 1), "time.hour, time.weekday, time.date"),
    (when("time.hour", "eq", 24), "0 to 23"),
    (when("time.hour", "between", [9, 17.5]), "whole number"),
    (when("time.hour", "between", [22, 5]), "use 'in', as in [22, 23, 0, 1]"),
    (when("time.hour", "eq", "09:00"), "JSON number"),
    (when("time.weekday", "in", ["mon", "Tuesday"]), "did you mean 'tue'?"),
    (when("time.weekday", "between", [1, 5]), "use one of: eq, neq, in"),
    (when("time.weekday", "between", ["mon", "fri"]), "use one of: eq, neq, in"),
    (when("time.date", "gte", "2026-12-25"), "use one of: eq, neq, in"),
    (when("time.date", "eq", "25.12.2026"), "as in '2026-12-25'"),
    (when("time.date", "eq", "2026-02-30"), "as in '2026-12-25'"),
    (when("caller.scopes", "eq", "admin"), "use 'contains'"),
    (when("caller.scopes", "in", ["admin"]), "use 'contains'"),
    (when("caller.scopes", "contains", ["a", "b"]), "one condition for each"),
    (when("caller.name", "eq", 7), "JSON string"),
    (when("args.a", "eq", 1, value_from="args.b"), "not both"),
    (when("args.a", "regex", value_from="args.b"), "give a value"),
    (when("args.a", "exists", value_from="args.b"), "give a value"),
    (when("args.a", "eq", value_from="args.b.*"), "must name one value"),
    (when("args.a", "eq", value_from="caller.team"), "caller.claims.NAME"),
    (when("args.a", "in", value_from="caller.name"), "needs a list"),
    (when("time.hour", "eq", value_from="server"), "cannot compare"),
    (when("caller.scopes", "in", value_from="caller.scopes"), "cannot compare"),
]


@pytest.mark.parametrize(
    ("written", "place", "advice"),
    [
        *((written, "sections[0].when[0]", advice) for written, advice in IN_CONDITIONS),
        (section(**DENY), "sections[0]", "needs 'when' or 'unless'"),
        (section(when=[], **DENY), "sections[0].when", "at least one"),
        (section(unless=[], **DENY), "sections[0].unless", "at least one"),
        (section(unless=[all_of()], **DENY), "sections[0].unless[0].conditions", "at least one"),
        (section(when=None, **DENY), "sections[0].when", "list"),
        (section(when=[all_of(has("a"))], **DENY), "sections[0].when[0]", "path"),
        (
            section(unless=[has("a"), has("b")], **DENY),
            "sections[0].unless",
            "{conditions: [A, B]}",
        ),
        (section(unless=[all_of(has("a")), has("b")], **DENY), "sections[0].unless", "[B]}"),
        (section(**ADMINS), "sections[0]", "add 'tools', 'hide' or 'all_tools'"),
        (section(**ADMINS, all_tools={}), "sections[0].all_tools", '{"*": {}}'),
        (section(**ADMINS, all_tools={"action": "allow"}), "sections[0].all_tools", '{"*": {}}'),
        (section(**ADMINS, tools={"t": None}), "sections[0].tools.t", "{}"),
        (section(**ADMINS, **DENY, sections=[]), "sections[0]", "sections"),
        (section("allow", **ADMINS, tools={"t": {}}), "sections[0].tools.t", "use default 'deny'"),
        (section(when=[on("args.a", "eq", 1)], hide=["t"]), "sections[0].hide[0]", "deny the tool"),
        (section(unless=on("time.hour", "eq", 1), hide=["t"]), "sections[0].hide[0]", "deny"),
        (section(**ADMINS, tools={"@g": {}}), "sections[0].tools", "no group is named 'g'"),
        (policy(sections={"admins": ADMINS}), "sections", "list"),
        (
            policy(sections=[{"when": [on("time.hour", "eq", 1)], **DENY}]),
            "sections[0]",
            "timezone",
        ),
        (policy(timezone="Berlin"), "timezone", "Europe/Berlin"),
        (policy(groups={"reads": ["a"]}, hide=["@read"]), "hide[0]", "did you mean '@reads'?"),
        (policy(groups={"@g": ["a"]}), "groups", "write 'g' here"),
        (policy(groups={"g": []}), "groups.g", "at least one"),
        (policy(groups={"g": ["a"], "h": ["@g"]}), "groups.h", "list the members"),
        (limit(per="caller.scopes"), "tools.t.limits[0].per", "one value"),
        (limit(increment_from="caller.name"), "tools.t.limits[0]", "no number"),
    ],
)
def test_a_mistake_in_a_file_is_refused_with_its_place_and_advice(written, place, advice):
    error = error_of(Guard.from_dict, written)
    assert f"policy: {place}" in error
    assert advice in error


@pytest.mark.parametrize(
    ("written", "valid"),
    [
        (yaml.safe_load((ROOT / "examples/team/policy.yaml").read_text()), True),
        (section(unless=has("a"), **DENY), True),
        (section(unless=[has("a")], **DENY), True),
        (limit(per="args"), True),
        (section(unless=[has("a"), has("b")], **DENY), False),
        (section(when=[], **DENY), False),
        (section(wehn=[has("a")], **DENY), False),
    ],
)
def test_the_schema_for_editors_agrees(written, valid):
    schema = json.loads((ROOT / "docs/policy.schema.json").read_text())
    assert jsonschema_rs.is_valid(schema, written) is valid


def test_mistakes_in_several_sections_are_listed_together():
    sections = [DENY, {"when": [], **DENY}, {**ADMINS, "tools": {"t": {"acton": "deny"}}}]
    error = error_of(Guard.from_dict, policy(sections=sections))
    assert re.findall(r"sections\[(\d)\]", error) == ["0", "1", "2"]


def test_intercepts_format_does_not_pass_over_sections():
    written = policy("allow", tools={"t": {"rules": []}}, sections=[ADMINS | DENY])
    assert "sections" in error_of(Guard.from_dict, written)


async def test_a_date_needs_no_quotes_in_yaml(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(
        "version: 1\ndefault: allow\ntimezone: UTC\nsections:\n"
        "  - when: [{path: time.date, op: in, value: [2026-12-25]}]\n"
        "    all_tools: {action: deny}\n"
    )
    assert await code(Guard.from_file(file, now=at("2026-12-25T12:00Z"))) == "denied"


def test_a_group_without_quotes_in_yaml(tmp_path):
    (file := tmp_path / "policy.yaml").write_text(
        "version: 1\ndefault: deny\ngroups: {g: [a]}\ntools:\n  @g: {}\n"
    )
    assert "quote" in error_of(Guard.from_file, file)


def test_a_mistake_in_code_is_refused_with_advice():
    guard = Guard.from_dict(policy("allow", groups={"g": ["a"]}))
    admins, large = guard.when("caller.name", "eq", "ann"), guard.when("args.size", "gt", 1)
    assert re.match(r"\w+\.py:\d+: allow: .*default='deny'", error_of(admins.tools("t").allow))
    assert "default='deny'" in error_of(admins.allow)
    assert "deny the tool" in error_of(large.tools("t").hide)
    assert "timezone=" in error_of(guard.unless("time.hour", "eq", 1).tools("t").deny)
    assert "is a group" in error_of(admins.tools("@g").deny)
    assert "needs an operator" in error_of(guard.when, "caller.name")

    async def resize(sise: int): ...

    assert "did you mean 'sise'?" in error_of(large.deny(), resize)


def test_two_different_time_zones_are_an_error():
    assert "Asia/Tokyo" in error_of(Guard.from_dict, policy(timezone="UTC"), timezone="Asia/Tokyo")


def test_wrap_needs_the_servers_name_if_a_rule_reads_it():
    guard = Guard.from_dict(when("server", "eq", "prod"))
    error = error_of(guard.wrap, peers.Server("prod"))
    assert "sections[0]" in error
    assert "server=" in error


def test_a_sections_decorator_that_is_never_applied():
    guard = Guard()
    guard.when("caller.name", "eq", "ann").deny()
    assert "never applied" in error_of(guard.wrap, peers.Server("s"))
