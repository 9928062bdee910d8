"""Slots, on every store. `test_leases.py` has what is particular to shared ones."""

import asyncio

import anyio

from mcpguard._stores.memory import MemoryStore
from mcpguard._stores.meters import Quota, Slots
from mcpguard._stores.protocol import Charge
from store_desk import SECOND, Desk


async def test_so_many_are_taken_and_each_comes_back_once(desk):
    taken = await asyncio.gather(*(desk.spend(Slots(3)) for _ in range(20)))
    first, _, _ = filter(None, taken)
    await desk.give_back(first)
    assert await desk.spend(Slots(3))
    await desk.give_back(first)
    charge = Charge("k", Slots(3), 1)
    assert await desk.take(charge) == (charge, None)


async def test_slots_and_limits_are_taken_all_or_none(desk, time):
    def call():
        return Charge("slot", Slots(1), 1), Charge("limit", Quota(2, 60 * SECOND, 2), 1)

    first, second = call(), call()
    assert await desk.take(*first, spend=False) is None
    assert await desk.take(*first) is None
    assert await desk.take(*second) == (second[0], None)
    await desk.give_back(first[0])
    assert await desk.take(*second) is None
    assert (await desk.take(*call())).wait == 60 * SECOND  # the limit says more than the slot
    await desk.give_back(second[0])
    assert await desk.take(*call())
    assert await desk.spend(Slots(1), key="slot")


async def test_a_slot_can_be_held_a_little_longer(desk, time):
    await desk.give_back(await desk.spend(Slots(1)), after=30)
    time.advance(29.999999)
    assert not await desk.spend(Slots(1))
    time.advance(0.000001)
    assert await desk.spend(Slots(1))


async def test_a_slot_that_is_held_longer_can_be_freed_sooner_but_not_once_it_is_anothers(
    desk, time
):
    first = await desk.spend(Slots(1))
    await desk.give_back(first, after=30)
    await desk.give_back(first)
    second = await desk.spend(Slots(1))
    await desk.give_back(second, after=30)
    time.advance(30)
    assert await desk.spend(Slots(1))
    await desk.give_back(second)
    assert not await desk.spend(Slots(1))


async def test_a_cancelled_call_frees_its_slot(desk):
    charge = await desk.spend(Slots(1))
    with anyio.CancelScope() as scope:
        scope.cancel()
        await desk.give_back(charge)
    assert await desk.spend(Slots(1))


async def test_memory_keeps_a_slot_for_a_call_of_any_length_and_then_frees_its_room(clock):
    desk = Desk(MemoryStore(clock, 1))
    charge = await desk.spend(Slots(1))
    clock.advance(10**8)
    assert not await desk.spend(Slots(1))
    await desk.give_back(charge)
    clock.advance(2)
    assert await desk.spend(Slots(1), key="another")
