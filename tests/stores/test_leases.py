"""Slots in shared storage, on the real clock: kept while their process lives, and lost with it."""

import asyncio
import multiprocessing
import os
import random
import signal
import threading
import time

import pytest
import trio
from limits.aio.storage import RedisStorage

from mcpguard._stores.meters import Slots
from mcpguard._stores.opening import open_store
from store_desk import Desk

LEASE = 1.0
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(params=["sqlite_url", pytest.param("redis_url", marks=pytest.mark.redis)])
def url(request):
    return request.getfixturevalue(request.param)


def desk_at(storage):
    options = {"name": "n", "shadow": False, "on_error": "deny", "max_counts": 1}
    return Desk(open_store(storage, timeout=30, clock=time.monotonic, lease=LEASE, **options))


async def once_free(desk, amount=1):
    async with asyncio.timeout(30):
        while not (charge := await desk.spend(Slots(amount))):
            await asyncio.sleep(0.02)
    return charge


async def leave(desk, *charges):
    await desk.give_back(*charges)
    await desk.store.aclose()


@pytest.mark.parametrize("url", ["sqlite_url", "redis_url", "cluster_url"], indirect=True)
async def test_a_slot_outlasts_its_lease_a_blocked_loop_and_closing(redis_program, url):
    before, desk = set(threading.enumerate()), desk_at(url)
    charge = await desk.spend(Slots(1))
    (renewer,) = [t for t in set(threading.enumerate()) - before if "leases" in t.name]
    await desk.store.aclose()
    time.sleep(1.5 * LEASE)
    assert not await desk.spend(Slots(1))
    await leave(desk, charge)
    assert not renewer.is_alive()


def test_a_slot_is_renewed_under_trio(sqlite_url):
    async def main():
        desk = desk_at(sqlite_url)
        charge = await desk.spend(Slots(1))
        await trio.sleep(1.5 * LEASE)
        assert not await desk.spend(Slots(1))
        await leave(desk, charge)

    trio.run(main)


async def test_a_slot_is_renewed_through_a_storage_object(redis_url):
    storage = RedisStorage(redis_url, implementation="redispy")
    desk = desk_at(storage)
    charge = await desk.spend(Slots(1))
    await desk.store.aclose()
    await asyncio.sleep(1.5 * LEASE)
    assert not await desk.spend(Slots(1))
    await leave(desk, charge)
    await storage.bridge.get_connection().aclose()


async def test_the_slot_of_a_take_that_was_cancelled_lapses(redis_server):
    desk = desk_at(redis_server.url)
    await desk.give_back(await desk.spend(Slots(1)))
    with redis_server.stopped():
        call = asyncio.create_task(desk.spend(Slots(1)))
        await asyncio.sleep(0.05)
        call.cancel()
    await leave(desk, await once_free(desk))
    assert call.cancelled()


def test_a_forked_child_keeps_its_own_slot_and_not_its_parents(url):
    reader, writer = FORK.Pipe(duplex=False)

    async def take(desk, key):
        assert await desk.spend(Slots(1), key=key)
        await desk.store.aclose()

    def parent():
        desk = desk_at(url)
        asyncio.run(take(desk, "k"))
        if os.fork() == 0:
            asyncio.run(take(desk, "child's"))
            writer.send(os.getpid())
            time.sleep(60)
        os._exit(0)

    async def check():
        desk = desk_at(url)
        charge = await once_free(desk)
        await asyncio.sleep(LEASE / 2)
        assert not await desk.spend(Slots(1), key="child's")
        await leave(desk, charge)

    FORK.Process(target=parent).start()
    assert reader.poll(30)
    child = reader.recv()
    try:
        asyncio.run(check())
    finally:
        os.kill(child, signal.SIGKILL)


def test_workers_that_are_killed_at_random_never_exceed_the_cap_or_keep_a_slot(url):
    rng, cap, places = random.Random(0), 2, 4
    inside, most, calls = (FORK.RawArray("i", places) for _ in range(3))

    async def work(place, seed):
        desk, pace = desk_at(url), random.Random(seed)
        while True:
            charge = await once_free(desk, cap)
            inside[place] = 1
            most[place] = max(most[place], sum(bytes(inside)))
            await asyncio.sleep(pace.choice([0.001, 0.01, 0.05]))
            inside[place] = 0
            calls[place] += 1
            await desk.give_back(charge)
            await asyncio.sleep(0.01)

    def start(place):
        seed = rng.random()
        worker = FORK.Process(target=lambda: asyncio.run(work(place, seed)))
        worker.start()
        return worker

    def kill(place):
        workers[place].kill()
        workers[place].join()
        inside[place] = 0

    async def take_all():
        desk = desk_at(url)
        await leave(desk, *[await once_free(desk, cap) for _ in range(cap)])

    workers = [start(place) for place in range(places)]
    try:
        for _ in range(8):
            time.sleep(rng.uniform(0.1, 0.4))
            place = rng.randrange(places)
            kill(place)
            workers[place] = start(place)
    finally:
        for place in range(places):
            kill(place)
    assert sum(calls) > 0
    assert max(most) <= cap
    asyncio.run(take_all())
