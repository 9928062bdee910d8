"""The guard's share of a tool call from an MCP client to an MCP server.

The share is smaller than the machine's drift, so it is never taken from two separate timings.
Connections take turns every few calls, each turn is compared with the unguarded turn beside it,
and a second unguarded connection shows what the method reads when there is nothing to find.
"""

import contextlib
import functools
import random
import statistics
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AbstractAsyncContextManager
from typing import Any

from mcp import Client
from mcp.server.mcpserver import MCPServer

from mcpguard import Guard

from . import ours
from .results import Table
from .timing import PLENTY, Clock, Contender, timed, verify

Connect = Callable[[int], AbstractAsyncContextManager[Contender]]
"""Opens a connection that admits so many calls a day."""

_PLAIN, _CONTROL = "Unguarded", "Unguarded again, as a control"
_TURNS, _CALLS = 100, 5

SERVER, DECORATED_SERVER = "A wrapped server", "A wrapped server, with the rules as decorators"
_GUARDED: dict[str, dict[str, Any]] = {
    "A wrapped client": {"side": "client"},
    "A wrapped client, with a pin": {"side": "client", "pinned": True},
    SERVER: {"side": "server"},
    "A wrapped server, with a pin": {"side": "server", "pinned": True},
    DECORATED_SERVER: {"side": "server", "decorated": True},
}


async def round_trip() -> list[Table]:
    """The guard's share of an in-memory MCP round trip."""
    return [await in_memory(_GUARDED)]


async def in_memory(names: Iterable[str], runs: int = 8) -> Table:
    guarded = {name: functools.partial(_in_memory, **_GUARDED[name]) for name in names}
    return await compare("A round trip in memory: CPU", _in_memory, guarded, runs=runs)


async def compare(
    title: str,
    unguarded: Connect,
    guarded: Mapping[str, Connect],
    clock: Clock = time.process_time,
    runs: int = 12,
) -> Table:
    for name, connect in guarded.items():
        async with connect(3) as contender:
            await verify(name, contender)
    connections = {_PLAIN: unguarded, _CONTROL: unguarded, **guarded}
    # One connection can be a little quicker than its twin for good, so each run makes new ones.
    results = [await _take_turns(connections, clock) for _ in range(runs)]
    plain = statistics.median(statistics.median(run[_PLAIN]) for run in results)
    costs, shares = {}, {}
    for name in connections:
        ratio = statistics.median(_median_ratio(run[name], run[_PLAIN]) for run in results)
        costs[name] = plain * ratio
        if name != _PLAIN:
            shares[name] = f"a share of {1 - 1 / ratio:.1%}"
    return Table(title, costs, shares)


def _median_ratio(turns: list[float], unguarded: list[float]) -> float:
    return statistics.median(a / b for a, b in zip(turns, unguarded, strict=True))


async def _take_turns(connections: Mapping[str, Connect], clock: Clock) -> dict[str, list[float]]:
    """The microseconds a call, in each turn of each connection."""
    names = list(connections)
    costs: dict[str, list[float]] = {name: [] for name in names}
    async with contextlib.AsyncExitStack() as stack:
        contenders = {}
        for name in random.sample(names, len(names)):
            contenders[name] = await stack.enter_async_context(connections[name](PLENTY))
            await timed(contenders[name], ["who"] * 20)
        for _ in range(_TURNS):
            for name in random.sample(names, len(names)):
                seconds = await timed(contenders[name], ["who"] * _CALLS, clock=clock)
                costs[name].append(seconds / _CALLS * 1e6)
    return costs


@contextlib.asynccontextmanager
async def _in_memory(
    amount: int, side: str | None = None, pinned: bool = False, decorated: bool = False
) -> AsyncIterator[Contender]:
    server = MCPServer("benchmark", log_level="ERROR")

    async def snapshot(vmid: int, confirm: bool = False) -> str:
        return "done"

    guard = Guard()
    if decorated:
        checked = guard.require_confirm()(guard.require("args.vmid", "gte", 100)(snapshot))
        server.tool()(ours.bucket(guard, amount)(checked))
    else:
        server.tool()(snapshot)
        rules = guard.tools("snapshot").require("args.vmid", "gte", 100).require_confirm()
        ours.bucket(rules, amount)
    if pinned:
        guard.pin(await server.list_tools())
    if side == "server":
        guard.wrap(server)
    async with Client(server) as client:
        if side == "client":
            guard.wrap(client)
        arguments = {"vmid": 200, "confirm": True}
        yield Contender(lambda _: client.call_tool("snapshot", arguments), lambda r: not r.is_error)
