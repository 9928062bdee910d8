"""`wait`. The guard's clock is moved, so no test sleeps for the time that its calls wait."""

import asyncio

import pytest

from calls import code_of
from endings import occupied
from mcpguard import Guard


async def waiting(guard, tool="act", **options):
    task = asyncio.create_task(code_of(guard, tool, **options))
    await asyncio.sleep(0.01)
    assert not task.done()
    return task


async def test_a_call_runs_when_its_room_has_come(guard, clock, events):
    guard.tools("act").quota(1, 600, wait=600)
    await code_of(guard)
    task = await waiting(guard)
    clock.advance(599)
    await asyncio.sleep(0.02)
    assert not task.done()
    clock.advance(1)
    assert await task == "ok"
    assert [event["code"] for event in events] == ["allowed", "allowed"]


async def test_room_that_cannot_come_in_time_is_not_waited_for(guard):
    guard.tools("act").quota(1, 601, wait=600)
    assert [await code_of(guard) for _ in range(2)] == ["ok", "rate_limited"]


@pytest.mark.parametrize("second", [{}, {"wait": 500}])
async def test_every_limit_that_is_short_must_wait_long_enough(guard, second):
    guard.tools("act").quota(1, 600, wait=900).quota(1, 60, **second)
    assert [await code_of(guard) for _ in range(2)] == ["ok", "rate_limited"]


async def test_a_limit_that_has_room_has_no_say(guard, clock):
    guard.tools("act").quota(1, 600, wait=900).quota(2, "day")
    await code_of(guard)
    task = await waiting(guard)
    clock.advance(600)
    assert await task == "ok"


async def test_it_holds_nothing_meanwhile(guard, clock):
    guard.tools("act").quota(1, 600, wait=600)
    guard.all_tools.quota(2, "day").max_in_flight(1)
    await code_of(guard)
    task = await waiting(guard)
    assert await code_of(guard, "other") == "ok"
    clock.advance(600)
    assert await task == "rate_limited"


async def test_it_is_judged_afresh(guard, clock):
    guard.tools("act").quota(1, 600, wait=600)
    await code_of(guard)
    task = await waiting(guard)
    guard.tools("act").deny()
    clock.advance(600)
    assert await task == "denied"


async def test_the_whole_wait_is_bounded(guard, clock):
    guard.tools("act").quota(1, 600, wait=1500)
    await code_of(guard)
    tasks = [await waiting(guard) for _ in range(3)]
    for left in 2, 0:
        clock.advance(600)
        while sum(not task.done() for task in tasks) > left:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.01)
    assert sorted(task.result() for task in tasks) == ["ok", "ok", "rate_limited"]


async def test_a_yes_is_not_asked_for_twice(clock):
    asked = []

    async def approver(call):
        asked.append(call.tool)
        assert await code_of(guard, "other") == "ok"  # takes the room meanwhile
        return True

    guard = Guard(approver=approver, clock=clock)
    guard.all_tools.quota(1, 600, wait=600)
    guard.tools("act").require_approval()
    task = await waiting(guard)
    clock.advance(600)
    assert (await task, asked) == ("ok", ["act"])


async def test_a_slot_is_waited_for_until_the_time_is_up(guard, clock):
    guard.tools("act").max_in_flight(1, wait=600)
    async with occupied(guard):
        late = await waiting(guard)
        clock.advance(600)
        assert await late == "too_many_in_flight"
        patient = await waiting(guard)
    assert await patient == "ok"


async def test_calls_take_turns_in_each_storage(stored):
    stored.tools("act").max_in_flight(2, wait=60).rate_limit("200/second", 2, wait=60)
    running, most = set(), 0

    async def run(arguments):
        nonlocal most
        running.add(asyncio.current_task())
        most = max(most, len(running))
        await asyncio.sleep(0.01)
        running.remove(asyncio.current_task())

    assert await asyncio.gather(*(code_of(stored, run=run) for _ in range(12))) == ["ok"] * 12
    assert most <= 2


async def test_a_call_may_lose_its_turn_more_often_than_python_can_recurse(guard, clock):
    async def other_goes_first(call):
        nonlocal turns
        turns += 1
        if turns < 600:
            clock.advance(0.001)
            await guard.authorize("other")
        return True

    turns = 0
    guard.all_tools.quota(1, 0.001, wait=600)
    guard.tools("act").validate(other_goes_first)
    task = asyncio.create_task(code_of(guard))
    while turns < 600 and not task.done():
        await asyncio.sleep(0.01)
    clock.advance(1)
    assert await task == "ok"


async def test_one_callers_thousand_and_first_is_refused_at_once(guard, events):
    guard.tools("act").quota(1, 600, scope="global", wait=600)
    await code_of(guard)
    tasks = [asyncio.create_task(code_of(guard)) for _ in range(1000)]
    await asyncio.sleep(0)
    assert await code_of(guard) == "rate_limited"
    tasks.append(await waiting(guard, caller="someone else"))
    for task in tasks:
        task.cancel()
    await asyncio.wait(tasks)
    assert [event["outcome"] for event in events[2:]] == ["cancelled"] * 1001
    (await waiting(guard)).cancel()


async def test_a_dry_run_and_a_shadow_do_not_wait(guard, events):
    shadow = Guard(shadow=True, audit=events.append)
    for each in guard, shadow:
        each.tools("act").quota(1, 600, wait=600)
        await code_of(each)
    assert (await guard.authorize("act", dry_run=True)).retry_after == 600
    assert await code_of(shadow) == "ok"
    assert events[-1]["code"] == "rate_limited"


async def test_a_freed_slot_wakes_the_next_call(guard, monkeypatch):
    """The event loop's clock stands still, so no call can find its slot by looking again later."""
    guard.tools("act").max_in_flight(1, wait=5)
    loop, order = asyncio.get_running_loop(), []

    async def run(arguments):
        order.append(arguments["n"])
        await asyncio.sleep(0)

    with monkeypatch.context() as patch:
        now = loop.time()
        patch.setattr(loop, "time", lambda: now)
        calls = asyncio.gather(*(code_of(guard, run=run, arguments={"n": n}) for n in range(250)))
        for _ in range(5_000):
            await asyncio.sleep(0)
        assert order == list(range(250))
    assert await calls == ["ok"] * 250
