"""Checks that a contender limits, and times it. It knows no contender by name."""

import asyncio
import gc
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

PLENTY = 10_000_000
"""A daily limit that no run uses up."""

_BATCH_SECONDS = 0.01

Clock = Callable[[], float]


@dataclass(frozen=True)
class Contender:
    call: Callable[[str], Any]
    """Takes the caller's name. This alone is timed."""
    allowed: Callable[[Any], bool] = bool
    refusal: type[Exception] | tuple[()] = ()
    sync: bool = False
    close: Callable[[], Awaitable[object]] | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self.close is not None:
            await self.close()

    async def admits(self, who: str) -> bool:
        try:
            return self.allowed(self.call(who) if self.sync else await self.call(who))
        except self.refusal:
            return False


Build = Callable[[int], Contender]
"""Makes a contender that admits so many calls a day from each caller."""

Batch = Callable[[int], Awaitable[float]]
"""Makes so many calls, and returns the seconds that they took."""


def check(holds: object, problem: str) -> None:
    """Not `assert`, which `python -O` would drop."""
    if not holds:
        raise AssertionError(problem)


async def verify(name: str, limited_to_3: Contender, who: str = "who") -> None:
    verdicts = [await limited_to_3.admits(who) for _ in range(5)]
    check(verdicts == [True] * 3 + [False] * 2, f"{name}: a limit of 3 gave {verdicts}")


async def timed(
    contender: Contender,
    callers: Iterable[str],
    *,
    yielding: bool = False,
    clock: Clock = time.process_time,
) -> float:
    """The seconds for one call from each of `callers`. The last call must have been allowed."""
    call, sync = contender.call, contender.sync
    started = clock()
    if yielding:
        for who in callers:
            result = call(who) if sync else await call(who)
            await asyncio.sleep(0)
    elif sync:
        for who in callers:
            result = call(who)
    else:
        for who in callers:
            result = await call(who)
    seconds = clock() - started
    check(contender.allowed(result), "a timed call was refused")
    return seconds


def alone(contender: Contender, clock: Clock = time.process_time) -> Batch:
    """Calls from one caller."""
    return lambda calls: timed(contender, ["who"] * calls, clock=clock)


def among(contender: Contender, population: int, *, yielding: bool = False) -> Batch:
    """Calls from callers drawn at random. Their names are new strings, as a request's would be."""

    async def batch(calls: int) -> float:
        callers = [caller(random.randrange(population)) for _ in range(calls)]
        return await timed(contender, callers, yielding=yielding)

    return batch


def caller(number: int) -> str:
    return f"caller-{number:07}"


async def interleave(
    batches: Mapping[str, Batch], rounds: int = 41, calls: int | None = None
) -> dict[str, float]:
    """The median microseconds a call. Every round runs a short batch of each, in a new order, so
    that a slow spell of the machine falls on all alike."""
    sizes = {name: calls or await _size(batch) for name, batch in batches.items()}
    samples: dict[str, list[float]] = {name: [] for name in batches}
    gc.collect()
    for _ in range(rounds):
        for name in random.sample(list(batches), len(batches)):
            earlier = asyncio.all_tasks()
            samples[name].append(await batches[name](sizes[name]) / sizes[name] * 1e6)
            await _settle(earlier)
    return {name: statistics.median(costs) for name, costs in samples.items()}


async def _size(batch: Batch) -> int:
    calls, earlier = 1, asyncio.all_tasks()
    while min([await batch(calls), await batch(calls)]) < _BATCH_SECONDS / 2:
        calls *= 2
    await _settle(earlier)
    return calls


async def _settle(earlier: set[asyncio.Task[Any]]) -> None:
    """Wait for the tasks that a batch has started, so that its sweep does not run on the next
    one's time. Earlier tasks, such as one that keeps a connection, would never end."""
    if started := asyncio.all_tasks() - earlier:
        await asyncio.wait(started, timeout=0.05)
