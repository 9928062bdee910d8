"""One caller, in memory: a guarded call, the limiter alone, and both with a running loop."""

import functools
import time
from collections.abc import Awaitable, Callable, Mapping

from . import ours, peers
from .peers import FASTMCP, FIXED_WINDOW, THROTTLED, THROTTLED_SYNC
from .results import Group, Table, Target
from .timing import PLENTY, Build, check, interleave, timed, verify

BUCKET, QUOTA = "mcpguard, three rules, bucket", "mcpguard, three rules, quota"
LIMITER = "mcpguard, limiter alone"

_DECORATED: dict[str, Build] = {
    BUCKET: functools.partial(ours.decorated, ours.bucket),
    QUOTA: functools.partial(ours.decorated, ours.quota),
}


async def call() -> Group:
    """A decorated no-op beside the peers' limit alone."""
    for limit in ours.bucket, ours.quota:
        await ours.verify_rules(limit)
    rivals = peers.only(FIXED_WINDOW, FASTMCP, "FastMCP middleware, global limit")
    table = await _race("A guarded call", _DECORATED, rivals, _allowed)
    refusals = await _race("A refused call", _DECORATED, rivals, _refused, rounds=11)
    cost, targets = table.rows, []
    for kind, name in ("bucket", BUCKET), ("quota", QUOTA):
        against_hit, against_fastmcp = cost[name] / cost[FIXED_WINDOW], cost[FASTMCP] / cost[name]
        targets += [
            Target(f"Guarded call, {kind}: cost over a limits hit", against_hit, "at most", 1),
            Target(f"Guarded call, {kind}: speed over FastMCP", against_fastmcp, "at least", 10),
        ]
    return Group([table, refusals], targets)


async def limiter() -> Group:
    """The token bucket alone beside other limiters."""
    rivals = {name: build for name, build in peers.ALL.items() if not name.startswith(FASTMCP)}
    table = await _race("The limiter alone", {LIMITER: ours.limiter}, rivals, _allowed)
    speed = {name: cost / table.rows[LIMITER] for name, cost in table.rows.items()}
    throttled = min(speed[THROTTLED], speed[THROTTLED_SYNC])
    targets = [
        Target("Limiter: speed over a limits hit", speed[FIXED_WINDOW], "at least", 3),
        Target("Limiter: speed over throttled-py's faster API", throttled, "at least", 4),
    ]
    return Group([table], targets)


async def loop() -> Group:
    """One caller, with a turn of the event loop after each call."""
    rivals = peers.only(FIXED_WINDOW, THROTTLED, peers.TOKEN_BUCKET, FASTMCP)
    mine = {LIMITER: ours.limiter, **_DECORATED}
    batch = functools.partial(_allowed, yielding=True)
    return Group([await _race("A call and a turn of the event loop", mine, rivals, batch)])


async def _race(
    title: str,
    mine: Mapping[str, Build],
    rivals: Mapping[str, Build],
    batch: Callable[[Build, int], Awaitable[float]],
    rounds: int = 41,
) -> Table:
    builds = {**mine, **rivals}
    for name, build in builds.items():
        await verify(name, build(3))
    batches = {name: functools.partial(batch, build) for name, build in builds.items()}
    return Table(title, "µs", await interleave(batches, rounds), list(rivals))


async def _allowed(build: Build, calls: int, *, yielding: bool = False) -> float:
    # A new contender each time: the moving window slows with every call that it remembers.
    contender = build(PLENTY)
    await timed(contender, ["who"] * 100)
    return await timed(contender, ["who"] * calls, yielding=yielding)


async def _refused(build: Build, calls: int) -> float:
    contender = build(3)
    await verify("before timing refusals", contender)
    started = time.process_time()
    verdicts = [await contender.admits("who") for _ in range(calls)]
    seconds = time.process_time() - started
    check(not any(verdicts), "a call over the limit was allowed")
    return seconds
