"""Seeded runs in which calls end in every way at once: the cap is never passed, no slot is lost for
good, and nothing is refunded twice."""

import asyncio
import functools
import multiprocessing
import os
import random
import signal

import anyio
import pytest

import mcpguard._guard
from calls import Broken, code_of
from endings import occupied
from mcpguard import Guard

CAP, BUDGET, CALLS = 3, 400, 60
LEASE = 2.0
ENDS = ["success", "failure", "failure", "cancellation", "cancellation in a scope", "time-out"]
FORK = multiprocessing.get_context("fork")


def make_guard(storage):
    guard = Guard(storage=storage, storage_timeout=30)
    guard.all_tools.max_in_flight(CAP, wait=120).quota(BUDGET, "day", refund=True)
    guard.tools("time-out").time_limit(0.01)
    return guard


async def one_call(guard, end, seconds, note):
    """Notes "+" when the tool starts, and then "-" and how it has ended."""
    scope = anyio.CancelScope()

    async def run(arguments):
        note("+")
        try:
            if end in ("success", "failure", "death"):
                await asyncio.sleep(seconds)
            elif end == "cancellation":
                for _ in range(2):  # the second one meets the giving back
                    asyncio.get_running_loop().call_later(seconds, task.cancel)
            elif end == "cancellation in a scope":
                scope.deadline = anyio.current_time() + seconds
            if end not in ("success", "failure", "death"):
                await anyio.sleep_forever()
        finally:
            note(f"- {end}")
        if end == "death":
            os.kill(os.getpid(), signal.SIGKILL)
        if end == "failure":
            raise Broken

    async def call():
        with scope:
            await code_of(guard, end, run)

    task = asyncio.create_task(call())
    await asyncio.wait([task])
    assert task.cancelled() or task.exception() is None


async def many_calls(guard, seed, note):
    chance = random.Random(seed)
    plan = [(chance.choice(ENDS), chance.random() / 200) for _ in range(CALLS)]
    await asyncio.gather(*(one_call(guard, *each, note) for each in plan))


async def assert_all_adds_up(guard, lines, calls):
    running = most = 0
    for line in lines:
        running += 1 if line == "+" else -1
        most = max(most, running)
    assert most <= CAP
    assert lines.count("+") == calls

    async with occupied(guard), occupied(guard), occupied(guard):
        assert (await guard.authorize("act", dry_run=True)).code == "too_many_in_flight"
    left = 0
    while await code_of(guard) == "ok":
        left += 1
    assert left == BUDGET - CAP - (calls - lines.count("- failure"))


@pytest.mark.parametrize("seed", [1, 2])
async def test_slots_and_refunds_add_up_in_one_process(storage, seed):
    lines = []
    async with make_guard(storage) as guard:
        await many_calls(guard, seed, lines.append)
        await assert_all_adds_up(guard, lines, CALLS)


def work(storage, path, seed):
    def note(line):
        with path.open("a") as log:
            log.write(f"{line}\n")

    async def main():
        async with make_guard(storage) as guard:
            if seed is None:
                await one_call(guard, "death", 0.01, note)
            await many_calls(guard, seed, note)

    asyncio.run(main())


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    "storage", ["sqlite", pytest.param("redis", marks=pytest.mark.redis)], indirect=True
)
@pytest.mark.slow
def test_slots_and_refunds_add_up_when_some_processes_are_killed(storage, tmp_path, monkeypatch):
    shorter = functools.partial(mcpguard._guard.open_store, lease=LEASE)
    monkeypatch.setattr(mcpguard._guard, "open_store", shorter)
    path, seeds = tmp_path / "log", [1, None, 2, None]
    workers = [FORK.Process(target=work, args=(storage, path, seed)) for seed in seeds]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join(120)
        worker.kill()
    assert [worker.exitcode for worker in workers] == [0, -signal.SIGKILL, 0, -signal.SIGKILL]

    async def afterwards():
        async with make_guard(storage) as guard:
            await assert_all_adds_up(guard, path.read_text().splitlines(), 2 * CALLS + 2)

    asyncio.run(afterwards())
