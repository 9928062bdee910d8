"""Facts, `Caller` and `value_from`, outside any section."""

import json
from datetime import datetime

import pytest

from mcpguard import Caller, Guard, Refuse
from policies import DENIED, INVALID, LIMITED, OK, code, codes, guarded, limit
from section_helpers import ADMIN, WRITER, at


def claiming(**claims):
    return Caller("eve", claims=claims)


@pytest.mark.parametrize(
    ("condition", "caller", "required", "forbidden"),
    [
        (("caller.name", "eq", "ann"), ADMIN, OK, DENIED),
        (("caller.name", "eq", "ann"), "bob", DENIED, OK),
        (("caller.name", "eq", "anonymous"), None, OK, DENIED),
        (("caller.scopes", "contains", "admin"), ADMIN, OK, DENIED),
        (("caller.scopes", "contains", "admin"), Caller("eve", ["sysadmins"]), DENIED, OK),
        (("caller.scopes", "contains", "admin"), Caller("eve"), DENIED, OK),
        (("caller.scopes", "contains", "admin"), "ann", DENIED, DENIED),
        (("caller.scopes", "exists"), "ann", DENIED, OK),
        (("caller.scopes.*", "in", ["write"]), WRITER, OK, DENIED),
        (("caller.scopes.*", "in", ["write"]), ADMIN, DENIED, DENIED),
        (("caller.claims.role", "contains", "admin"), claiming(role="admin"), OK, DENIED),
        (("caller.claims.role", "contains", "admin"), claiming(role=("admin", "x")), OK, DENIED),
        (("caller.claims.role", "contains", "admin"), claiming(role="sysadmins"), DENIED, DENIED),
        (("caller.claims.role", "contains", "admin"), claiming(role=["sysadmins"]), DENIED, OK),
        (("caller.claims.role", "contains", "admin"), claiming(role=7), DENIED, DENIED),
        (("caller.claims.role", "neq", "guest"), claiming(), DENIED, DENIED),
        (("caller.claims.role", "neq", "guest"), claiming(role=None), DENIED, DENIED),
        (("caller.claims.role", "exists", False), claiming(), OK, DENIED),
        (("caller.claims.org.id", "eq", 7), claiming(org={"id": 7}), OK, DENIED),
        (("caller.claims.org.id", "eq", 7), claiming(org={"id": "7"}), DENIED, DENIED),
        (("caller.claims.org.id", "eq", 7), claiming(org=[7]), DENIED, DENIED),
        (("server", "eq", "prod"), ADMIN, DENIED, DENIED),
    ],
)
async def test_a_fact_in_doubt_never_permits(condition, caller, required, forbidden):
    assert await code(guarded("require", *condition), caller=caller) == required
    assert await code(guarded("deny_if", *condition), caller=caller) == forbidden


@pytest.mark.parametrize("verb", ["require", "deny_if"])
async def test_optional_excuses_an_absent_fact_but_not_a_mistyped_one(verb):
    guard = guarded(verb, "caller.claims.level", "gte", 3, optional=True)
    assert await code(guard, caller="ann") == await code(guard, caller=claiming()) == OK
    assert await code(guard, caller=claiming(level="9")) == DENIED


async def test_the_arguments_cannot_pose_as_facts():
    guard = guarded("require", "caller.claims.team", "eq", "red")
    posing = {"caller": {"claims": {"team": "red"}}, "caller.claims.team": "red"}
    assert await code(guard, posing, caller=WRITER) == DENIED


@pytest.mark.parametrize(
    ("op", "claim", "good", "bad"),
    [
        ("eq", "red", "red", "blue"),
        ("neq", "red", "blue", "red"),
        ("in", ["red", "green"], "green", "blue"),
        ("not_in", ["red"], "blue", "red"),
        ("lte", 4711, 4711, 4712),
        ("between", [4711, 4720], 4711, 1),
        ("contains", "red", "red", "bored"),
        ("within", "/srv/red", "/srv/red/a", "/srv/red/../blue"),
        ("host_in", ["*.red.example"], "https://a.red.example/", "https://blue.example/"),
    ],
)
async def test_a_value_from_a_claim(op, claim, good, bad, logged):
    guard = guarded("require", "args.a", op, value_from="caller.claims.x", optional=True)
    caller = claiming(x=claim)
    assert await codes(guard, {"a": good}, {}, caller=caller) == [OK, OK]
    for sent in bad, {"odd": 1}:
        decision = await guard.authorize("t", {"a": sent}, caller=caller)
        assert decision.code == INVALID
        said = decision.message + json.dumps([e["rule"] for e in logged("tool_call")])
        assert "red" not in said
        assert "4711" not in said
    for nobody in "eve", claiming(), claiming(x=float("nan")):
        assert await codes(guard, {"a": good}, {}, caller=nobody) == [DENIED, DENIED]


