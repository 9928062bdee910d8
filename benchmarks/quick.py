"""`python -m benchmarks.quick`: the rows that a change to the engine moves, in a few seconds.

All are in memory and in CPU time, so their ratios hold on a busy machine. Nothing is saved.
"""

import asyncio
import contextlib

import click

from . import calls, history, ours, round_trip
from .results import Table
from .timing import interleave

_CALLS = (
    calls.LIMITER,
    calls.PLAIN,
    calls.WITH_PER,
    calls.WITH_VALIDATE,
    calls.AUDITED,
    calls.QUIET_REFUSAL,
    calls.IN_A_SECTION,
)


async def _calls() -> Table:
    async with contextlib.AsyncExitStack() as stack:
        batches = await calls.prepare(stack, _CALLS)
        with_history = await history.prepare()
        batches |= {f"History: {name}": with_history[name] for name in history.AT_WORK}
        return Table("A decorated call: CPU", await interleave(batches, rounds=31))


async def _server() -> Table:
    return await round_trip.in_memory([round_trip.SERVER, round_trip.DECORATED_SERVER], runs=3)


_TABLES = {"call": _calls, "large": calls.large_argument, "server": _server}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(_TABLES)))
def main(names: tuple[str, ...]) -> None:
    """Print every table, or those that you name."""
    ours.discard_log_lines()
    for name in names or _TABLES:
        click.echo(asyncio.run(_TABLES[name]()).for_terminal())


if __name__ == "__main__":
    main()
