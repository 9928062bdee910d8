"""What was spent stays spent when a limit's amount changes, on every store."""

import json

import pytest
from limits.aio.storage import MemoryStorage

from stores.calls import BUSY, NO, YES, admitted, call, start


@pytest.fixture(params=["reload", "restart"])
def load(request, make_guard, anywhere, tmp_path):
    """Gives a guard with these rules for `reboot`, on the counts of the guards before it."""
    path, guards, (storage, clock) = tmp_path / "policy.json", [], anywhere
    if storage == "memory://":
        storage = MemoryStorage()

    def load(others=None, **rules):
        tools = {"reboot": rules} | (others or {})
        path.write_text(json.dumps({"version": "1", "default": "allow", "tools": tools}))
        if guards and request.param == "reload":
            guards[-1].reload()
        else:
            guards.append(make_guard(storage, path, clock=clock))
        return guards[-1]

    return load


def quota(amount, **terms):
    return {"max": amount, "window": "day", **terms}


LIMITS = {
    "quota": quota,
    "for each value": lambda amount: quota(amount, per="args.id", scope="global"),
    "bucket": lambda amount: {"rate": f"{amount}/day"},
    "burst": lambda amount: {"rate": "1/day", "burst": amount},
}


@pytest.mark.parametrize("kind", LIMITS)
async def test_a_limit_is_lowered_and_raised(load, kind):
    for amount, more in (3, 3), (2, 0), (5, 2), (3, 0), (6, 1):
        guard = load(limits=[LIMITS[kind](amount)])
        assert [u.remaining for u in await guard.usage("reboot", {"id": 1}, caller="ann")] == [more]
        assert await admitted(guard, id=1) == more
    await guard.reset_usage("reboot", {"id": 1}, caller="ann", shared=True)
    assert await admitted(guard, id=1) == 6


async def test_running_calls_keep_their_slots_when_the_cap_changes(load):
    guard = load(max_in_flight=3)
    first, second, third = [await start(guard) for _ in range(3)]
    guard = load(max_in_flight=2)
    await first()
    assert await call(guard) == BUSY
    await second()
    fourth = await start(guard)
    guard = load(max_in_flight=3)
    fifth = await start(guard)
    assert await call(guard) == BUSY
    assert [await finish() for finish in (third, fourth, fifth)] == [YES] * 3
    assert await call(load(max_in_flight=1)) == YES


async def test_a_call_from_before_the_change_is_refunded(load):
    finish = await start(load(limits=[quota(3, refund=True)]), fail=True)
    guard = load(limits=[quota(2, refund=True)])
    assert await admitted(guard) == 1
    await finish()
    assert await admitted(guard) == 1


@pytest.mark.parametrize("order", [1, -1])
async def test_two_quotas_of_one_window_both_hold(load, order):
    """One counts successes, and the other attempts."""
    guard = load(limits=[quota(2, refund=True), quota(5)][::order])
    assert (await admitted(guard, 2, fail=True), await admitted(guard)) == (2, 2)
    guard = load(limits=[quota(6), quota(3, refund=True)][::order])
    assert await admitted(guard, fail=True) == 2


@pytest.mark.parametrize("order", [1, -1])
async def test_two_buckets_of_one_window_both_hold(load, time, order):
    guard = load(limits=[{"rate": "5/hour"}, {"rate": "3600/hour", "burst": 2}][::order])
    for more in 2, 2, 1, 0:
        assert await admitted(guard) == more
        time.advance(2)


async def test_a_limit_on_a_pattern_and_one_on_the_name_both_hold(load):
    assert await admitted(load({"re*": {"limits": [quota(2)]}}, limits=[quota(4)])) == 2
    assert await admitted(load({"re*": {"limits": [quota(9)]}}, limits=[quota(4)])) == 2


async def test_a_second_limit_is_added_and_removed(load):
    assert await admitted(load(limits=[quota(5)]), 2) == 2
    assert await admitted(load(limits=[quota(5), quota(3)])) == 1
    assert await admitted(load(limits=[quota(5)])) == 2


async def test_functions_of_one_name_with_different_amounts_count_apart(make_guard, anywhere):
    guard = make_guard(anywhere[0], clock=anywhere[1])

    def limited(amount):
        @guard.quota(amount, "day")
        async def search():
            return YES

        return search

    few, many = limited(1), limited(3)
    assert [await many() for _ in range(3)] + [await few()] == [YES] * 4
    assert (await guard.authorize("search")).code == NO