ODD_VALUES = [
    *("", "\0", "\ud800", "null", "*", "::/0", "x" * 10_000, 10**400, -0.0, float("inf"), True),
    *([], [None], [[]], [{}], ["a", 1], [2, 1], [float("nan")], [object()], {}, {"a": None}),
]


@pytest.mark.parametrize(
    "op", ["eq", "neq", "in", "not_in", "lt", "between", "contains", "within", "host_in"]
)
async def test_no_value_from_a_claim_or_an_argument_breaks_the_guard(op):
    for source in "caller.claims.x", "args.x":
        guard = guarded("deny_if", "args.a", op, value_from=source)
        for odd in ODD_VALUES:
            calls = [{"a": a, "x": odd} for a in (1, "/a", "https://a.example/", [1], odd)]
            assert "guard_error" not in await codes(guard, *calls, caller=claiming(x=odd)), odd


async def test_a_value_from_another_argument():
    guard = guarded("deny_if", "args.to", "eq", value_from="args.source", optional=True)
    calls = {"to": 1, "source": 2}, {"to": 1, "source": 1}, {"to": 1}, {"to": 1, "source": "1"}
    assert await codes(guard, *calls) == [OK, DENIED, INVALID, INVALID]
    assert await code(guard, {"to": 1, "source": 2, "Source": 1}) == INVALID


async def test_a_fact_against_an_argument_can_be_mended_only_if_the_fact_is_there():
    guard = guarded("require", "caller.claims.teams", "contains", value_from="args.team")
    calls = {"team": "red"}, {"team": "blue"}, {"team": ""}, {}
    for teams in ["red"], "red":
        assert await codes(guard, *calls, caller=claiming(teams=teams)) == [OK, *[INVALID] * 3]
    assert await code(guard, {"team": "red"}, caller=claiming()) == DENIED


async def test_a_denial_does_not_say_who_would_be_let_in():
    decision = await guarded("require", "caller.name", "in", ["root"]).authorize("t")
    assert "root" not in decision.message
    assert decision.message.endswith("Do not retry this call.")


@pytest.mark.parametrize(
    ("moment", "expected"),
    [
        ("2026-03-08T09:59Z", OK),
        ("2026-03-08T10:00Z", DENIED),
        ("2026-11-01T10:59Z", OK),
        ("2026-11-01T11:00Z", DENIED),
    ],
)
async def test_the_night_in_new_york_when_the_clocks_change(moment, expected):
    guard = Guard(timezone="America/New_York", now=at(moment))
    guard.tools("t").require("time.hour", "in", [22, 23, 0, 1, 2, 3, 4, 5])
    assert await code(guard) == expected


async def test_the_day_is_that_of_the_policys_zone():
    guard = Guard(timezone="Asia/Tokyo", now=at("2026-12-24T15:00Z"))
    guard.tools("t").require("time.date", "eq", "2026-12-25").require("time.weekday", "eq", "fri")
    assert await code(guard) == OK


async def test_a_naive_now_refuses():
    guard = Guard(timezone="UTC", now=lambda: datetime(2026, 1, 1, 12))
    guard.tools("t").deny_if("time.hour", "eq", 3)
    assert await code(guard) == "guard_error"


async def test_a_yes_does_not_outlast_the_hours():
    moments = [datetime.fromisoformat("2026-01-05T16:59Z")]

    async def slowly(call):
        moments.append(datetime.fromisoformat("2026-01-05T17:01Z"))
        return True

    guard = Guard(timezone="UTC", now=lambda: moments[-1], approver=slowly)
    guard.tools("t").require("time.hour", "lt", 17).require_approval()
    assert await code(guard) == DENIED


async def test_a_count_for_each_value_of_a_fact():
    guard = guarded("quota", 1, "hour", scope="global", per="caller.claims.team")
    callers = ADMIN, claiming(team="red"), WRITER, claiming(), claiming(team=["red"]), "ann"
    assert [await code(guard, caller=c) for c in callers] == [OK, LIMITED, OK, *[DENIED] * 3]

    guard = guarded("quota", 1, "hour", per="server")
    assert [await code(guard, server=s) for s in ("a", "a", "b", None)] == [OK, LIMITED, OK, DENIED]


