"""Counts in SQLite: a charge beside one to Redis, among many callers, and the file's size."""

import contextlib
import random
import shutil
import time
from pathlib import Path

from mcpguard import Guard

from . import ours, redis_server
from .results import Table
from .timing import PLENTY, Batch, Contender, caller, check, interleave, timed, verify

_MANY = 100_000
_CALLERS_PER_PERIOD = 20_000


async def sqlite() -> list[Table]:
    """The latency of a charge, and whether the file stops growing."""
    async with contextlib.AsyncExitStack() as stack:
        batches = {}

        async def add(name: str, limit: ours.Limit, url: str, population: int) -> None:
            small = ours.authorized(limit, 3, storage=url, name=name)
            await verify(name, await stack.enter_async_context(small))
            # A bucket's token must take longer to come back than this run, or its row is shed.
            amount = PLENTY if population == 1 else 100
            contender = await stack.enter_async_context(ours.authorized(limit, amount, storage=url))
            await timed(contender, map(caller, range(population)))
            batches[name] = _latency(contender, population)

        program = shutil.which("redis-server")
        if program is not None:
            url = stack.enter_context(redis_server.running(program))
            await add("Redis on loopback, bucket", ours.bucket, url, 1)
        await add("SQLite, bucket", ours.bucket, _new_url(), 1)
        await add("SQLite, quota", ours.quota, _new_url(), 1)
        await add("SQLite, bucket, 100,000 callers", ours.bucket, _new_url(), _MANY)
        # Each batch is long enough to hold the checkpoints that its charges cause.
        costs = await interleave(batches, rounds=15, calls=2_000)
    sizes = " → ".join(f"{size >> 10:,}" for size in await _sizes())
    remark = f"{sizes} KiB, after each {_CALLERS_PER_PERIOD:,} callers that come and go"
    return [Table("`authorize` in SQLite: latency", costs, {"SQLite, quota": remark})]


def _new_url() -> str:
    return f"sqlite:///{ours.new_file('counts.db')}"


def _latency(contender: Contender, population: int) -> Batch:
    async def batch(calls: int) -> float:
        callers = [caller(random.randrange(population)) for _ in range(calls)]
        return await timed(contender, callers, clock=time.perf_counter)

    return batch


async def _sizes() -> list[int]:
    """The file with its log, under callers whose counts last a tenth of a second."""
    path, sizes = ours.new_file("counts.db"), []
    async with Guard(storage=f"sqlite:///{path}") as guard:
        guard.tools("snapshot").quota(1, 0.1)
        for period in range(3):
            for number in range(_CALLERS_PER_PERIOD):
                decision = await guard.authorize("snapshot", caller=f"{period}-{number}")
                check(decision, "a new caller was refused")
            sizes.append(_size_of_all(path.parent))
    check(sizes[-1] < 1.5 * sizes[0], f"the file kept growing: {sizes}")
    return sizes


def _size_of_all(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.iterdir())
