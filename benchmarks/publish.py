"""`python -m benchmarks.publish`: puts a run's results into the docs. It measures nothing."""

import textwrap
from pathlib import Path

import click

from . import calls
from .groups import GROUPS
from .results import RESULTS, ROOT, Run

_START, _END = "<!-- results: written by benchmarks.publish -->", "<!-- end of results -->"


@click.command()
@click.argument("path", default=RESULTS, type=click.Path(exists=True, path_type=Path))
def main(path: Path) -> None:
    """Rewrite the results in docs/benchmarks.md and the README from a full run's JSON."""
    run = Run.load(path)
    absent = [name for name in GROUPS if not run.groups.get(name)]
    if absent:
        raise click.ClickException(f"{path} lacks {', '.join(absent)}; run every group first")
    tables = [table.as_markdown() for name in GROUPS for table in run.groups[name]]
    _rewrite(ROOT / "docs" / "benchmarks.md", "\n".join([_paragraph(run.machine), *tables]))
    _rewrite(ROOT / "README.md", _headline(run))


def _headline(run: Run) -> str:
    table = run.groups["call"][0]
    return _paragraph(
        "A decorated call with an argument rule, a confirm flag and a limit takes "
        f"{table.rows[calls.PLAIN]:.1f} µs of CPU, or {table.ratio(calls.PLAIN):.1f} times one hit "
        "of `limits`. With `per`, `validate()` and an audit file it takes "
        f"{table.rows[calls.AUDITED]:.1f} µs, or {table.ratio(calls.AUDITED):.1f} times. "
        "[Benchmarks](docs/benchmarks.md) has the machine and the method."
    )


def _paragraph(text: str) -> str:
    return textwrap.fill(text, 100, break_on_hyphens=False) + "\n"


def _rewrite(page: Path, results: str) -> None:
    before, _, rest = page.read_text("utf-8").partition(_START)
    _, found, after = rest.partition(_END)
    if not found:
        raise click.ClickException(f"{page} must hold {_START} and then {_END}")
    page.write_text(f"{before}{_START}\n\n{results}\n{_END}{after}", "utf-8")
    click.echo(f"Wrote {page}")


if __name__ == "__main__":
    main()
