"""`block`, `unblock` and `blocks`."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import anyio
import pytest
import trio

import peers
import ways
from mcpguard import Block, Caller, Guard, PolicyError
from operating.steps import code, leave_request
from support import ROOT


@ways.each_way
async def test_a_block_holds_in_another_guard_within_a_second(make, clock, way):
    guard, operator = make(), make()
    async with way(guard, ["pay"]) as call:
        assert await call("pay", {}) == ways.ALLOWED
        await operator.block("ann")
        assert await code(operator) == "blocked"
        clock.advance(1)
        assert await call("pay", {}) == ("blocked", None)
        assert await call("pay", {}, ways.CALLERS[1]) == ways.ALLOWED
        assert await operator.unblock("ann") is True
        assert await code(operator) == "allowed"
        clock.advance(1)
        assert await call("pay", {}) == ways.ALLOWED


async def test_the_block_on_everyone_is_one_of_its_own(make):
    guard = make()
    await guard.block(Caller("ann", ["admin"]), seconds=3600, reason="Ask Sam.")
    await guard.block()
    own, everyone = await guard.blocks()
    assert everyone == Block(caller=None, until=None, reason=None, by="operator")
    assert (own.caller, own.reason, own.by) == ("ann", "Ask Sam.", "operator")
    assert abs(own.until - datetime.now(UTC) - timedelta(hours=1)) < timedelta(minutes=1)
    assert await guard.unblock("bob") is False
    assert await code(guard, caller="bob") == "blocked"
    await guard.unblock()
    assert await code(guard, caller="bob") == "allowed"
    decision = await guard.authorize("pay", caller="ann", dry_run=True)
    assert (decision.code, decision.rule) == ("blocked", "block")
    assert "Ask Sam. Wait" in decision.message


async def test_a_block_ends_on_time_however_often_its_caller_calls(guard, clock):
    guard.breaker(2, "minute", block="day")
    await guard.block("ann", seconds=60)
    for left in range(60, 0, -1):
        assert (await guard.authorize("pay", caller="ann")).retry_after == left
        clock.advance(1)
    assert await code(guard) == "allowed"
    assert await guard.blocks() == []


async def test_a_block_ends_by_the_clock_of_a_shared_storage(make, clock):
    guard = make()
    await guard.block("ann", seconds=0.05)
    await guard.block("bob")
    await anyio.sleep(0.06)
    clock.advance(0.06)
    assert await code(guard) == "allowed"
    assert [block.caller for block in await guard.blocks()] == ["bob"]


async def test_blocks_that_are_set_at_once_all_hold(make):
    guards = [make() for _ in range(3)]
    await asyncio.gather(*(guards[n % 3].block(f"agent {n}") for n in range(12)))
    assert len(await guards[0].blocks()) == 12


async def test_it_comes_before_every_rule_and_charges_nothing(guard, events):
    guard.tools("hidden").hide()
    guard.tools("pay").quota(1, "day")
    await guard.block("ann")
    assert {await code(guard, tool) for tool in ("hidden", "pay", 7)} == {"blocked"}
    assert [(event["code"], event["outcome"]) for event in events] == [("blocked", "refused")] * 3
    await guard.unblock("ann")
    assert await code(guard) == "allowed"


@pytest.mark.parametrize("waits_for", ["approval", "room", "a slot", "a validator"])
async def test_a_call_whose_caller_is_blocked_while_it_waits_does_not_run(clock, waits_for):
    may_go_on = anyio.Event()

    async def slowly(call):
        await may_go_on.wait()
        return True

    guard = Guard(approver=slowly, clock=clock)
    pay, earlier = guard.tools("pay"), None
    if waits_for == "approval":
        pay.require_approval()
    elif waits_for == "a validator":
        pay.validate(slowly)
    else:
        pay.quota(1, 10, wait=60) if waits_for == "room" else pay.max_in_flight(1, wait=60)
        earlier = asyncio.ensure_future(guard.call("pay", {}, slowly, caller="ann"))
    waiting = asyncio.ensure_future(guard.call("pay", {}, slowly, caller="ann"))
    await anyio.wait_all_tasks_blocked()
    await guard.block("ann")
    clock.advance(10)
    may_go_on.set()
    with pytest.raises(Exception, match="has blocked this caller"):
        await waiting
    assert earlier is None or await earlier is True  # a call that is running goes on


@peers.each_side
async def test_lists_do_not_change(guard, side):
    async with peers.guarded(guard, peers.lab()[0], side) as peer:
        before = await peer.tools()
        await guard.block()
        assert await peer.tools() == before
        assert await peer.code("status") == "blocked"


async def test_it_outlasts_a_reload_and_a_broken_file(policy, tmp_path):
    guard = Guard.from_file(policy({"pay": {}}), watch=True)
    await guard.block("ann")
    guard.reload()
    (tmp_path / "policy.json").write_text("{")
    assert await code(guard) == "blocked"


async def test_shadow_mode_only_logs_and_has_blocks_of_its_own(make, events, clock):
    shadow, enforcing = make(shadow=True, audit=events.append), make()
    await shadow.block("ann")
    assert (await shadow.authorize("pay", caller="ann")).allowed
    assert events[0]["code"] == "blocked"
    assert await code(enforcing) == "allowed"


@pytest.mark.parametrize("options", [{"caller": ""}, {"seconds": 0}, {"seconds": "1h"}])
async def test_a_mistake_blocks_nobody(guard, options):
    with pytest.raises(PolicyError):
        await guard.block(**options)
    assert await guard.blocks() == []


@pytest.mark.parametrize("kind", ["memory://", "sqlite"])
def test_under_trio(kind, tmp_path):
    async def main():
        async with Guard(storage=kind.replace("sqlite", f"sqlite:///{tmp_path}/s.db")) as guard:
            await guard.block("ann")
            return await code(guard)

    assert trio.run(main) == "blocked"


async def test_in_an_outage_the_last_list_stands(start_redis, open_guard, clock, logged):
    server = start_redis()
    guard = open_guard(server.url)
    await guard.block("ann")
    server.kill()
    for _ in range(3):
        clock.advance(60)
        assert [await code(guard, caller=name) for name in ("ann", "bob")] == ["blocked", "allowed"]
    assert (len(logged("blocks_not_read")), logged("storage_unavailable")) == (1, [])
    for control in guard.block(), guard.unblock("ann"), guard.blocks(), guard.approvals():
        with pytest.raises(ConnectionError):
            await control


async def test_a_failure_to_read_the_blocks_refuses_no_later_call(open_guard, tmp_path):
    guard = open_guard(f"sqlite:///{tmp_path}/later/s.db")
    guard.tools("pay").quota(1, "day")
    assert await code(guard, "status") == "allowed"
    (tmp_path / "later").mkdir()
    assert await code(guard) == "allowed"


async def test_calls_share_one_reading_of_the_blocks(redis_server, open_guard):
    guard = open_guard(redis_server.url)
    redis_server.client.config_resetstat()
    started = time.monotonic()
    await asyncio.gather(*(code(guard) for _ in range(200)))
    for _ in range(200):
        await code(guard)
    readings = redis_server.client.info("commandstats")["cmdstat_get"]["calls"]
    assert readings <= 1 + (time.monotonic() - started) / 0.4


@pytest.mark.slow
@pytest.mark.parametrize("turns", [0, 3])
def test_a_reading_that_a_stopped_loop_has_held_up_is_not_trusted(redis_url, clock, turns):
    async def start_a_reading():
        await code(guard)
        clock.advance(0.5)
        await code(guard)
        for _ in range(turns):
            await asyncio.sleep(0)

    async def block():
        async with Guard(storage=redis_url, storage_timeout=30) as operator:
            await operator.block("ann")

    guard = Guard(storage=redis_url, clock=clock)
    with asyncio.Runner() as agent, asyncio.Runner() as operator:
        agent.run(start_a_reading())
        operator.run(block())
        time.sleep(1.3)
        assert agent.run(code(guard)) == "blocked"
        agent.run(guard.aclose())


@pytest.mark.slow
async def test_every_control_works_with_the_documented_acl_and_on_a_cluster(
    start_redis, cluster_url, open_guard
):
    page = (ROOT / "docs/storage.md").read_text().splitlines()
    server = start_redis()
    server.client.execute_command(*next(x for x in page if x.startswith("ACL SETUSER")).split())
    for url in f"redis://mcpguard:password@127.0.0.1:{server.port}", cluster_url:
        guard = open_guard(url, approver="inbox")
        guard.breaker(2, "minute", block="hour")
        guard.tools("pay").require_approval()
        request = await leave_request(guard)
        await guard.answer(request.id, True, seconds=60)
        assert await code(guard, n=1) == "allowed"
        await guard.answer(request.id, False)
        assert [await code(guard) for _ in range(3)] == ["approval_denied"] * 2 + ["blocked"]
        assert await guard.unblock("ann")
        await guard.aclose()
