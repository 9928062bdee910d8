"""`mcpguard scan`: classes a server's tools, and drafts a policy for them."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import yaml

from .._advisor.catalog import Tool, read_tools
from .._advisor.categories import rank
from .._advisor.draft import draft
from .._advisor.risk import assess
from .._gateway.target import describe
from .._text import MASK, printable
from . import host
from .output import Failure, echo
from .saved import save
from .source import Source, with_source

_NO_SOURCE = "name a server with --tools FILE, --url URL or -- COMMAND"
_WRITERS: dict[str, Callable[[Any], str]] = {
    ".json": lambda policy: json.dumps(policy, indent=2) + "\n",
    **dict.fromkeys((".yaml", ".yml"), lambda policy: yaml.safe_dump(policy, sort_keys=False)),
}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("-o", "--output", type=Path, metavar="POLICY", help="Write a draft policy.")
@click.option("--save", "saved", type=Path, metavar="FILE", help="Write the tools, for a pin.")
@click.option("--force", is_flag=True, help="Let either replace any file.")
@with_source
def scan(
    source: Source, as_json: bool, output: Path | None, saved: Path | None, force: bool
) -> None:
    """Give each of a server's tools a risk class, and draft a policy."""
    if not source:
        raise click.UsageError(_NO_SOURCE)
    if output and output.suffix.lower() not in _WRITERS:
        raise click.UsageError("the name of a policy file must end in .json, .yaml or .yml")
    if output and saved and output.resolve() == saved.resolve():
        raise click.UsageError("the draft and the list of tools need a file each")
    listing = source.tools()
    tools = read_tools(listing)
    rows = [{"name": tool.name, **found._asdict()} for tool, found in assess(tools).items()]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    else:
        _print_table(rows)
    if output:
        _write_draft(tools, output, saved, force)
    if saved:
        save(listing, saved, force)
    if output and not source.file:
        _print_configuration(output, source)


def _write_draft(tools: list[Tool], output: Path, saved: Path | None, force: bool) -> None:
    policy, left_out, shells = draft(tools)
    if saved:
        policy["pin"] = Path(os.path.relpath(saved.resolve(), output.parent.resolve())).as_posix()
    try:
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(_WRITERS[output.suffix.lower()](policy))
    except OSError as error:
        hint = "; --force replaces it" if isinstance(error, FileExistsError) else ""
        raise Failure(printable(f"{output}: {describe(error)}{hint}")) from None
    for name, why in left_out.items():
        echo(f"Review '{name}': left out, as {why}.", err=True)
    for name in shells:
        why = "it runs any code and may do what hidden tools do, so each call needs approval"
        echo(f"Review '{name}': listed, but {why}.", err=True)
    counts = (
        f"{len(policy['tools'])} listed, {len(policy['hide'])} hidden, {len(left_out)} left out"
    )
    echo(printable(f"Wrote {output}: {counts}."), err=True)


def _print_configuration(policy: Path, source: Source) -> None:
    for word in host.doubtful_folders(source):
        advice = f"if it means the folder, write {os.path.abspath(word)}, as hosts start elsewhere"
        echo(printable(f"Review '{word}' in the command: {advice}."), err=True)
    text = host.configuration(policy, source)
    caveat = f", and your values in place of {MASK}" if MASK in text else ""
    echo(f"To use it, put this in your host's configuration{caveat}:", err=True)
    click.echo(text, err=True)


def _print_table(rows: list[dict[str, Any]]) -> None:
    """The riskiest first, after those that need a person's review."""
    rows = sorted(rows, key=lambda row: (row["risk"] != "unknown", -rank(row["category"])))
    cells = [("TOOL", "CATEGORY", "RISK", "EVIDENCE")]
    cells += [
        (printable(row["name"], 128), row["category"], row["risk"], "; ".join(row["evidence"]))
        for row in rows
    ]
    widest = 36 if sys.stdout.isatty() else sys.maxsize
    width = max(len(name) for name, *_ in cells if len(name) <= widest)
    for name, category, level, why in cells:
        lead = name.ljust(width) if len(name) <= width else f"{name}\n{'':{width}}"
        echo(f"{lead}  {category:11}  {level:8}  {printable(why)}", width + 25)
    counts = "".join(f", {n} {kind}" for kind, n in Counter(r["category"] for r in rows).items())
    echo(f"\n{len(rows)} tools{counts}".replace(",", ":", 1), 0)
