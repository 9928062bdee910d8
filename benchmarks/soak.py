"""`python -m benchmarks.soak`: a long run of ever new callers and tools must leave memory flat."""

import asyncio
import collections
import random
import resource
import sys

import click
from mcp import Client
from mcp.server.mcpserver import MCPServer

from mcpguard import Call, Guard, PolicyViolation

_AT_ONCE = 100
_CALLS_A_SECOND = 1_000
_READINGS = 20
_CANCELLED = 0.1
_MIX = {"read": 45, "write": 20, "reboot": 28, "start": 5, "unlisted": 2}
_OUTCOMES = {
    "allowed",
    "cancelled",
    "denied",
    "invalid_arguments",
    "confirmation_required",
    "approval_denied",
    "rate_limited",
}
_SLACK = {"objects": 2_000, "resident KiB": 1_024}
_RSS_PER_KIB = 1_024 if sys.platform == "darwin" else 1


class Traffic:
    """A guard with every kind of rule that keeps state or waits, and calls for it."""

    def __init__(self) -> None:
        self.calls = 0
        self.outcomes: collections.Counter[str] = collections.Counter()
        self._random = random.Random(0)
        clock = self._now
        guard = self._guard = Guard(default="deny", approver=_approve, clock=clock)
        guard.tools("read_*", "write_*", "reboot").allow()
        guard.all_tools.rate_limit("2/second").require("args.vmid", "gte", 100)
        guard.tools("read_*").quota(5, 3)
        guard.tools("write_*").require_confirm().require_approval()

        @guard.quota(1, 2, per="args.vmid")
        @guard.validate(_check_slowly)
        async def reboot(vmid: int, confirm: bool) -> None:
            await asyncio.sleep(0)

        self._reboot = reboot
        # Each side has a guard of its own, as it would in two processes.
        client_guard, server_guard = Guard(clock=clock), Guard(clock=clock)
        for each in client_guard, server_guard:
            each.all_tools.require_confirm().quota(1, 2, per="args.vmid")
        server = MCPServer("soak", log_level="CRITICAL")
        server.add_tool(_start, "start")
        self.client = client_guard.wrap(Client(server_guard.wrap(server)))

    async def burst(self) -> None:
        """Concurrent calls, of which some are cancelled at whatever point they have reached."""
        tasks = [asyncio.create_task(self._call(self.calls + n)) for n in range(_AT_ONCE)]
        doomed = self._random.sample(tasks, int(_AT_ONCE * _CANCELLED))
        for turn in range(2):
            await asyncio.sleep(0)
            for task in doomed[turn::2]:
                task.cancel()
        await asyncio.wait(tasks)
        self.outcomes.update("cancelled" if task.cancelled() else task.result() for task in tasks)
        self.calls += _AT_ONCE

    def _now(self) -> float:
        return self.calls / _CALLS_A_SECOND

    async def _call(self, number: int) -> str:
        draw = self._random.random
        arguments = {"vmid": 99 if draw() < 0.02 else 100 + number, "confirm": draw() > 0.05}
        (kind,) = self._random.choices(list(_MIX), list(_MIX.values()))
        # A few regulars keep their counts alive. The others call once or twice and never return.
        who = f"regular-{number % 10}" if draw() < 0.05 else f"caller-{number // 2}"
        with self._guard.as_caller(who):
            if kind == "start":
                result = await self.client.call_tool("start", arguments)
                return result.meta["mcpguard/decision"]["code"] if result.is_error else "allowed"
            if kind != "reboot":
                return (await self._guard.authorize(f"{kind}_{number // 10}", arguments)).code
            try:
                await self._reboot(**arguments)
            except PolicyViolation as violation:
                return violation.decision.code
            return "allowed"


async def _start(vmid: int) -> None:
    await asyncio.sleep(0)


async def _check_slowly(call: Call) -> bool:
    await asyncio.sleep(0)
    return True


async def _approve(call: Call) -> bool:
    await asyncio.sleep(0)
    return call.arguments["vmid"] % 10 != 0


async def _soak(traffic: Traffic, calls: int) -> list[tuple[int, int]]:
    """The peaks of each stretch: bounded caches fill and empty, so one look says little."""
    peaks = []
    click.echo("".join(f"{title:>14}" for title in ("calls", *_SLACK)))
    async with traffic.client:
        for step in range(1, _READINGS + 1):
            objects = 0
            while traffic.calls < calls * step // _READINGS:
                await traffic.burst()
                objects = max(objects, sys.getallocatedblocks())
            resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // _RSS_PER_KIB
            peaks.append((objects, resident))
            click.echo(f"{traffic.calls:>14,}{objects:>14,}{resident:>14,}")
    return peaks


@click.command()
@click.option("--calls", default=1_000_000, type=click.IntRange(200_000), show_default=True)
def main(calls: int) -> None:
    """Fail if memory grows under changing callers, changing tools and cancellations."""
    traffic = Traffic()
    peaks = asyncio.run(_soak(traffic, calls))
    click.echo()
    for outcome, count in traffic.outcomes.most_common():
        click.echo(f"{count:>14,}  {outcome}")
    if strays := _OUTCOMES ^ set(traffic.outcomes):
        sys.exit(f"Outcomes that are missing or unexpected: {', '.join(sorted(strays))}")
    half = _READINGS // 2
    growth = {
        what: max(series[half:]) - max(series[1:half])  # the first stretch includes start-up
        for what, series in zip(_SLACK, zip(*peaks, strict=True), strict=True)
    }
    moved = " and ".join(f"{amount:+,} {what}" for what, amount in growth.items())
    if any(growth[what] > slack for what, slack in _SLACK.items()):
        sys.exit(f"\nNot flat: {moved} from the first half to the second.")
    click.echo(f"\nFlat: {moved} from the first half to the second.")


if __name__ == "__main__":
    main()
