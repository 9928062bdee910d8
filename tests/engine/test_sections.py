"""When a section applies, what it allows, and how it counts."""

import json

import pytest

from mcpguard import Caller, Guard, PolicyError, PolicyViolation
from policies import DENIED, INVALID, LIMITED, OK, SAMPLES, code, codes, policy
from section_helpers import ADMIN, WRITER, all_of, at, has, on, with_sections

ASKS = "approval_required"
UNKNOWN = "No such tool is available"
ONE_AN_HOUR = {"limits": [{"max": 1, "window": "hour"}]}


@pytest.mark.parametrize(
    ("tool", "pool", "scopes", "moment", "expected"),
    [
        ("get_vm", None, [], "2026-07-01T02:00Z", OK),
        ("list_vms", None, [], "2026-07-01T02:00Z", OK),
        ("list_nodes", None, ["vm:write"], "2026-07-01T10:00Z", DENIED),
        ("@reads", None, ["vm:write"], "2026-07-01T10:00Z", DENIED),
        ("reboot", "red", ["vm:read"], "2026-07-01T10:00Z", DENIED),
        ("reboot", "blue", ["vm:write"], "2026-07-01T10:00Z", INVALID),
        ("reboot", "red", ["vm:write"], "2026-07-01T06:59Z", ASKS),
        ("reboot", "red", ["vm:write"], "2026-07-01T07:00Z", OK),
        ("reboot", "red", ["vm:write"], "2026-07-01T14:59Z", OK),
        ("reboot", "red", ["vm:write"], "2026-07-01T15:00Z", ASKS),
    ],
)
async def test_the_frozen_sample_keeps_its_meaning(tool, pool, scopes, moment, expected):
    guard = Guard.from_file(SAMPLES / "version-1-sections.json", now=at(moment))
    caller = Caller("ann", scopes, {"team": "red"})
    assert await code(guard, {"pool": pool}, tool, caller=caller, dry_run=True) == expected


@pytest.mark.parametrize(
    ("entry", "expected"),
    [({}, OK), ({"action": "allow", **ONE_AN_HOUR}, OK), (ONE_AN_HOUR, DENIED)],
)
async def test_in_a_section_only_a_plain_allow_allows(entry, expected):
    guard = with_sections({"when": [has("write")], "tools": {"t": entry}})
    assert await code(guard, caller=WRITER) == expected


async def test_a_section_cannot_lift_a_denial():
    top = {"tools": {"t": {"action": "deny"}}, "hide": ["u"]}
    guard = with_sections({"when": [has("admin")], "tools": {"t": {}, "u": {}}}, top=top)
    assert [await code(guard, tool=tool, caller=ADMIN) for tool in "tu"] == [DENIED, DENIED]


@pytest.mark.parametrize(
    ("key", "entry", "default"),
    [
        ("when", {}, "deny"),
        ("unless", {}, "deny"),
        ("when", {"action": "deny"}, "allow"),
        ("unless", {"action": "deny"}, "allow"),
    ],
)
async def test_doubt_never_permits(key, entry, default):
    guard = with_sections({key: [has("admin")], "tools": {"t": entry}}, default=default)
    assert {await code(guard, caller=caller) for caller in (ADMIN, WRITER)} == {OK, DENIED}
    assert await code(guard, caller="ann") == DENIED

    guard = with_sections({key: [on("args.a", "neq", 1)], "tools": {"t": entry}}, default=default)
    assert set(await codes(guard, {"a": 1}, {"a": 2})) == {OK, DENIED}
    assert await codes(guard, {}, {"a": "1"}) == [DENIED, INVALID]


async def test_one_section_is_read_both_ways_for_its_allow_and_its_other_rules():
    section = {"when": [has("write")], "tools": {"t": {}, "u": {"action": "deny"}}}
    guard = with_sections(section, top={"tools": {"u": {}}})
    assert [await code(guard, tool=tool, caller="ann") for tool in "tu"] == [DENIED, DENIED]


@pytest.mark.parametrize(
    ("unless", "expected"),
    [
        ([all_of(has("admin"), on("args.a", "eq", 1))], [OK, DENIED, DENIED, DENIED]),
        ([all_of(has("admin")), all_of(on("args.a", "eq", 1))], [OK, OK, OK, DENIED]),
        ([has("admin")], [OK, OK, DENIED, DENIED]),
        (has("admin"), [OK, OK, DENIED, DENIED]),
    ],
)
async def test_the_shapes_of_unless(unless, expected):
    guard = with_sections({"unless": unless, "all_tools": {"action": "deny"}}, default="allow")
    calls = [(caller, {"a": a}) for caller in (ADMIN, WRITER) for a in (1, 2)]
    assert [await code(guard, sent, caller=caller) for caller, sent in calls] == expected


