"""Many live callers: the cost of a call, the memory of a count, and the longest pause."""

import functools
import gc
import time
import tracemalloc

from . import ours, peers
from .results import Table
from .timing import PLENTY, Build, Contender, among, caller, check, interleave, timed, verify

_MANY, _MOST = 100_000, 1_000_000
_BLOCK = 1_000


def _frozen(limit: ours.Limit, amount: int) -> Contender:
    """The clock stands still, so that every count stays live."""
    return ours.authorized(limit, amount, clock=lambda: 0.0)


_bucket = functools.partial(_frozen, ours.bucket)

_CROWDS: dict[str, tuple[Build, int]] = {
    "1 caller, bucket": (_bucket, 1),
    "100,000 callers, bucket": (_bucket, _MANY),
    "100,000 callers, quota": (functools.partial(_frozen, ours.quota), _MANY),
    "100,000 callers, `limits`": (peers.stock, _MANY),
}


async def callers() -> list[Table]:
    """Time and memory among 100,000 callers, and the worst call among a million."""
    batches, remarks = {}, {}
    for name, (build, population) in _CROWDS.items():
        small = build(3)
        for who in "one", "another":
            await verify(name, small, who)
        contender = build(PLENTY)
        if population > 1:
            remarks[name] = f"{await _bytes_each(contender, population):.0f} bytes each"
        batches[name] = among(contender, population, yielding=True)
    costs = await interleave(batches, rounds=21)

    # The machine's own hiccups do not strike the same block of calls twice.
    first, second = [await _worst_of_each_block() for _ in range(2)]
    costs["The worst call while 1,000,000 arrive"] = max(map(min, first, second))
    return [Table("`authorize` and a turn of the loop: CPU", costs, remarks)]


async def _bytes_each(contender: Contender, population: int) -> float:
    tracemalloc.start()
    await timed(contender, map(caller, range(population)))
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / population


async def _worst_of_each_block() -> list[float]:
    contender = _bucket(PLENTY)
    gc.collect()
    blocks, worst = [], 0
    for number in range(1, _MOST + 1):
        who = caller(number)
        started = time.thread_time_ns()
        decision = await contender.call(who)
        worst = max(worst, time.thread_time_ns() - started)
        check(decision, "a timed call was refused")
        if number % _BLOCK == 0:
            blocks.append(worst / 1e3)
            worst = 0
    return blocks
