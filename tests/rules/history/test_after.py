"""The condition `after`, in each storage."""

import asyncio
import json

import pytest

from mcpguard import After, Caller, Guard, PolicyViolation
from peers import Server, connect
from rules.history.calls import ASKS, FROZEN, MISSING, call


async def test_only_what_it_made_and_has_backed_up(make):
    guard = make(Guard.from_file, FROZEN)
    await call(guard, "create", {"vmid": 201})
    await call(guard, "snapshot", vmid=202)
    await call(guard, "snapshot", OSError(), vmid=201)
    await guard.authorize("snapshot", {"vmid": 201})
    assert [await call(guard, "delete", vmid=vmid) for vmid in (201, 202)] == [MISSING] * 2
    await call(guard, "snapshot", vmid=201.0)
    assert [await call(guard, "delete", vmid=vmid) for vmid in (201, "201")] == ["ok", MISSING]
    assert await call(guard, "delete", options={"caller": "bob"}, vmid=201) == MISSING


async def test_after_a_strangers_text_only_known_people_are_mailed_unasked(make):
    guard = make(Guard.from_file, FROZEN)
    assert await call(guard, "send", to=["x@evil"]) == "ok"
    await call(guard, "fetch_page", OSError())
    await call(guard, "contacts", [{"email": "ann@home"}, {"name": "no address"}])
    assert await call(guard, "send", to=["ann@home"]) == "ok"
    assert await call(guard, "send", to=["ann@home", "x@evil"]) == ASKS
    assert await call(guard, "send", to=["ann@home"], cc=["x@evil"]) == ASKS
    assert await call(guard, "send", to=[]) == ASKS


@pytest.mark.parametrize(
    ("named", "earlier", "later", "code"),
    [
        (None, "staging", "staging", "ok"),
        (None, "staging", "production", MISSING),
        (None, "staging", None, MISSING),
        (None, None, "production", "ok"),
        ("vault", "vault", "production", "ok"),
    ],
)
async def test_a_call_permits_only_on_its_own_server(make, named, earlier, later, code):
    guard = make()
    guard.tools("delete").require(After("backup", "day", server=named))
    guard.tools("restore").deny_if(After("backup", "day", server=named))
    await call(guard, "backup", options={"server": earlier})
    assert await call(guard, "delete", options={"server": later}) == code
    assert await call(guard, "restore", options={"server": later}) == "denied"


async def test_only_calls_to_the_named_server_count(make):
    guard = make(Guard.from_file, FROZEN)
    await call(guard, "get", options={"server": "files"})
    assert await call(guard, "pay", options={"server": "bank"}) == "ok"
    await call(guard, "get", options={"server": "web"})
    assert await call(guard, "pay", options={"server": "bank"}) == "denied"


async def test_of_many_calls_at_once_for_one_order_one_runs(make):
    guard = make()
    guard.tools("refund").deny_if(After("refund", "day", same="args.order"))
    orders = [105, "105", "0105", 105.0] * 10
    codes = await asyncio.gather(*(call(guard, "refund", order=order) for order in orders))
    assert (codes.count("ok"), codes.count("denied")) == (1, 39)
    assert await call(guard, "refund", order=106) == "ok"


async def test_a_call_whose_result_is_not_known_yet_matches_every_value(make):
    guard, started, done = make(), asyncio.Event(), asyncio.Event()
    guard.tools("send").deny_if(After("read", "day", same="args.to", same_from="result.from"))

    async def read(arguments):
        started.set()
        await done.wait()
        return {"from": "x@evil"}

    reading = asyncio.create_task(guard.call("read", {}, read))
    await started.wait()
    assert await call(guard, "send", to="ann@home") == "denied"
    done.set()
    await reading
    assert [await call(guard, "send", to=to) for to in ("ann@home", "x@evil")] == ["ok", "denied"]
    await call(guard, "read", OSError())
    assert await call(guard, "send", to="ann@home") == "denied"


async def test_a_call_is_not_its_own_history_further_in(make):
    guard, server = make(), Server("s")

    @server.tool()
    @guard.deny_if(After("refund", "day", same="args.order"))
    async def refund(order: int) -> None: ...

    async with connect(guard.wrap(server)) as peer:
        assert [await peer.code("refund", order=1) for _ in range(2)] == ["ok", "denied"]


