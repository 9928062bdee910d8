"""Giving a charge back, and reading what is left, on every store."""

import pytest

from mcpguard._stores.meters import Bucket, Quota
from mcpguard._stores.protocol import Charge
from stores.driver import SECOND, StoreDriver

MINUTE = 60 * SECOND
each_kind = pytest.mark.parametrize("kind", [Bucket, Quota])


@each_kind
async def test_a_charge_comes_back_once(driver, kind):
    meter = kind(7, MINUTE, 7)
    first, second = await driver.spend(meter, 3), await driver.spend(meter, 4)
    for _ in range(2):
        await driver.give_back(first)
        assert (await driver.balance(meter)).remaining == 3
    await driver.give_back(second)
    assert await driver.balance(meter) == (7, 0)
    assert await driver.spend(meter, 7)


@each_kind
async def test_what_was_not_spent_does_not_come_back(driver, kind):
    meter = kind(2, MINUTE, 2)
    assert await driver.spend(meter)
    asked, refused = Charge("k", meter, 1), Charge("k", meter, 2)
    assert await driver.take(asked, spend=False) is None
    assert await driver.take(refused)
    await driver.give_back(asked, refused)
    assert (await driver.balance(meter)).remaining == 1


@each_kind
async def test_a_late_refund_leaves_the_next_charge(driver, time, kind):
    meter = kind(1, MINUTE, 1)
    slow = await driver.spend(meter)
    time.advance(61)
    assert await driver.spend(meter)
    await driver.give_back(slow)
    assert await driver.balance(meter) == (0, MINUTE)


async def test_a_bucket_gives_back_only_what_it_has_not_refilled(driver, time):
    meter = Bucket(2, MINUTE, 2)
    slow = await driver.spend(meter)
    time.advance(20)
    assert await driver.spend(meter)
    await driver.give_back(slow)
    assert await driver.balance(meter) == (1, 30 * SECOND)


async def test_a_quota_keeps_the_expiries_of_other_charges(driver, time):
    meter, charges = Quota(3, MINUTE, 3), []
    for _ in range(3):
        charges.append(await driver.spend(meter))
        time.advance(10)
    await driver.give_back(charges[1])
    assert (await driver.take(Charge("k", meter, 2))).wait == 30 * SECOND
    assert await driver.balance(meter) == (1, 50 * SECOND)


async def test_charges_that_were_merged_come_back_one_by_one(driver, time):
    meter, charges = Quota(200, 60 * MINUTE, 200), []
    for _ in range(200):
        charges.append(await driver.spend(meter))
        time.advance(0.5)
    for back, charge in enumerate(reversed(charges), 1):
        await driver.give_back(charge)
        assert (await driver.balance(meter)).remaining == back


@each_kind
async def test_a_clock_that_goes_back_refunds_no_more(driver, time, kind):
    meter = kind(2, MINUTE, 2)
    _, charge = await driver.spend(meter), await driver.spend(meter)
    time.advance(-500)
    await driver.give_back(charge)
    time.advance(500)
    assert (await driver.balance(meter)).remaining == 1


@each_kind
async def test_a_cleared_count_is_full_and_no_fuller(driver, kind):
    meter = kind(2, MINUTE, 2)
    charge = await driver.spend(meter, 2)
    await driver.store.clear({"k": meter, "unknown": meter}, "ann")
    await driver.give_back(charge)
    assert [bool(await driver.spend(meter)) for _ in range(3)] == [True, True, False]


async def test_a_refund_in_an_outage_is_logged_and_not_raised(start_redis, make_store, logged):
    server = start_redis()
    driver = StoreDriver(make_store(server.url))
    charge = await driver.spend(Quota(1, MINUTE, 1))
    server.kill()
    await driver.give_back(charge)
    assert len(logged("not_given_back")) == 1
