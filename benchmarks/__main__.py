"""`python -m benchmarks [GROUP]...`: runs the groups, prints them and writes the JSON."""

import asyncio
import os
import time
from pathlib import Path

import click

from . import ours
from .groups import GROUPS
from .results import RESULTS, Run, describe_machine

_LIST = "\b\n" + "\n".join(f"{name:<11}{group.__doc__}" for name, group in GROUPS.items())


@click.command(epilog=_LIST)
@click.argument("names", nargs=-1, type=click.Choice(list(GROUPS)), metavar="[GROUP]...")
@click.option("--json", "path", type=Path, default=RESULTS, help="Default: build/benchmarks.json")
def main(names: tuple[str, ...], path: Path) -> None:
    """Measure mcpguard beside its peers: every group, or those that you name."""
    ours.discard_log_lines()
    # An installed program has .pyc files, and starts twice as fast for it. The untimed starts
    # that come first write them.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

    run = Run(describe_machine(), {})
    click.echo(f"{run.machine}\n")
    for name in names or GROUPS:
        started = time.monotonic()
        run.groups[name] = asyncio.run(GROUPS[name]())
        for table in run.groups[name]:
            click.echo(table.for_terminal())
        click.echo(f"({name} took {time.monotonic() - started:.0f} s)\n")
    run.save(path)
    click.echo(f"Wrote {path}")


if __name__ == "__main__":
    main()
