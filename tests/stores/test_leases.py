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
from mcpguard._stores.protocol import Charge
from mcpguard._stores.token_bucket import open_store
from stores.driver import StoreDriver

LEASE = 1.0
FORK = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


@pytest.fixture(params=["sqlite_url", pytest.param("redis_url", marks=pytest.mark.redis)])
def url(request):
    return request.getfixturevalue(request.param)


def driver_at(storage):
    options = {"name": "n", "shadow": False, "on_error": "deny", "max_counts": 1}
    return StoreDriver(
        open_store(storage, timeout=30, clock=time.monotonic, lease=LEASE, **options)
    )


async def once_free(driver, amount=1):
    async with asyncio.timeout(30):
        while not (charge := await driver.spend(Slots(amount))):
            await asyncio.sleep(0.02)
    return charge


async def leave(driver, *charges):
    await driver.give_back(*charges)
    await driver.store.aclose()


@pytest.mark.slow
@pytest.mark.parametrize("url", ["sqlite_url", "redis_url", "cluster_url"], indirect=True)
async def test_a_slot_outlasts_its_lease_a_blocked_loop_and_closing(redis_program, url):
    before, driver = set(threading.enumerate()), driver_at(url)
    charge = await driver.spend(Slots(1))
    (renewer,) = [t for t in set(threading.enumerate()) - before if "leases" in t.name]
    await driver.store.aclose()
    time.sleep(1.5 * LEASE)
    assert not await driver.spend(Slots(1))
    await leave(driver, charge)
    assert not renewer.is_alive()


@pytest.mark.slow
def test_a_slot_is_renewed_under_trio(sqlite_url):
    async def main():
        driver = driver_at(sqlite_url)
        charge = await driver.spend(Slots(1))
        await trio.sleep(1.5 * LEASE)
        assert not await driver.spend(Slots(1))
        await leave(driver, charge)

    trio.run(main)


@pytest.mark.slow
async def test_a_slot_is_renewed_through_a_storage_object(redis_url):
    storage = RedisStorage(redis_url, implementation="redispy")
    driver = driver_at(storage)
    charge = await driver.spend(Slots(1))
    await driver.store.aclose()
    await asyncio.sleep(1.5 * LEASE)
    assert not await driver.spend(Slots(1))
    await leave(driver, charge)
    await storage.bridge.get_connection().aclose()


def test_a_slot_that_lapsed_while_its_process_stood_still_is_taken_again(url):
    taken, driver = FORK.Event(), driver_at(url)

    async def hold():
        assert await driver_at(url).spend(Slots(1))
        taken.set()
        await asyncio.Event().wait()

    async def until(free):
        async with asyncio.timeout(30):
            while (await driver.take(Charge("k", Slots(1), 1), spend=False) is None) != free:
                await asyncio.sleep(0.02)
        await driver.store.aclose()

    holder = FORK.Process(target=lambda: asyncio.run(hold()))
    holder.start()
    try:
        assert taken.wait(30)
        for sent, free in (signal.SIGSTOP, True), (signal.SIGCONT, False):
            os.kill(holder.pid, sent)
            asyncio.run(until(free))
    finally:
        holder.kill()
        holder.join()


async def test_the_slot_of_a_take_that_was_cancelled_comes_back(redis_server):
    driver = driver_at(redis_server.url)
    await driver.give_back(await driver.spend(Slots(1)))
    with redis_server.stopped():
        call = asyncio.create_task(driver.spend(Slots(1)))
        await asyncio.sleep(0.05)
        call.cancel()
    await leave(driver, await once_free(driver))
    assert call.cancelled()


@pytest.mark.slow
def test_a_forked_child_keeps_its_own_slot_and_not_its_parents(url):
    reader, writer = FORK.Pipe(duplex=False)

    async def take(driver, key):
        assert await driver.spend(Slots(1), key=key)
        await driver.store.aclose()

    def parent():
        driver = driver_at(url)
        asyncio.run(take(driver, "k"))
        if os.fork() == 0:
            asyncio.run(take(driver, "child's"))
            writer.send(os.getpid())
            time.sleep(60)
        os._exit(0)

    async def check():
        driver = driver_at(url)
        charge = await once_free(driver)
        await asyncio.sleep(LEASE / 2)
        assert not await driver.spend(Slots(1), key="child's")
        await leave(driver, charge)

    FORK.Process(target=parent).start()
    assert reader.poll(30)
    child = reader.recv()
    try:
        asyncio.run(check())
    finally:
        os.kill(child, signal.SIGKILL)


@pytest.mark.slow
def test_workers_that_are_killed_at_random_never_exceed_the_cap_or_keep_a_slot(url):
    rng, cap, places = random.Random(0), 2, 4
    inside, most, calls = (FORK.RawArray("i", places) for _ in range(3))

    async def work(place, seed):
        driver, pace = driver_at(url), random.Random(seed)
        while True:
            charge = await once_free(driver, cap)
            inside[place] = 1
            most[place] = max(most[place], sum(bytes(inside)))
            await asyncio.sleep(pace.choice([0.001, 0.01, 0.05]))
            inside[place] = 0
            calls[place] += 1
            await driver.give_back(charge)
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
        driver = driver_at(url)
        await leave(driver, *[await once_free(driver, cap) for _ in range(cap)])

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