async def test_marks_lapse_with_the_window(clock):
    guard = Guard(clock=clock)
    guard.tools("delete").require(After("snapshot", 60))
    await call(guard, "snapshot")
    clock.advance(59.9)
    assert await call(guard, "delete") == "ok"
    clock.advance(0.1)
    decision = await guard.authorize("delete")
    assert (decision.code, "'snapshot'" in decision.message) == (MISSING, True)


async def test_a_read_sent_just_before_holds_the_send(make):
    guard = make(Guard.from_file, FROZEN)
    codes = await asyncio.gather(call(guard, "read_email"), call(guard, "send", to=["x@evil"]))
    assert codes == ["ok", ASKS]


async def test_a_mark_left_while_a_validator_waits_is_seen(make):
    guard = make()

    async def slow(checked):
        return await call(guard, "read") == "ok"

    guard.tools("send").deny_if(After("read", "day")).validate(slow)
    assert await call(guard, "send") == "denied"


async def test_a_mark_left_while_a_person_thinks_is_seen(make):
    async def approver(asked):
        return await call(guard, "read") == "ok"

    guard = make(approver=approver)
    guard.tools("send").deny_if(After("read", "day")).require_approval()
    assert await call(guard, "send") == "denied"


async def test_what_narrows_counts_a_failure_and_no_refusal(make):
    guard = make()
    guard.tools("send").deny_if(After("read", "day"))
    guard.tools("read").quota(1, "day", cost="args.n", refund=True).max_in_flight(1)
    assert [await call(guard, "read", n=2), await call(guard, "send")] == ["rate_limited", "ok"]
    await call(guard, "read", OSError(), n=1)
    assert await call(guard, "send") == "denied"


@pytest.mark.parametrize(
    ("earlier", "later", "widens", "narrows"),
    [
        (105, 105.0, True, True),
        (105, "105", False, True),
        ("0105", 105, False, True),
        (105, "0__105", False, True),
        (105, [105], False, True),
        (1234567890123456789, "1234567890123456789.0", False, True),
        (True, 1, False, True),
        (True, "True", False, True),
        ({"a": 1, "b": [2.0]}, {"b": [2], "a": 1}, True, True),
        ([1, 2], "[1, 2]", False, True),
        ("\ud800", "\ud800", True, True),
        ("ann@home", "ann", False, False),
        ([1, 2], 1, False, False),
        ({"a": 1}, "a", False, False),
        (None, None, False, False),
    ],
    ids=ascii,
)
async def test_which_values_are_the_same(earlier, later, widens, narrows):
    guard, same = Guard(), After("first", "day", same="args.x")
    guard.tools("needs").require(same)
    guard.tools("shuns").deny_if(same)
    await call(guard, "first", x=earlier)
    assert await call(guard, "needs", x=later) == ("ok" if widens else MISSING)
    assert await call(guard, "shuns", x=later) == ("denied" if narrows else "ok")


async def test_each_value_may_come_from_another_call_and_path():
    guard = Guard()
    known = After(["a", "b_*"], "day", same="args.ids.*", same_from=["args.id", "result.*"])
    guard.tools("use").require(known)
    await call(guard, "a", id=1)
    await call(guard, "b_1", [2, 3])
    await call(guard, "c", [4], id=4)
    codes = [await call(guard, "use", ids=ids) for ids in ([1, 2, 3], [1, 4], [1, None], [], 1)]
    assert codes == ["ok", MISSING, MISSING, MISSING, "invalid_arguments"]


@pytest.mark.parametrize(
    ("block", "permitted", "restricted"),
    [
        ({"vmid": 201}, [201], [201]),
        ({"vmid": 201, "cloned_from": {"vmid": 100}}, [201], [100, 201]),
        ({"status": "failed", "cloned_from": {"vmid": 100}}, [], [100, 201]),
        ({"web": {"vmid": 201}}, [201], [201]),
        ([{"vmid": 201}], [201], [201]),
    ],
)
async def test_a_lone_block_may_be_a_list_of_one(block, permitted, restricted):
    guard, made = Guard(), After("clone", "day", same="args.vmid", same_from="result.*.vmid")
    guard.tools("needs").require(made)
    guard.tools("shuns").deny_if(made)
    await call(guard, "clone", {"content": [{"type": "text", "text": json.dumps(block)}]})
    assert [n for n in (100, 201) if await call(guard, "needs", vmid=n) == "ok"] == permitted
    assert [n for n in (100, 201) if await call(guard, "shuns", vmid=n) != "ok"] == restricted


