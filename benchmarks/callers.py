"""Many live callers: the cost of a call, the memory of a count, and the longest pause."""

import functools
import gc
import statistics
import time
import tracemalloc
from collections.abc import Callable, Iterable

from . import ours, peers
from .results import Group, Table, Target
from .timing import PLENTY, Contender, among, caller, check, interleave, timed, verify

_MANY, _MOST = 100_000, 1_000_000
_BLOCK = 1_000

_KINDS: dict[str, Callable[..., Contender]] = {
    "limiter alone": ours.limiter,
    "authorize, bucket": functools.partial(ours.authorized, ours.bucket),
    "authorize, quota": functools.partial(ours.authorized, ours.quota),
}


async def callers() -> Group:
    """The mean call among 1, 100,000 and 1,000,000 live callers."""
    tables, targets = [], []
    for kind, build in _KINDS.items():
        await verify(kind, build(3))
        batches = {}
        for population in 1, _MANY, _MOST:
            # The clock stands still, so that every count stays live.
            contender = build(PLENTY, clock=time.monotonic().__float__)
            await _fill(contender, population)
            batches[f"{population:,} live"] = among(contender, population)
        cost = await interleave(batches, rounds=21)
        tables.append(Table(f"Callers: {kind}", "µs", cost))
        growth = cost[f"{_MANY:,} live"] / cost["1 live"]
        targets.append(Target(f"100,000 callers over one: {kind}", growth, "at most", 2))
    return Group(tables, targets)


async def crowd() -> Group:
    """100,000 callers beside the peers, with a running loop."""
    mine = {f"mcpguard, {kind}": build for kind, build in _KINDS.items()}
    rivals = peers.only(peers.FIXED_WINDOW, peers.THROTTLED, peers.TOKEN_BUCKET)
    sizes, batches = {}, {}
    for name, build in (mine | rivals).items():
        small = build(3)
        for who in "one", "another":
            await verify(name, small, who)
        contender = build(100)  # a spent token takes longer to come back than this run
        sizes[name] = await _bytes_each(contender)
        batches[name] = among(contender, _MANY, yielding=True)
    cost = await interleave(batches, rounds=11)
    tables = [
        Table("100,000 callers: a call and a turn of the loop", "µs", cost, list(rivals)),
        Table("100,000 callers: memory for each", "bytes", sizes, list(rivals)),
    ]
    size = sizes["mcpguard, authorize, bucket"]
    return Group(tables, [Target("Memory for a bucket", size, "at most", 250, " B")])


async def pauses() -> Group:
    """The worst call while up to 1,000,000 callers arrive and expire."""
    arriving, sweeping, expiring, targets = {}, {}, {}, []
    for kind, limit in ("bucket", ours.bucket), ("quota", ours.quota):
        await verify(kind, ours.authorized(limit, 3))
        for population in _MANY, _MOST:
            first, second = [await _come_and_go(limit, population) for _ in range(2)]
            name = f"{kind}, {population:,} callers"
            # The machine's own hiccups do not strike the same block of calls twice.
            arriving[name] = max(map(min, first[0], second[0]))
            expiring[name] = max(blocks := list(map(min, first[1], second[1])))
            sweeping[name] = statistics.median(blocks[: len(blocks) // 4])  # counts remain
        # A sweep of every key would give 10.
        growth = sweeping[f"{kind}, {_MOST:,} callers"] / sweeping[f"{kind}, {_MANY:,} callers"]
        targets.append(
            Target(f"A sweep, 1,000,000 callers over 100,000: {kind}", growth, "at most", 3)
        )
    tables = [
        Table("Worst call while callers arrive", "µs", arriving),
        Table("Worst call in a typical thousand, while they expire", "µs", sweeping),
        Table("Worst call while all of them expire", "µs", expiring),
    ]
    return Group(tables, targets)


async def _fill(contender: Contender, population: int) -> None:
    for start in range(0, population, _BLOCK):
        await timed(contender, [caller(n) for n in range(start, min(start + _BLOCK, population))])


async def _bytes_each(contender: Contender) -> float:
    tracemalloc.start()
    await _fill(contender, _MANY)
    gc.collect()
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return held / _MANY


async def _come_and_go(limit: ours.Limit, population: int) -> tuple[list[float], list[float]]:
    now = time.monotonic()
    contender = ours.authorized(limit, PLENTY, clock=lambda: now)
    gc.collect()
    arriving = await _worst_of_each_block(contender, map(caller, range(population)))
    now += 2 * 86_400
    return arriving, await _worst_of_each_block(contender, [caller(0)] * (population // 5))


async def _worst_of_each_block(contender: Contender, names: Iterable[str]) -> list[float]:
    blocks, worst = [], 0
    for number, who in enumerate(names, 1):
        started = time.thread_time_ns()
        decision = await contender.call(who)
        worst = max(worst, time.thread_time_ns() - started)
        check(decision, "a timed call was refused")
        if number % _BLOCK == 0:
            blocks.append(worst / 1e3)
            worst = 0
    return blocks