async def test_a_section_is_not_read_for_other_callers_or_other_tools():
    section = {"when": [on("args.a", "eq", 1), has("admin")], "tools": {"t": {"action": "deny"}}}
    guard, mistyped = with_sections(section, default="allow"), {"a": "1"}
    assert await code(guard, mistyped, caller=ADMIN) == INVALID
    assert await code(guard, mistyped, caller=WRITER) == OK
    assert await code(guard, mistyped, "other", caller=ADMIN) == OK


async def test_a_listed_tool_that_no_allow_admits_is_not_said_not_to_exist():
    guard = with_sections({"when": [has("admin"), on("args.a", "eq", 1)], "tools": {"t": {}}})
    listed, unlisted = [await guard.authorize("t", {"a": 2}, caller=c) for c in (ADMIN, WRITER)]
    assert listed.code == unlisted.code == DENIED
    assert UNKNOWN not in listed.message
    assert UNKNOWN in unlisted.message


async def test_a_narrower_section_leaves_its_parent_as_it_was():
    guard = Guard(default="deny")
    writers = guard.when("caller.scopes", "contains", "write")
    writers.unless("server", "eq", "prod").when("args.a", "eq", 1).tools("t").allow()
    writers.tools("u").allow()
    assert await codes(guard, {"a": 1}, {"a": 2}, caller=WRITER, server="lab") == [OK, DENIED]
    assert await code(guard, {"a": 1}, caller=WRITER, server="prod") == DENIED
    assert await code(guard, tool="u", caller=WRITER, server="prod") == OK


async def test_a_sections_verbs_are_decorators():
    guard = Guard(default="deny")
    writers = guard.when("caller.scopes", "contains", "write")

    @writers.allow()
    @writers.unless("caller.scopes", "contains", "admin").require(
        "args.pool", "eq", value_from="caller.claims.team"
    )
    async def reboot(pool: str = "red"):
        return "rebooted"

    async def outcome(caller, *arguments):
        try:
            with guard.as_caller(caller):
                return await reboot(*arguments)
        except PolicyViolation as violation:
            return violation.decision.code

    assert await outcome(WRITER, "blue") == await outcome(ADMIN, "blue") == "rebooted"
    assert await outcome(WRITER) == INVALID
    assert await outcome("bob", "blue") == DENIED


@pytest.mark.parametrize(
    ("verb", "terms", "expected"),
    [
        ("validate", [lambda call: False], INVALID),
        ("validate", [{"type": "object", "required": ["b"]}], INVALID),
        ("require_confirm", [], "confirmation_required"),
        ("require_approval", [], "approval_unavailable"),
        ("quota", [1, "hour"], LIMITED),
    ],
)
async def test_every_kind_of_rule_waits_for_its_section(verb, terms, expected):
    guard = Guard()
    getattr(guard.when("args.a", "eq", 1).tools("t"), verb)(*terms)
    await code(guard, {"a": 1})
    assert await codes(guard, {"a": 2}, {"a": 2}, {"a": 1}) == [OK, OK, expected]


async def test_more_kinds_of_caller_than_are_kept():
    guard, scopes = Guard(), [f"s{n}" for n in range(8)]
    for number, scope in enumerate(scopes):
        guard.when("caller.scopes", "contains", scope).tools("t").deny_if("args.a", "eq", number)
    for bits in range(256):
        caller = Caller("ann", [scope for n, scope in enumerate(scopes) if bits >> n & 1])
        expected = DENIED if scopes[bits % 7] in caller.scopes else OK
        assert await code(guard, {"a": bits % 7}, caller=caller) == expected
    assert len(guard._engine.policy._plans["t", ()].by_kind) <= 64


async def test_a_group_allows_and_counts_as_a_pattern_does():
    groups = {"g": ["t", "u*", "u1"]}
    guard = Guard.from_dict(policy(groups=groups, tools={"@g": ONE_AN_HOUR}))
    assert await code(guard) == DENIED

    entry = {"action": "allow", "limits": [{"max": 2, "window": "hour"}]}
    guard = Guard.from_dict(policy(groups=groups, tools={"@g": entry}))
    verdicts = [await code(guard, tool=tool) for tool in ("u1", "u1", "u1", "u2", "t", "v")]
    assert verdicts == [OK, OK, LIMITED, OK, OK, DENIED]

    guard = Guard.from_dict(policy("allow", groups=groups, hide=["@g"]))
    assert [await code(guard, tool=tool) for tool in ("u2", "@g")] == [DENIED, OK]


async def test_without_groups_or_sections_an_at_sign_is_part_of_a_name():
    guard = Guard.from_dict(policy(tools={"@org/t": ONE_AN_HOUR}))
    guard.tools("@org/u").allow()
    assert [await code(guard, tool=tool) for tool in ("@org/t", "@org/u")] == [OK, OK]