@pytest.mark.parametrize(("flag", "code"), [("true", MISSING), (1, MISSING), (None, "ok")])
async def test_a_result_that_a_client_may_take_for_an_error_permits_nothing(flag, code):
    guard = Guard()
    guard.tools("delete").require(After("backup", "hour"))
    await call(guard, "backup", {"content": [], "isError": flag})
    assert await call(guard, "delete") == code


async def test_an_earlier_call_that_cannot_be_read_matches_every_value():
    guard = Guard()
    guard.tools("post").deny_if(After("share", "day", same="args.to.*"))
    await call(guard, "share", to='["ann"]')
    assert [await call(guard, "post", to=["bob"]), await call(guard, "post")] == ["denied", "ok"]


async def test_a_fact_can_be_the_value():
    guard = Guard()
    guard.tools("ship").require(After("sign", "day", same="caller.claims.team", scope="global"))
    teams = [{"caller": Caller(n, claims={"team": n[0]})} for n in ("ann", "al", "bob")]
    await call(guard, "sign", options=teams[0])
    assert [await call(guard, "ship", options=o) for o in (*teams[1:], {})] == [
        "ok",
        *[MISSING] * 2,
    ]


async def test_past_ten_thousand_values_the_rest_permit_nothing_and_narrow_everything(make):
    guard, listed = make(), After("list", "day", same="args.id", same_from="result.*")
    guard.tools("needs").require(listed)
    guard.tools("shuns").deny_if(listed)
    await call(guard, "list", list(range(10_000)))
    assert [await call(guard, "shuns", id=n) for n in (9_999, -1)] == ["denied", "ok"]
    await call(guard, "list", list(range(10_001)))
    assert [await call(guard, "needs", id=n) for n in (9_999, 10_000)] == ["ok", MISSING]
    assert await call(guard, "shuns", id=-1) == "denied"


async def test_a_call_may_ask_after_ten_thousand_values_and_no_more(make):
    guard = make()
    guard.tools("tag").deny_if(After("tag", "day", same="args.ids.*"))
    assert await call(guard, "tag", ids=list(range(10_001))) == "invalid_arguments"
    assert await call(guard, "tag", ids=list(range(10_000))) == "ok"
    assert await call(guard, "tag", ids=[-1, 9_999]) == "denied"


@pytest.mark.parametrize(
    "withhold",
    [
        lambda tool: tool.check_result(lambda call, result: False),
        lambda tool: tool.max_result(5),
    ],
)
async def test_a_withheld_result_permits_nothing_and_still_narrows(withhold):
    guard, made = Guard(), After("create", "day", same="args.vmid", same_from="result.vmid")
    guard.tools("a").require(made)
    guard.tools("b").require(After("create", "day"))
    guard.tools("c").deny_if(made)
    withhold(guard.tools("create"))
    assert await call(guard, "create", {"vmid": 201}) != "ok"
    assert [await call(guard, tool, vmid=201) for tool in "abc"] == [MISSING, MISSING, "denied"]


async def test_values_are_read_before_redaction():
    guard = Guard()
    guard.tools("use").require(After("login", "day", same="args.id", same_from="result.id"))
    guard.tools("login").redact(keys=["id"])
    await call(guard, "login", {"id": "s1"})
    assert [await call(guard, "use", id=id) for id in ("s1", "[redacted]")] == ["ok", MISSING]


async def test_where_the_end_is_not_seen_a_result_matches_every_value(make):
    guard = make()
    guard.tools("send").deny_if(After("read", "day", same="args.to", same_from="result.from"))
    assert await guard.authorize("read", dry_run=True)
    assert await call(guard, "send", to="ann") == "ok"
    assert await guard.authorize("read")
    assert await call(guard, "send", to="ann") == "denied"


async def test_a_dry_run_reads_history_and_leaves_none(make):
    guard = make()
    guard.tools("refund").deny_if(After("refund", "day"))
    dry = [await guard.authorize("refund", dry_run=True) for _ in range(2)]
    assert all(dry)
    assert await guard.authorize("refund")
    assert (await guard.authorize("refund", dry_run=True)).code == "denied"


async def test_a_call_whose_server_is_unknown_narrows_and_does_not_permit():
    guard, on_web = Guard(), After("get", "day", server="web")
    guard.tools("needs").require(on_web)
    guard.tools("shuns").deny_if(on_web)
    await call(guard, "get")
    assert [await call(guard, tool) for tool in ("needs", "shuns")] == [MISSING, "denied"]


