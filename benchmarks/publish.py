"""`python -m benchmarks.publish`: puts a run's results into the docs. It measures nothing."""

import textwrap
from pathlib import Path

import click

from . import chart, report
from .groups import GROUPS
from .results import RESULTS, ROOT, Run

_PAGE = ROOT / "docs" / "benchmarks.md"
_START, _END = "<!-- results: written by benchmarks.publish -->", "<!-- end of results -->"


@click.command()
@click.argument("path", default=RESULTS, type=click.Path(exists=True, path_type=Path))
def main(path: Path) -> None:
    """Redraw the chart and rewrite the results in docs/benchmarks.md from a full run's JSON."""
    run = Run.load(path)
    if absent := [name for name in GROUPS if name not in run.groups or run.groups[name].skipped]:
        raise click.ClickException(f"{path} lacks {', '.join(absent)}; run every group first")
    before, _, rest = _PAGE.read_text("utf-8").partition(_START)
    _, found, after = rest.partition(_END)
    if not found:
        raise click.ClickException(f"{_PAGE} must hold {_START} and then {_END}")
    charted = [run.groups[name].tables[0] for name in ("call", "limiter")]
    chart.draw(charted, _PAGE.with_suffix(".svg"))
    _PAGE.write_text(f"{before}{_START}\n\n{_results(run)}\n{_END}{after}", "utf-8")
    click.echo(f"Wrote {_PAGE} and its chart")


def _results(run: Run) -> str:
    groups = run.groups.values()
    setting = " ".join([run.machine, *(group.note for group in groups if group.note)])
    cells = [
        report.of_targets(target for group in groups for target in group.targets),
        *(report.of_table(table) for group in groups for table in group.tables),
    ]
    paragraph = textwrap.fill(f"Measured on: {setting}", 100, break_on_hyphens=False) + "\n"
    return "\n".join([paragraph, *map(report.markdown, cells)])


if __name__ == "__main__":
    main()
