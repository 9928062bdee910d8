"""A refund frees only its own charge, also when the count has been reset meanwhile."""

import pytest

from stores.calls import admitted, start


@pytest.fixture(params=["quota", "bucket", "named"])
def guard(request, make_guard, anywhere):
    guard = make_guard(anywhere[0], clock=anywhere[1])
    if request.param == "bucket":
        guard.tools("reboot").rate_limit("1/day", refund=True)
    else:
        guard.tools("reboot").quota(
            1, "day", refund=True, counter="c" if request.param == "named" else None
        )
    return guard


@pytest.mark.parametrize("pause", [0, 5, 1_000])
async def test_a_call_from_before_a_reset_frees_no_later_charge(guard, time, pause):
    finish = await start(guard, fail=True)
    await guard.reset_usage("reboot", caller="ann")
    time.advance(pause)
    assert await admitted(guard) == 1
    assert await finish() == "failed"
    assert await admitted(guard) == 0


async def test_a_call_from_after_a_reset_is_refunded(guard, time):
    assert await admitted(guard) == 1
    await guard.reset_usage("reboot", caller="ann")
    time.advance(0.000001)
    assert (await admitted(guard, 3, fail=True), await admitted(guard)) == (3, 1)


async def test_a_reset_of_another_count_costs_no_refund(guard):
    finish = await start(guard, fail=True)
    assert await guard.authorize("reboot", caller="bob")
    await guard.reset_usage("reboot", caller="bob")
    await finish()
    assert await admitted(guard) == 1


async def test_in_memory_a_clock_that_stands_still_costs_no_refund(make_guard, clock):
    guard = make_guard(clock=clock)
    guard.tools("reboot").quota(1, "day", refund=True)
    assert await admitted(guard) == 1
    await guard.reset_usage("reboot", caller="ann")
    assert await admitted(guard, 3, fail=True) == 3
