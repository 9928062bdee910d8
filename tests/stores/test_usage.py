"""`usage` and `reset_usage`, on every store."""

import asyncio

import pytest

from mcpguard import After, Caller, Guard, Usage


@pytest.fixture
def guard(make_guard, anywhere, time):
    return make_guard(anywhere[0], clock=time)


async def left(guard, tool="reboot", arguments=None, **options):
    return [usage.remaining for usage in await guard.usage(tool, arguments, **options)]


async def test_it_shows_each_limit_and_charges_nothing(guard, time, codes):
    guard.tools("reboot").quota(3, "minute").rate_limit("1/minute", burst=5)
    await codes(guard, 2, caller="ann")
    time.advance(15)
    for _ in range(2):
        quota, bucket = await guard.usage("reboot", caller="ann")
        assert quota == Usage(rule=quota.rule, max=3, remaining=1, reset_after=45)
        assert bucket == Usage(rule=bucket.rule, max=5, remaining=3, reset_after=105)
    assert (quota.rule[-5:], bucket.rule[-10:]) == ("quota", "rate_limit")
    assert await left(guard) == [3, 5]
    with guard.as_caller("ann"):
        assert await left(guard) == [1, 3]
    assert await guard.usage("status") == []


async def test_it_needs_no_call_that_would_pass(guard):
    tools = guard.tools("create").quota(10, "day", cost="args.n").require("args.n", "gte", 1)
    assert await guard.authorize("create", {"n": 4})
    tools.require_approval().deny()
    assert await left(guard, "create") == await left(guard, "create", {"n": 0}) == [6]


async def test_the_arguments_pick_a_count(guard):
    guard.tools("reboot").quota(2, "day", per="args.vmid").quota(9, "day")
    assert await guard.authorize("reboot", {"vmid": 105})
    assert await left(guard, "reboot", {"vmid": "105"}) == [1, 8]
    assert await left(guard, "reboot", {"vmid": 106}) == [2, 8]
    assert await left(guard) == [8]
    with pytest.raises(ValueError, match=r"args\.vmid"):
        await guard.reset_usage("reboot", {"vm": 105})


async def test_a_number_that_the_schema_calls_text_is_found(guard):
    guard.tools("refund").quota(1, "day", per="args.order")
    schema, arguments = {"properties": {"order": {"type": "string"}}}, {"order": "0105"}
    assert await guard.authorize("refund", arguments, schema=schema)
    assert await left(guard, "refund", arguments) == [0]
    await guard.reset_usage("refund", arguments)
    assert await guard.authorize("refund", arguments, schema=schema)


async def test_sections_go_by_the_caller_the_server_and_the_arguments(make_guard, anywhere):
    guard = make_guard(anywhere[0], default="deny")
    guard.when("args.vmid", "gte", 100).tools("reboot").allow().quota(2, "day")
    guard.when("caller.scopes", "contains", "ops").tools("reboot").quota(5, "day")
    guard.when("server", "eq", "lab").tools("reboot").quota(9, "day", per="args")
    ops = {"caller": Caller("ann", scopes=["ops"]), "server": "lab"}
    assert await guard.authorize("reboot", {"vmid": 105}, **ops)
    assert await left(guard, "reboot", {"vmid": 105}, **ops) == [1, 4, 8]
    assert await left(guard, "reboot", {"vmid": 5}, **ops) == [4, 9]
    other = {"caller": Caller("ann", scopes=["read"]), "server": "prod"}
    assert await left(guard, "reboot", {"vmid": 105}, **other) == [1]


async def test_a_reset_leaves_slots_and_history(guard):
    guard.tools("reboot").quota(1, "day").max_in_flight(1)
    guard.tools("stop").deny_if(After("reboot", "day"))

    started, may_end = asyncio.Event(), asyncio.Event()

    async def run(arguments):
        started.set()
        await may_end.wait()

    running = asyncio.create_task(guard.call("reboot", {}, run))
    await started.wait()
    await guard.reset_usage("reboot", shared=True)
    assert await left(guard) == [1]
    assert (await guard.authorize("reboot", dry_run=True)).code == "too_many_in_flight"
    may_end.set()
    await running
    await guard.reset_usage("stop", shared=True)
    assert (await guard.authorize("stop")).code == "denied"


async def test_a_decorators_limit_is_shown(guard):
    @guard.quota(2, "day")
    async def reboot():
        pass

    await reboot()
    assert await left(guard) == [1]


async def test_a_reset_is_one_callers_and_is_logged(guard, codes, logged):
    guard.tools("reboot").quota(1, "day").quota(5, "day", scope="global")
    for caller in "ann", "bob":
        await codes(guard, 1, caller=caller)
    await guard.reset_usage("reboot", caller="ann")
    assert [await left(guard, caller=who) for who in ("ann", "bob")] == [[1, 3], [0, 3]]
    await guard.reset_usage("reboot", caller="ann", shared=True)
    assert await left(guard, caller="bob") == [0, 5]
    events = [(e["tool"], e["caller"], len(e["rules"])) for e in logged("usage_reset")]
    assert events == [("reboot", "ann", 1), ("reboot", "ann", 2)]


async def test_an_outage_raises_in_every_mode(tmp_path, logged):
    guard = Guard(storage=f"sqlite:///{tmp_path}/no/counts.db", on_storage_error="local")
    guard.tools("reboot").quota(1, "day")
    for method in guard.usage, guard.reset_usage:
        with pytest.raises(ConnectionError, match="unavailable"):
            await method("reboot")
    assert not logged("usage_reset")


async def test_a_count_for_each_set_of_arguments_is_left_out_without_any(guard):
    guard.tools("reboot").quota(1, "day", per="args").quota(9, "day")
    assert await guard.authorize("reboot", {"vmid": 105})
    assert await guard.authorize("reboot", {})
    assert await left(guard) == [7]
    assert await left(guard, "reboot", {"vmid": 105}) == await left(guard, "reboot", {}) == [0, 7]
