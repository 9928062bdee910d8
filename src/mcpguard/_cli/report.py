"""`mcpguard report`: what happened, from audit logs."""

import json
from collections.abc import Iterator, Sequence

import click

from .._advisor.logs import LoggedCall, LogReader, UnreadableLog
from .._advisor.report import Row, summarise
from .._text import printable
from .output import Failure, echo

_ROWS_SHOWN = 50
_LONGEST_NAME = 80
_NAMES = ("caller", "server", "tool", "code", "rule")
_COUNTS = ("ran", "failed", "approved", "refused", "would_refuse")
_BUSIEST = ("busiest_minute", "busiest_day")
_TABLES = {
    "tools": ("By tool", ("server", "tool", "calls", *_COUNTS, *_BUSIEST)),
    "callers": ("By caller", ("caller", "server", "tool", "calls", *_COUNTS, *_BUSIEST)),
    "rules": ("Refusals", ("caller", "server", "tool", "refused", "would_refuse", "code", "rule")),
}


@click.command()
@click.argument("logs", metavar="LOG...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not tables.")
def report(logs: tuple[str, ...], as_json: bool) -> None:
    """Show what ran and what was refused, from audit logs. A LOG of - is standard input."""
    reader = LogReader()
    summary = summarise(read_logs(logs, reader))
    if as_json:
        lines = [line._asdict() for line in reader.first_unreadable]
        unread = {"unreadable": reader.unreadable, "unreadable_lines": lines}
        click.echo(json.dumps(summary | unread, indent=2))
        return
    _print_totals(summary)
    for name, (title, columns) in _TABLES.items():
        if summary[name]:
            _print_table(title, columns, summary[name])
    if reader.unreadable:
        echo("")
        print_unreadable(reader, err=False)


def read_logs(paths: Sequence[str], reader: LogReader) -> Iterator[LoggedCall]:
    """The calls in these files. One of several may be empty, as it is after rotation."""
    call = None
    for path in paths:
        try:
            with click.open_file(path, "rb") as file:
                for call in reader.calls(file, path):
                    yield call
        except (OSError, UnreadableLog) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise Failure(printable(f"{path}: {cause}")) from None
    if call is None:
        raise Failure(printable(f"{', '.join(paths)}: no call has been logged yet"))


def print_unreadable(reader: LogReader, *, err: bool) -> None:
    echo(f"Lines that could not be read, and were left out: {reader.unreadable:,}", err=err)
    for file, line, text in reader.first_unreadable:
        echo(printable(f"  {file}:{line}: {text}"), err=err)


def _print_totals(summary: Row) -> None:
    first, last = (summary[end][:16].replace("T", " ") for end in ("first", "last"))
    echo(f"Calls from {first} to {last} UTC: {summary['calls']:,}")
    echo(f"Ran: {summary['ran']:,}. Refused: {summary['refused']:,}.")
    if summary["would_refuse"]:
        echo(f"Shadow mode would have refused or asked about: {summary['would_refuse']:,}")


def _print_table(title: str, columns: Sequence[str], rows: list[Row]) -> None:
    """A column that is empty or zero in every row is left out."""
    shown = rows[:_ROWS_SHOWN]
    padded = []
    for column in columns:
        if column == "tool" or any(row[column] for row in shown):
            cells = [column.upper().replace("_", " "), *(_cell(row, column) for row in shown)]
            pad, width = str.ljust if column in _NAMES else str.rjust, max(map(len, cells))
            padded.append([pad(cell, width) for cell in cells])
    click.echo(f"\n{title}")
    for line in zip(*padded, strict=True):
        click.echo("  ".join(line).rstrip())
    if len(rows) > len(shown):
        echo(f"Further rows, which --json shows: {len(rows) - len(shown):,}")


def _cell(row: Row, column: str) -> str:
    value = row[column]
    if column not in _NAMES:
        return f"{value['calls'] if column in _BUSIEST else value:,}"
    if value is None:
        return "(others)" if row.get("others") else "-"
    if column == "tool" and row["kind"] != "tool":
        value = f"{row['kind']}:{value}"
    # A rule comes last in its line, and what tells it from others is at its end.
    return printable(value, None if column == "rule" else _LONGEST_NAME)
