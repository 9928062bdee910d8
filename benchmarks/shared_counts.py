"""Counts in Redis, for a lone caller and for 50 at once, beside stock `limits`."""

import asyncio
import contextlib
import dataclasses
import functools
import shutil
import time
from typing import Any

import click
from limits.aio.storage import RedisStorage
from redis.asyncio import ConnectionPool

from . import ours, peers, redis_server
from .results import Table, number
from .timing import PLENTY, Batch, Contender, alone, caller, interleave, timed, verify

_CONCURRENT = 50


def _three(tools: Any, amount: int) -> None:
    tools.rate_limit(f"{amount}/day").rate_limit(f"{2 * amount}/week").quota(amount, "day")


def _guard(limit: ours.Limit, url: str, amount: int) -> Contender:
    return ours.authorized(limit, amount, storage=url, name=limit.__name__)


def _stock(url: str, amount: int) -> Contender:
    pool = ConnectionPool.from_url(url, socket_timeout=None)
    counts = RedisStorage("async+redis://", implementation="redispy", connection_pool=pool)
    return dataclasses.replace(peers.stock(amount, counts), close=pool.aclose)


_SET_UPS = {
    peers.STOCK: _stock,
    "`authorize`, bucket": functools.partial(_guard, ours.bucket),
    "`authorize`, quota": functools.partial(_guard, ours.quota),
    "`authorize`, three limits": functools.partial(_guard, _three),
}


async def redis() -> list[Table]:
    """Counts in Redis, on a server that the run starts."""
    program = shutil.which("redis-server")
    if program is None:
        click.echo("Skipped Redis: redis-server is not on PATH.\n")
        return []
    with redis_server.running(program) as url:
        async with contextlib.AsyncExitStack() as stack:
            contenders = {}
            for name, build in _SET_UPS.items():
                await verify(name, await stack.enter_async_context(build(url, 3)))
                contenders[name] = await stack.enter_async_context(build(url, PLENTY))
            return await _measure(contenders)


async def _measure(contenders: dict[str, Contender]) -> list[Table]:
    each = contenders.items()
    latency = await interleave({name: alone(c, time.perf_counter) for name, c in each}, rounds=61)
    cpu = await interleave({name: alone(c) for name, c in each}, rounds=61)
    together = await interleave({name: _at_once(c) for name, c in each}, rounds=41, calls=10)
    remarks = {name: f"{number(cost)} µs of CPU" for name, cost in cpu.items()}
    return [
        Table("Redis on loopback, one caller: latency", latency, remarks),
        Table(f"Redis, {_CONCURRENT} callers at once: wall time", together),
    ]


def _at_once(contender: Contender) -> Batch:
    async def batch(calls: int) -> float:
        """Each caller makes `calls` calls, so the time is divided among them."""
        work = [timed(contender, [caller(n)] * calls) for n in range(_CONCURRENT)]
        started = time.perf_counter()
        await asyncio.gather(*work)
        return (time.perf_counter() - started) / _CONCURRENT

    return batch
