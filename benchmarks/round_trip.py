"""The guard's share of a tool call from an MCP client to an MCP server in the same process.

The share is smaller than the machine's drift, so it is never taken from two separate timings.
Connections take turns every few calls, each turn is compared with the unguarded turn beside it,
and a second unguarded connection shows what the method reads when there is nothing to find.
"""

import contextlib
import random
import statistics
from collections.abc import AsyncIterator
from typing import Any

from mcp import Client
from mcp.server.mcpserver import MCPServer

from mcpguard import Guard

from . import ours
from .results import Group, Table, Target
from .timing import PLENTY, Contender, timed, verify

_PLAIN, _CONTROL = "unguarded", "unguarded again (the control)"
_SIDES = {"mcpguard on the client": "client", "mcpguard on the server": "server"}
_CONNECTIONS, _TURNS, _CALLS = 12, 100, 5


async def round_trip() -> Group:
    """The guard's share of an in-memory MCP round trip."""
    for name, side in _SIDES.items():
        async with _connected(side, 3) as contender:
            await verify(name, contender)
    # One connection can be a little quicker than its twin for good, so each run makes new ones.
    runs = [await _take_turns() for _ in range(_CONNECTIONS)]
    plain = statistics.median(cost for cost, _ in runs)
    ratios = {name: [run[name] for _, run in runs] for name in (_CONTROL, *_SIDES)}
    rows = {name: plain * statistics.median(each) for name, each in ratios.items()}
    targets = [
        Target(f"Share of a round trip: {side}", 100 - 100 * plain / rows[name], "at most", 3, "%")
        for name, side in _SIDES.items()
    ]
    error = max(statistics.stdev(each) for each in ratios.values()) / _CONNECTIONS**0.5
    note = (
        f"The round trip's control reads {100 - 100 * plain / rows[_CONTROL]:+.2f}%, "
        f"and a share's standard error is about {100 * error:.2f} points."
    )
    return Group(
        [Table("An MCP round trip in memory", "µs", {_PLAIN: plain} | rows)], targets, note
    )


async def _take_turns() -> tuple[float, dict[str, float]]:
    """Microseconds for an unguarded call, and each connection's median ratio to that."""
    sides = {_PLAIN: None, _CONTROL: None, **_SIDES}
    seconds: dict[str, list[float]] = {name: [] for name in sides}
    async with contextlib.AsyncExitStack() as stack:
        contenders = {}
        for name in random.sample(list(sides), len(sides)):
            contenders[name] = await stack.enter_async_context(_connected(sides[name], PLENTY))
            await timed(contenders[name], ["who"] * 20)
        for _ in range(_TURNS):
            for name in random.sample(list(sides), len(sides)):
                seconds[name].append(await timed(contenders[name], ["who"] * _CALLS))
    ratios = {
        name: statistics.median(a / b for a, b in zip(turns, seconds[_PLAIN], strict=True))
        for name, turns in seconds.items()
    }
    return statistics.median(seconds[_PLAIN]) / _CALLS * 1e6, ratios


@contextlib.asynccontextmanager
async def _connected(side: str | None, amount: int) -> AsyncIterator[Contender]:
    server = MCPServer("benchmark", log_level="ERROR")

    @server.tool()
    async def snapshot(vmid: int, confirm: bool = False) -> str:
        return "done"

    guard = Guard()
    ours.bucket(guard.tools("snapshot").require("args.vmid", "gte", 100).require_confirm(), amount)
    if side == "server":
        guard.wrap(server)
    async with Client(server) as client:
        if side == "client":
            guard.wrap(client)
        arguments: dict[str, Any] = {"vmid": 200, "confirm": True}
        yield Contender(lambda _: client.call_tool("snapshot", arguments), lambda r: not r.is_error)
