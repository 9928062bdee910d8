"""What `after` costs: for each call, among many marks, and in round trips to Redis."""

import gc
import itertools
import shutil
import tracemalloc
from collections.abc import Callable
from typing import Any

from redis import Redis

from mcpguard import After, Guard

from . import ours, peers, redis_server
from .results import Table
from .timing import PLENTY, Batch, Contender, alone, check, interleave, timed, verify

_MANY = 100_000
_TRACED = 20_000  # marks whose memory is traced, which makes a call several times as slow
_CREATED = After("create", "day", same="args.vmid")
_READ = After("read", "day")
_REQUIRING = "with `require(After(same=))`"

_RULES: dict[str, Callable[[Guard], object]] = {
    "An argument rule, a confirm flag and a bucket": lambda guard: None,
    "with an `after` between other tools": lambda guard: guard.tools("delete").require(_CREATED),
    _REQUIRING: lambda guard: guard.tools("snapshot").require(_CREATED),
    "with `deny_if(After())`": lambda guard: guard.tools("snapshot").deny_if(_READ),
    "remembered, to permit another": lambda guard: guard.tools("delete").require(
        After("snapshot", "day", same="args.vmid")
    ),
    "remembered, to restrict another": lambda guard: guard.tools("send").deny_if(
        After("snapshot", "day")
    ),
}
AT_WORK = list(_RULES)[2:]
"""The rows whose call reads or writes history."""


async def history() -> list[Table]:
    """A decorated call with conditions on what came before."""
    batches = {peers.STOCK: alone(peers.stock(PLENTY))} | await prepare()
    remarks = await _round_trips()

    crowded = f"`require(After(same=))` among {_MANY:,} marks"
    batches[crowded] = alone(await _contender(Guard(), _REQUIRING, marks=_MANY))
    remarks[crowded] = await _memory()
    return [Table("A decorated call with history: CPU", await interleave(batches), remarks)]


async def prepare() -> dict[str, Batch]:
    """Check the verdicts of each set of rules, and return its batch."""
    batches = {}
    for name in _RULES:
        await verify(name, await _contender(Guard(), name, 3))
        batches[name] = alone(await _contender(Guard(), name))
    return batches


async def _contender(guard: Guard, name: str, amount: int = PLENTY, marks: int = 1) -> Contender:
    _RULES[name](guard)
    for vmid in range(200, 200 + marks):
        await guard.call("create", {"vmid": vmid}, _done)
    return ours.decorated(guard, guard.rate_limit(f"{amount}/day"))


async def _done(arguments: dict[str, Any]) -> None:
    pass


async def _memory() -> str:
    """Later calls sweep away the marks that have expired."""
    now = 0.0
    guard = Guard(clock=lambda: now)
    tracemalloc.start()
    contender = await _contender(guard, _REQUIRING, marks=_TRACED)
    full = _traced()
    now += 2 * 86_400
    await guard.call("create", {"vmid": 200}, _done)
    await timed(contender, itertools.repeat("who", _TRACED // 10))
    left = _traced()
    tracemalloc.stop()
    check(left < full / 20, "expired marks were not given back")
    return f"{full / _TRACED:.0f} bytes each; {left / full:.1%} is left when they have expired"


def _traced() -> int:
    gc.collect()
    return tracemalloc.get_traced_memory()[0]


async def _round_trips() -> dict[str, str]:
    program, remarks = shutil.which("redis-server"), {}
    if program is None:
        return {}
    with redis_server.running(program) as url, Redis.from_url(url) as client:
        for number, name in enumerate(_RULES):
            async with await _contender(Guard(storage=url, name=str(number)), name) as contender:
                await timed(contender, ["who"])  # loads the scripts
                client.config_resetstat()
                await timed(contender, ["who"] * 100)
                commands: Any = client.info("commandstats")
                trips = commands["cmdstat_evalsha"]["calls"] / 100
            remarks[name] = f"round trips to Redis: {trips:g}"
    return remarks
