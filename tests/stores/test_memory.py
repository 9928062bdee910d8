"""Counts in this process: threads, trio, and what they hold on to."""

import asyncio
import concurrent.futures
import gc
import multiprocessing
import sys
import threading
import time
import tracemalloc

import pytest
import trio

from mcpguard import Guard
from mcpguard._stores.memory import MemoryStore, default_clock
from mcpguard._stores.meters import Bucket, Quota
from mcpguard._stores.protocol import Charge

SECOND = 1_000_000


def spend(store, key, meter):
    """The wait, or 0 once spent."""
    shortfall = store.take([Charge(key, meter, 1)], "ann", True)
    return shortfall.wait if shortfall else 0


@pytest.fixture
def held():
    """The bytes allocated since the test began."""
    tracemalloc.start()

    def measure():
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    yield measure
    tracemalloc.stop()


@pytest.fixture
def restless_threads():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


@pytest.mark.parametrize("limits", [1, 2])
def test_threads_admit_exactly_the_limit(clock, codes, restless_threads, limits):
    guard = Guard(clock=clock, audit=lambda event: None)
    guard.tools("reboot").quota(2_000, "minute")
    if limits == 2:
        guard.tools("reboot").rate_limit("3000/minute")
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        verdicts = pool.map(lambda _: asyncio.run(codes(guard, 400)), range(6))
    assert sum(each.count("allowed") for each in verdicts) == 2_000


def test_it_works_on_trio():
    decisions = []

    async def call(guard):
        decisions.append(await guard.authorize("reboot"))

    async def main():
        async with Guard() as guard, trio.open_nursery() as nursery:
            guard.tools("reboot").quota(30, "day").rate_limit("40/day")
            for _ in range(100):
                nursery.start_soon(call, guard)

    trio.run(main)
    assert sum(map(bool, decisions)) == 30


async def test_it_starts_no_task():
    guard, before = Guard(), asyncio.all_tasks()
    guard.tools("reboot").rate_limit("1/second")
    assert await guard.authorize("reboot")
    assert asyncio.all_tasks() == before


@pytest.mark.slow
def test_refilled_buckets_are_given_back_and_a_drained_one_is_kept(clock, held):
    counts, daily = MemoryStore(clock, 1_000_000), Bucket(1, 86_400 * SECOND, 1)
    brief = Bucket(10, 60 * SECOND, 10)
    assert spend(counts, "drained", daily) == 0
    for number in range(100_000):
        spend(counts, f"{'n' * 22}:caller-{number}", brief)
    assert 100 < held() / 100_000 <= 250
    clock.advance(60)
    assert {spend(counts, "drained", daily) for _ in range(7_000)} == {86_340 * SECOND}
    assert held() < 200_000


def test_one_call_sweeps_only_a_few_counts(clock):
    counts, meter = MemoryStore(clock, 1_000_000), Quota(1, SECOND, 1)
    for number in range(1_000):
        spend(counts, str(number), meter)
    clock.advance(5)
    spend(counts, "late", meter)
    assert 980 < len(counts._states) < 1_000


async def test_changing_callers_and_tools_leave_memory_flat(clock, held):
    guard, sizes = Guard(clock=clock), []
    guard.tools("*").quota(5, 2).rate_limit("1/second")
    for number in range(1, 6_001):
        clock.advance(0.01)
        assert await guard.authorize(f"tool-{number % 50}", caller=f"caller-{number}")
        if number % 3_000 == 0:
            sizes.append(held())
    assert sizes[1] - sizes[0] < 50_000


@pytest.mark.parametrize("mode", ["deny", "allow", "local"])
@pytest.mark.parametrize("limits", [1, 2])
async def test_full_memory_refuses_new_counts_and_evicts_none(clock, codes, mode, limits):
    guard = Guard(clock=clock, max_counts=3 * limits, on_storage_error=mode)
    for window in range(60, 60 - limits, -1):
        guard.tools("reboot").quota(2, window)
    for caller in "abc":
        assert await guard.authorize("reboot", caller=caller)
    assert await codes(guard, 1, caller="d") == ["storage_unavailable"]
    assert await codes(guard, 1, caller="d", dry_run=True) == ["storage_unavailable"]
    assert await codes(guard, 2, caller="a") == ["allowed", "rate_limited"]
    clock.advance(60)
    assert await guard.authorize("reboot", caller="d")


async def test_room_is_found_behind_many_counts_that_are_still_live(clock):
    guard = Guard(clock=clock, max_counts=100)
    guard.tools("reboot").quota(2, "minute")
    for number in range(100):
        assert await guard.authorize("reboot", caller=str(number))
    clock.advance(30)
    for number in range(1, 100):
        assert await guard.authorize("reboot", caller=str(number))
    clock.advance(30)
    assert await guard.authorize("reboot", caller="first")
    assert not await guard.authorize("reboot", caller="second")


@pytest.mark.parametrize("limit", [lambda t: t.quota(2, 60), lambda t: t.rate_limit("2/minute")])
async def test_a_clock_that_goes_back_mints_nothing(clock, codes, limit):
    guard = Guard(clock=clock)
    limit(guard.tools("reboot"))
    assert await guard.authorize("reboot")
    clock.advance(-2_000)
    assert (await codes(guard, 5)).count("allowed") <= 1


@pytest.mark.parametrize("clock", [lambda: float("nan"), lambda: None, lambda: 1 / 0])
async def test_a_broken_clock_refuses_every_call(clock, codes):
    guard = Guard(clock=clock)
    guard.tools("reboot").quota(2, "minute")
    assert await codes(guard, 2) == ["guard_error"] * 2


@pytest.mark.parametrize("scope", ["caller", "global"])
async def test_a_caller_that_picks_its_keys_has_only_a_share_of_the_room(clock, scope):
    guard = Guard(clock=clock, max_counts=100)
    guard.tools("reboot").quota(2, "minute", per="args.vm", scope=scope)

    async def admitted(caller, calls):
        arguments = [{"vm": f"{caller}-{number}"} for number in range(calls)]
        return sum([bool(await guard.authorize("reboot", a, caller=caller)) for a in arguments])

    assert [await admitted(caller, 200) for caller in ("eve", "mal", "ann")] == [50, 25, 13]
    assert await admitted("eve", 200) == 50  # on the counts that it has
    clock.advance(60)
    assert await admitted("eve", 200) == 50


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_charge_though_a_thread_was_charging_at_the_fork():
    inside, leave = threading.Event(), threading.Event()

    def clock():  # which the store reads under its lock
        if threading.current_thread().name == "holder":
            inside.set()
            leave.wait()
        return 0

    store, meter = MemoryStore(clock, 10), Quota(1, SECOND, 1)
    holder = threading.Thread(target=spend, args=(store, "a", meter), name="holder")
    holder.start()
    inside.wait()
    fork = multiprocessing.get_context("fork")
    child = fork.Process(target=lambda: sys.exit(spend(store, "b", meter)))
    child.start()
    leave.set()
    holder.join()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.skipif(sys.platform != "linux", reason="the name of this clock is Linux's")
def test_the_default_clock_is_the_one_that_counts_sleep():
    before = time.clock_gettime(time.CLOCK_BOOTTIME)
    assert before - 1e-6 <= default_clock() <= time.clock_gettime(time.CLOCK_BOOTTIME) + 1e-6
