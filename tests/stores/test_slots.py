"""Slots, on every store. `test_leases.py` has what is particular to shared ones."""

import asyncio

import anyio

from mcpguard._stores.memory import MemoryStore
from mcpguard._stores.meters import Quota, Slots
from mcpguard._stores.protocol import Charge, Shortfall
from stores.driver import SECOND, StoreDriver


async def test_so_many_are_taken_and_each_comes_back_once(driver):
    taken = await asyncio.gather(*(driver.spend(Slots(3)) for _ in range(20)))
    first, _, _ = filter(None, taken)
    await driver.give_back(first)
    assert await driver.spend(Slots(3))
    await driver.give_back(first)
    charge = Charge("k", Slots(3), 1)
    assert await driver.take(charge) == Shortfall(charge, None)


async def test_slots_and_limits_are_taken_all_or_none(driver, time):
    def call():
        return Charge("slot", Slots(1), 1), Charge("limit", Quota(2, 60 * SECOND, 2), 1)

    first, second = call(), call()
    assert await driver.take(*first, spend=False) is None
    assert await driver.take(*first) is None
    assert await driver.take(*second) == Shortfall(second[0], None)
    await driver.give_back(first[0])
    assert await driver.take(*second) is None
    assert (await driver.take(*call())).wait == 60 * SECOND  # the limit says more than the slot
    await driver.give_back(second[0])
    assert await driver.take(*call())
    assert await driver.spend(Slots(1), key="slot")


async def test_a_slot_can_be_held_a_little_longer(driver, time):
    await driver.give_back(await driver.spend(Slots(1)), after=30)
    time.advance(29.999999)
    assert not await driver.spend(Slots(1))
    time.advance(0.000001)
    assert await driver.spend(Slots(1))


async def test_a_slot_that_is_held_longer_can_be_freed_sooner_but_not_once_it_is_anothers(
    driver, time
):
    first = await driver.spend(Slots(1))
    await driver.give_back(first, after=30)
    await driver.give_back(first)
    second = await driver.spend(Slots(1))
    await driver.give_back(second, after=30)
    time.advance(30)
    assert await driver.spend(Slots(1))
    await driver.give_back(second)
    assert not await driver.spend(Slots(1))


async def test_a_cancelled_call_frees_its_slot(driver):
    charge = await driver.spend(Slots(1))
    with anyio.CancelScope() as scope:
        scope.cancel()
        await driver.give_back(charge)
    assert await driver.spend(Slots(1))


async def test_memory_keeps_a_slot_for_a_call_of_any_length_and_then_frees_its_room(clock):
    driver = StoreDriver(MemoryStore(clock, 1))
    charge = await driver.spend(Slots(1))
    clock.advance(10**8)
    assert not await driver.spend(Slots(1))
    await driver.give_back(charge)
    clock.advance(2)
    assert await driver.spend(Slots(1), key="another")
