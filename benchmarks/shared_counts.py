"""Counts in Redis: a lone caller beside a bare EVALSHA, and 50 at once beside stock `limits`."""

import ast
import asyncio
import contextlib
import functools
import re
import shutil
import time
from collections.abc import Callable
from typing import Any

from limits.aio.storage import RedisStorage
from limits.aio.strategies import FixedWindowRateLimiter
from redis.asyncio import ConnectionPool, Redis

from mcpguard import Guard

from . import ours, peers, redis_server
from .results import Group, Table, Target
from .timing import PLENTY, Batch, Contender, caller, interleave, timed, verify

_TIMEOUT = 1.0
_CONCURRENT = 50


def _three(tools: Any, amount: int) -> None:
    tools.rate_limit(f"{amount}/day").rate_limit(f"{2 * amount}/week").quota(amount, "day")


_LIMITS = {"bucket": ours.bucket, "quota": ours.quota, "three limits": _three}


async def redis() -> Group:
    """Counts in Redis, on a server that the run starts."""
    if (program := shutil.which("redis-server")) is None:
        return Group(note="Skipped Redis: redis-server is not on PATH.", skipped=True)
    with redis_server.running(program) as url:
        async with contextlib.AsyncExitStack() as stack:
            setup = _Setup(url, stack)
            lone, together = await _lone(setup), await _together(setup)
            version = (await setup.admin.info("server"))["redis_version"]
    note = f"Redis {version}, on loopback."
    return Group(lone.tables + together.tables, lone.targets + together.targets, note)


class _Setup:
    """Makes contenders on one server, each with redis-py connections of its own."""

    def __init__(self, url: str, stack: contextlib.AsyncExitStack) -> None:
        self._url, self._stack = url, stack
        self.admin = Redis(connection_pool=self._pool())

    def guard(self, limit: ours.Limit, amount: int) -> Contender:
        guard = Guard(storage=self._url, storage_timeout=_TIMEOUT, name=limit.__name__)
        self._stack.push_async_callback(guard.aclose)
        limit(guard.tools("snapshot"), amount)
        return ours.authorizing(guard)

    def stock(self, amount: int) -> Contender:
        counts = RedisStorage(
            "async+redis://", implementation="redispy", connection_pool=self._pool()
        )
        return peers.stock(FixedWindowRateLimiter, amount, counts)

    async def bare(self, limit: ours.Limit, amount: int) -> Contender:
        """Replays the guard's own command, ready-made, so that Redis does the same work."""
        command = await self._overhear(self.guard(limit, amount))
        execute = Redis(connection_pool=self._pool()).execute_command

        async def call(_: str) -> Any:
            async with asyncio.timeout(_TIMEOUT):
                return await execute("EVALSHA", *command)

        return Contender(call, lambda refusals: not refusals)

    async def verify(self, name: str, limited_to_3: Contender) -> None:
        await self.admin.flushall()
        await verify(name, limited_to_3)

    async def _overhear(self, guard: Contender) -> list[bytes]:
        await guard.call("warm-up")  # connects, and loads the script
        async with self.admin.monitor() as monitor:
            await guard.call("overheard")
            # The monitor's own parser joins the arguments with spaces, which they may contain.
            line = (await monitor.connection.read_response()).decode()
        _, *arguments = re.findall(r'"(?:[^"\\]|\\.)*"', line)
        return [ast.literal_eval(f"b{argument}") for argument in arguments]

    def _pool(self) -> ConnectionPool:
        pool = ConnectionPool.from_url(self._url, socket_timeout=None)
        self._stack.push_async_callback(pool.aclose)
        return pool


async def _lone(setup: _Setup) -> Group:
    contenders = {}
    for kind, limit in _LIMITS.items():
        await setup.verify(kind, setup.guard(limit, 3))
        await setup.verify(f"bare {kind}", await setup.bare(limit, 3))
        contenders[f"mcpguard, {kind}"] = setup.guard(limit, PLENTY)
        contenders[f"bare EVALSHA, {kind}"] = await setup.bare(limit, PLENTY)
    await setup.verify(peers.FIXED_WINDOW, setup.stock(3))
    contenders[peers.FIXED_WINDOW] = setup.stock(PLENTY)

    tables, targets = [], []
    for what, clock, bound in (
        ("client CPU", time.process_time, 1.25),
        ("latency", time.perf_counter, 1.3),
    ):
        batches = {name: functools.partial(_alone, c, clock) for name, c in contenders.items()}
        cost = await interleave(batches, rounds=121)
        tables.append(Table(f"Redis, one caller: {what}", "µs", cost, [peers.FIXED_WINDOW]))
        for kind in _LIMITS:
            ratio = cost[f"mcpguard, {kind}"] / cost[f"bare EVALSHA, {kind}"]
            targets.append(Target(f"Redis {what} over EVALSHA: {kind}", ratio, "at most", bound))
    return Group(tables, targets)


async def _alone(contender: Contender, clock: Callable[[], float], calls: int) -> float:
    return await timed(contender, ["who"] * calls, clock=clock)


async def _together(setup: _Setup) -> Group:
    batches = {f"mcpguard, {k}": _at_once(setup.guard(v, PLENTY)) for k, v in _LIMITS.items()}
    batches[peers.FIXED_WINDOW] = _at_once(setup.stock(PLENTY))
    cost = await interleave(batches, rounds=21, calls=10)
    targets = [
        Target(
            f"Redis, 50 callers, rate over limits: {kind}",
            cost[peers.FIXED_WINDOW] / cost[f"mcpguard, {kind}"],
            "at least",
            2,
        )
        for kind in ("bucket", "quota")
    ]
    table = Table("Redis, 50 callers at once: time a call", "µs", cost, [peers.FIXED_WINDOW])
    return Group([table], targets)


def _at_once(contender: Contender) -> Batch:
    async def batch(calls: int) -> float:
        """Each caller makes `calls` calls, so the time is divided among them."""
        work = [timed(contender, [caller(n)] * calls) for n in range(_CONCURRENT)]
        started = time.perf_counter()
        await asyncio.gather(*work)
        return (time.perf_counter() - started) / _CONCURRENT

    return batch
