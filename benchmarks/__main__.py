"""`python -m benchmarks [GROUP]...`: runs the groups, prints them and writes the JSON."""

import asyncio
import textwrap
from pathlib import Path

import click

from . import report
from .groups import GROUPS
from .results import RESULTS, Run, describe_machine

_METHOD = (
    "Medians of interleaved rounds. The clock is the process's CPU time, but wall time for Redis "
    "latency and concurrency. Lower is better, and ratios are to a table's first row."
)
_LIST = "\b\n" + "\n".join(f"{name:<11}{group.__doc__}" for name, group in GROUPS.items())


@click.command(epilog=_LIST)
@click.argument("names", nargs=-1, type=click.Choice(list(GROUPS)), metavar="[GROUP]...")
@click.option("--json", "path", type=Path, default=RESULTS, help="Default: build/benchmarks.json")
def main(names: tuple[str, ...], path: Path) -> None:
    """Measure mcpguard beside its peers: every group, or those that you name."""
    run = Run(describe_machine(), {})
    click.echo(textwrap.fill(f"{run.machine} {_METHOD}", 80, break_on_hyphens=False) + "\n")
    for name in names or GROUPS:
        group = run.groups[name] = asyncio.run(GROUPS[name]())
        for table in group.tables:
            click.echo(report.terminal(report.of_table(table)))
        if group.note:
            click.echo(textwrap.fill(group.note, 80) + "\n")
    if targets := [target for group in run.groups.values() for target in group.targets]:
        click.echo(report.terminal(report.of_targets(targets)))
    run.save(path)
    click.echo(f"Wrote {path}")


if __name__ == "__main__":
    main()
