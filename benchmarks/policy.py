"""Large policies: the cost of a call, and the time to load the file."""

import gc
import json
import statistics
import tempfile
import time
from pathlib import Path

from mcpguard import Guard

from .results import Group, Table, Target
from .timing import PLENTY, Contender, among, caller, check, interleave, timed, verify

_SMALL, _LARGE = "10 tools", "10,000 tools, 10 of them in use"

# Here the names that `among` draws stand for tools.
_tool = caller


async def policy() -> Group:
    """A policy of 10,000 tools beside one of 10."""
    with tempfile.TemporaryDirectory() as folder:
        files = {size: _write(Path(folder), size) for size in (10, 1_000, 10_000)}
        loads = [(_load_time(files[1_000], 10), _load_time(files[10_000], 1)) for _ in range(3)]
        small, large = await _calling(files[10]), await _calling(files[10_000])
    # A tool's plan is compiled on its first call.
    first = await timed(large, [_tool(number) for number in range(10_000)]) / 10_000 * 1e6
    cost = await interleave(
        {
            _SMALL: among(small, 10),
            _LARGE: among(large, 10),
            "10,000 tools, all in use": among(large, 10_000),
        }
    )
    few, many = (statistics.median(times) / 10_000 * 1e6 for times in zip(*loads, strict=True))
    loading = {"ten files of 1,000 tools": few, "one file of 10,000 tools": many}
    tables = [
        Table("Policy size: authorize", "µs", cost | {"10,000 tools, a tool's first call": first}),
        Table("Policy size: loading, for each tool", "µs", loading),
    ]
    targets = [
        Target("A call, 10,000 tools over 10", cost[_LARGE] / cost[_SMALL], "at most", 1.2),
        # Quadratic growth would give 10.
        Target("Load time a tool, 10,000 tools over 1,000", many / few, "at most", 1.5),
    ]
    return Group(tables, targets)


def _write(folder: Path, size: int) -> Path:
    rules = {
        "confirm": True,
        "require": [{"conditions": [{"path": "args.vmid", "op": "gte", "value": 100}]}],
        "rate_limit": f"{PLENTY}/day",
    }
    tools = {_tool(number): rules for number in range(size)}
    tools["scarce"] = rules | {"rate_limit": "3/day"}
    path = folder / f"{size}.json"
    path.write_text(json.dumps({"version": "1", "default": "deny", "tools": tools}))
    return path


async def _calling(path: Path) -> Contender:
    guard = Guard.from_file(path)
    contender = Contender(lambda tool: guard.authorize(tool, {"vmid": 200, "confirm": True}))
    await verify(path.name, contender, "scarce")
    check(not await contender.admits("unlisted"), "an unlisted tool was allowed")
    return contender


def _load_time(path: Path, times: int) -> float:
    """The guards are kept, so that the garbage collector has as much to walk for either size."""
    gc.collect()
    started = time.process_time()
    _kept = [Guard.from_file(path) for _ in range(times)]
    return time.process_time() - started
