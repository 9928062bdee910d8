"""Giving a charge back, and reading what is left, on every store."""

import pytest

from mcpguard._stores.meters import Bucket, Quota
from mcpguard._stores.protocol import Charge
from store_desk import SECOND, Desk

MINUTE = 60 * SECOND
each_kind = pytest.mark.parametrize("kind", [Bucket, Quota])


@each_kind
async def test_a_charge_comes_back_once(desk, kind):
    meter = kind(7, MINUTE, 7)
    first, second = await desk.spend(meter, 3), await desk.spend(meter, 4)
    for _ in range(2):
        await desk.give_back(first)
        assert (await desk.balance(meter)).remaining == 3
    await desk.give_back(second)
    assert await desk.balance(meter) == (7, 0)
    assert await desk.spend(meter, 7)


@each_kind
async def test_what_was_not_spent_does_not_come_back(desk, kind):
    meter = kind(2, MINUTE, 2)
    assert await desk.spend(meter)
    asked, refused = Charge("k", meter, 1), Charge("k", meter, 2)
    assert await desk.take(asked, spend=False) is None
    assert await desk.take(refused)
    await desk.give_back(asked, refused)
    assert (await desk.balance(meter)).remaining == 1


@each_kind
async def test_a_late_refund_leaves_the_next_charge(desk, time, kind):
    meter = kind(1, MINUTE, 1)
    slow = await desk.spend(meter)
    time.advance(61)
    assert await desk.spend(meter)
    await desk.give_back(slow)
    assert await desk.balance(meter) == (0, MINUTE)


async def test_a_bucket_gives_back_only_what_it_has_not_refilled(desk, time):
    meter = Bucket(2, MINUTE, 2)
    slow = await desk.spend(meter)
    time.advance(20)
    assert await desk.spend(meter)
    await desk.give_back(slow)
    assert await desk.balance(meter) == (1, 30 * SECOND)


async def test_a_quota_keeps_the_expiries_of_other_charges(desk, time):
    meter, charges = Quota(3, MINUTE, 3), []
    for _ in range(3):
        charges.append(await desk.spend(meter))
        time.advance(10)
    await desk.give_back(charges[1])
    assert (await desk.take(Charge("k", meter, 2))).wait == 30 * SECOND
    assert await desk.balance(meter) == (1, 50 * SECOND)


async def test_charges_that_were_merged_come_back_one_by_one(desk, time):
    meter, charges = Quota(200, 60 * MINUTE, 200), []
    for _ in range(200):
        charges.append(await desk.spend(meter))
        time.advance(0.5)
    for back, charge in enumerate(reversed(charges), 1):
        await desk.give_back(charge)
        assert (await desk.balance(meter)).remaining == back


@each_kind
async def test_a_clock_that_goes_back_refunds_no_more(desk, time, kind):
    meter = kind(2, MINUTE, 2)
    _, charge = await desk.spend(meter), await desk.spend(meter)
    time.advance(-500)
    await desk.give_back(charge)
    time.advance(500)
    assert (await desk.balance(meter)).remaining == 1


@each_kind
async def test_a_cleared_count_is_full_and_no_fuller(desk, kind):
    meter = kind(2, MINUTE, 2)
    charge = await desk.spend(meter, 2)
    await desk.store.clear(["k", "unknown"], "ann")
    await desk.give_back(charge)
    assert [bool(await desk.spend(meter)) for _ in range(3)] == [True, True, False]


async def test_a_refund_in_an_outage_is_logged_and_not_raised(start_redis, make_store, logged):
    server = start_redis()
    desk = Desk(make_store(server.url))
    charge = await desk.spend(Quota(1, MINUTE, 1))
    server.kill()
    await desk.give_back(charge)
    assert len(logged("not_given_back")) == 1
