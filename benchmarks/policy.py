"""Large policies: the cost of a call, and the time to load the file."""

import gc
import json
import time
from pathlib import Path

from mcpguard import Guard

from . import ours
from .results import Table
from .timing import PLENTY, Contender, among, caller, check, interleave, timed, verify

_TOOLS = 10_000

# Here the names that `among` draws stand for tools.
_tool = caller


async def policy() -> list[Table]:
    """A policy of 10,000 tools beside one of 10."""
    path = _write(_TOOLS)
    small, large = await _calling(_write(10)), await _calling(path)
    # A tool's plan is compiled on its first call.
    first_calls = await timed(large, [_tool(number) for number in range(_TOOLS)])
    costs = await interleave(
        {"10 tools": among(small, 10), "10,000 tools, all in use": among(large, _TOOLS)}
    )
    costs["A tool's first call"] = first_calls / _TOOLS * 1e6
    costs["Loading JSON, for each tool"] = _load_time(path) / _TOOLS * 1e6
    return [Table("`authorize`, by the policy's size: CPU", costs)]


def _write(size: int) -> Path:
    rules = {
        "confirm": True,
        "require": [{"conditions": [{"path": "args.vmid", "op": "gte", "value": 100}]}],
        "rate_limit": f"{PLENTY}/day",
    }
    tools = {_tool(number): rules for number in range(size)}
    tools["scarce"] = rules | {"rate_limit": "3/day"}
    path = ours.new_file("policy.json")
    path.write_text(json.dumps({"version": "1", "default": "deny", "tools": tools}))
    return path


async def _calling(path: Path) -> Contender:
    guard = Guard.from_file(path)
    contender = Contender(lambda tool: guard.authorize(tool, {"vmid": 200, "confirm": True}))
    await verify(path.name, contender, "scarce")
    check(not await contender.admits("unlisted"), "an unlisted tool was allowed")
    return contender


def _load_time(path: Path) -> float:
    gc.collect()
    started = time.process_time()
    Guard.from_file(path)
    return time.process_time() - started