@pytest.fixture(params=["sqlite", "redis"])
def storage(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return f"sqlite:///{tmp_path}/counts.db"


async def test_a_stored_count_is_known_by_its_sections_conditions_and_not_its_place(storage):
    first = {"when": [has("write"), on("args.a", "eq", 1)], "tools": {"t": ONE_AN_HOUR}}
    second = {"when": [has("write"), on("args.a", "eq", 2)], "tools": {"t": ONE_AN_HOUR}}
    async with with_sections(first, second, default="allow", storage=storage) as guard:
        assert await code(guard, {"a": 1}, caller=WRITER) == OK

    moved = {**first, "when": [on("args.a", "eq", 1.0), has("write")], "description": "Moved"}
    async with with_sections(second, moved, default="allow", storage=storage) as guard:
        assert await codes(guard, {"a": 1}, {"a": 2}, caller=WRITER) == [LIMITED, OK]

    async with Guard(storage=storage) as guard:
        section = guard.when("args.a", "eq", 1).when("caller.scopes", "contains", "write")
        section.tools("t").quota(1, "hour")
        guard.tools("t").quota(1, "hour")
        # Other scopes and claims make no other caller.
        renewed = Caller("bob", ["write", "more"], {"jti": "2"})
        assert await codes(guard, {"a": 1}, {"a": 3}, caller=renewed) == [LIMITED, OK]
        assert await code(guard, {"a": 1}, caller=ADMIN) == OK


async def test_the_keys_of_such_counts_are_part_of_the_storage_format(redis_url, redis_server):
    async with Guard(storage=redis_url) as guard:
        admins = guard.when("caller.scopes", "contains", "admin").unless("args.a", "eq", 2)
        admins.tools("t").quota(1, "hour")
        guard.tools("t").quota(1, "hour", per="args").quota(1, "hour", per="caller.claims.team")
        await code(guard, {"a": 1}, caller=ADMIN)
    keys = sorted(redis_server.client.keys("mcpguard:*"))
    assert [key for key in keys if not key.endswith(b".count1")] == [
        b"mcpguard:1:default:3955f82d364e169c8a4a2fbfd4915cdd",
        b"mcpguard:1:default:4935b9dc59af3df296de0f60b0c5861a",
        b"mcpguard:1:default:b96ee813743574e2fe9f2e290015a26d",
    ]


async def test_stored_counts_for_facts_and_for_all_arguments(storage):
    for expected in OK, LIMITED:
        async with Guard(storage=storage) as guard:
            guard.tools("t").quota(1, "hour", per="args")
            guard.tools("u").quota(1, "hour", per="caller.claims.team", scope="global")
            assert await codes(guard, {"a": 1}, {"a": 2}, caller=ADMIN) == [expected] * 2
            assert [await code(guard, tool="u", caller=c) for c in (ADMIN, WRITER)] == [
                expected
            ] * 2


async def test_reload_changes_who_may_and_keeps_counts_and_code(tmp_path):
    def write(*sections, **top):
        file.write_text(json.dumps(policy(sections=sections, **top)))

    file = tmp_path / "policy.json"
    limited = {"when": [has("write")], "tools": {"t": {"action": "allow", **ONE_AN_HOUR}}}
    write(limited, {"when": [has("write")], "tools": {"u": {}}}, timezone="UTC")
    guard = Guard.from_file(file, now=at("2026-01-01T12:00Z"))
    guard.when("time.hour", "eq", 12).tools("v").allow()
    assert [await code(guard, tool=tool, caller=WRITER) for tool in "tuv"] == [OK] * 3

    write({"when": [has("admin")], "tools": {"u": {}}}, limited, timezone="UTC")
    guard.reload()
    assert [await code(guard, tool=tool, caller=WRITER) for tool in "tuv"] == [LIMITED, DENIED, OK]

    write(limited)
    with pytest.raises(PolicyError, match="time zone"):
        guard.reload()
    assert await code(guard, tool="u", caller=ADMIN) == OK


async def test_the_event_names_the_rule_in_its_section_and_shadow_mode_only_logs():
    events = []
    sections = (
        {"when": [has("admin")], "hide": ["t"]},
        {"when": [on("args.a", "eq", 1)], "tools": {"t": {"action": "deny"}}},
    )
    guard = with_sections(*sections, default="allow", shadow=True, audit=events.append)
    assert all([await guard.authorize("t", {"a": 1}, caller=c) for c in (ADMIN, WRITER)])
    assert [(event["code"], event["rule"]) for event in events] == [
        (DENIED, "policy: sections[0].hide[0]"),
        (DENIED, "policy: sections[1].tools.t.action"),
    ]