async def test_a_cost_from_a_fact():
    guard = guarded("quota", 5, "hour", cost="caller.claims.weight")
    callers = claiming(weight=3), claiming(weight=3), claiming(weight=-1), claiming()
    assert [await code(guard, caller=c) for c in callers] == [OK, LIMITED, DENIED, DENIED]


@pytest.mark.parametrize("form", ["code", "file"])
async def test_a_count_for_each_whole_set_of_arguments(form):
    guard = guarded("quota", 1, "hour", per="args")
    if form == "file":
        guard = Guard.from_dict(limit(max=1, per="args"))
    first, same = {"a": 1, "b": {"x": 1, "y": [2]}}, {"b": {"y": [2.0], "x": 1}, "a": 1}
    assert await codes(guard, first, same, {"a": 1}, {}, None) == [OK, LIMITED, OK, OK, LIMITED]
    assert await code(guard, first, caller="bob") == OK
    assert await code(guard, {"a": float("nan")}) == INVALID


async def test_a_validator_gets_the_facts_and_may_deny():
    calls = []

    async def validator(call):
        calls.append(call)
        call.claims["team"] = "blue"
        raise Refuse("Not for you", code="denied")

    guard = guarded("validate", validator)
    guard.tools("t").require("caller.claims.team", "eq", "red")
    with guard.as_caller(ADMIN):
        assert await codes(guard, {}, {}, server="prod") == [DENIED, DENIED]
    _, call = calls
    assert (type(call.caller), call.caller) == (str, "ann")
    assert (call.scopes, call.server) == (("admin", "write"), "prod")


async def test_claims_are_never_logged_or_shown():
    events, shown = [], []
    caller = claiming(email="eve@secret.example")
    guard = Guard(audit=events.append, approver=lambda call: shown.extend([str(call), repr(call)]))
    guard.tools("t").require_approval()
    await guard.authorize("t", caller=caller, server="prod")
    await guard.authorize("other", caller=caller)
    assert "secret" not in repr([events, shown, caller])
    assert [type(event["caller"]) for event in events] == [str, str]
    assert events[0]["server"] == "prod"
    assert "server" not in events[1]


def test_a_caller_takes_any_iterable_of_scopes():
    assert Caller("ann", (scope for scope in ["guest"])).scopes == ("guest",)


@pytest.mark.parametrize(
    "parts", [("",), (7,), ("ann", "admin"), ("ann", [1]), ("ann", None), ("ann", [], ["team"])]
)
def test_a_caller_that_is_made_wrongly(parts):
    with pytest.raises(TypeError):
        Caller(*parts)


async def test_claims_that_are_no_json():
    guard, caller = Guard(), Caller("ann", claims={(1, 2): "a"})
    with pytest.raises(TypeError, match="claims"):
        await guard.authorize("t", caller=caller)


@pytest.mark.parametrize(
    ("ids", "allowed"), [('["1_05"]', False), ("[1.05e2]", False), ('["7"]', True), ("1_05", True)]
)
async def test_a_list_that_is_sent_as_text_is_read_in_any_spelling_too(ids, allowed):
    guard = Guard()
    guard.tools("stop").deny_if("args.ids", "contains", value_from="caller.claims.id")
    decision = await guard.authorize("stop", {"ids": ids}, caller=claiming(id="105"))
    assert decision.allowed is allowed


async def test_a_fact_does_not_stand_in_for_an_absent_argument():
    guard, caller = Guard(), claiming(team="red")
    guard.tools("t").require(["args.pool", "caller.claims.team"], "eq", "red")
    assert await guard.authorize("t", {"pool": "red"}, caller=caller)
    assert not await guard.authorize("t", {}, caller=caller)


@pytest.mark.parametrize("spelling", ["0105", "105.0", " 105", "+105", "1_05", "0__105", "105_.0"])
async def test_another_spelling_of_a_number_is_not_another_value(spelling):
    guard, caller = Guard(), claiming(id="105", ids=["105", "root"])
    guard.tools("move").require("args.id", "neq", value_from="args.source")
    guard.tools("promote").deny_if("args.id", "eq", value_from="caller.claims.id")
    guard.tools("stop").require("args.id", "not_in", value_from="caller.claims.ids")
    guard.tools("drop").deny_if("caller.claims.ids", "contains", value_from="args.id")
    guard.tools("read").require("args.id", "eq", value_from="caller.claims.id")

    async def allowed(tool, id):
        return bool(await guard.authorize(tool, {"id": id, "source": "105"}, caller=caller))

    for tool in "move", "promote", "stop", "drop":
        assert not await allowed(tool, spelling)
        assert await allowed(tool, "106")
    assert not await allowed("read", spelling)
    assert await allowed("read", "105")