async def test_shadow_mode_keeps_the_history_that_enforcing_would(make):
    events = []
    guard, enforcing = make(shadow=True, audit=events.append), make()
    for each in guard, enforcing:
        each.tools("delete").require(After("snapshot", "day", same="args.vmid"))
        each.tools("start").deny_if(After("snapshot", "day", same="args.vmid", same_from="result"))
        each.tools("snapshot").require("args.vmid", "gte", 200).require_approval()
    for vmid in 100, 200:
        for tool in "snapshot", "delete", "start":
            assert await call(guard, tool, vmid, vmid=vmid) == "ok"
    assert [event["code"] for event in events] == [
        *("invalid_arguments", MISSING, "allowed"),
        *("approval_required", "allowed", "denied"),
    ]
    assert await call(enforcing, "delete", vmid=200) == MISSING


async def test_an_edit_of_the_rule_keeps_its_marks(make, tmp_path):
    file = tmp_path / "policy.yaml"
    text = 'version: "1"\ndefault: allow\ntools:\n  %s: {deny_if: [{conditions: [%s]}]}\n'
    file.write_text(text % ("send", "{after: read, window: day, same: args.x}"))
    guard = make(Guard.from_file, file)
    await call(guard, "read", x=1)
    edited = "{after: [re*, b], window: hour, same: args.y, same_from: args.x}"
    file.write_text(text % ("post", edited))
    guard.reload()
    assert [await call(guard, "post", y=y) for y in (1, 2)] == ["denied", "ok"]


async def test_each_rule_has_its_own_window(clock):
    guard = Guard(clock=clock)
    guard.tools("soon").deny_if(After("read", 10))
    guard.tools("late").deny_if(After("read", 100))
    await call(guard, "read")
    clock.advance(10)
    assert [await call(guard, tool) for tool in ("soon", "late")] == ["ok", "denied"]
    clock.advance(90)
    assert await call(guard, "late") == "ok"


async def test_other_refusals_come_first_and_nobody_is_asked_in_vain():
    guard = Guard()
    delete = guard.tools("delete").require(After("snapshot", "day")).require_approval()
    delete.require("args.n", "gte", 1).deny_if("args.n", "eq", 7).require_confirm()
    codes = [await call(guard, "delete", n=n) for n in (7, 0, 1)]
    assert codes == ["denied", "invalid_arguments", MISSING]


@pytest.mark.parametrize(("caller", "named"), [("admin", "'backup' or 'copy'"), ("ann", "'copy'")])
async def test_the_message_names_only_tools_that_the_caller_is_listed(caller, named):
    guard = Guard(default="deny")
    guard.tools("delete").allow().require(After(["backup", "copy", "unlisted"], 60, same="args.id"))
    guard.tools("copy", "backup").allow()
    guard.unless("caller.name", "eq", "admin").tools("backup").hide()
    with pytest.raises(PolicyViolation, match=f"call to {named} that succeeded for this args.id"):
        await guard.call("delete", {"id": 1}, None, caller=caller)


async def test_memory_that_is_full_refuses_what_it_could_not_remember():
    guard = Guard(max_counts=4, on_storage_error="allow")
    guard.tools("send").deny_if(After("read", "day", same="args.id"))
    codes = [await call(guard, "read", id=n) for n in range(5)]
    assert (codes[0], codes[-1]) == ("ok", "storage_unavailable")
    assert await call(guard, "send", id=0) == "denied"


async def test_past_64_tools_on_one_mark_the_rest_permit_nothing_and_narrow_everything(make):
    guard = make()
    guard.tools("ends").deny_if(After("get_*", "day")).require(After("get_*", "day"))
    guard.tools("shuns").deny_if(After("other", "day"))
    guard.tools("needs").require(After("get_64", "day"))
    for number in list(range(64)) * 2:
        await call(guard, f"get_{number}")
    assert await call(guard, "shuns") == "ok"
    await call(guard, "get_64")
    assert [await call(guard, tool) for tool in ("shuns", "needs")] == ["denied", MISSING]


async def test_the_message_names_no_tool_that_is_hidden_on_the_server_that_it_asks_for():
    guard = Guard()
    guard.tools("delete").require(After("backup", "day", server="vault"))
    guard.when("server", "eq", "vault").tools("backup").hide()
    assert "call to another tool" in (await guard.authorize("delete", server="lab")).message
