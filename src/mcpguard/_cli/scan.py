"""`mcpguard scan`: classes a server's tools, and drafts a policy for them."""

import json
import os
import shlex
import sys
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import yaml

from .._advisor.catalog import ToolsByServer, read_tools
from .._advisor.categories import DESTRUCTIVE, rank
from .._advisor.draft import draft, draft_for_host
from .._advisor.experience import Experience
from .._advisor.items import Offered, OfferedByServer
from .._advisor.logs import LogReader
from .._advisor.risk import assess
from .._gateway.target import describe
from .._text import printable
from .host import print_entry
from .listings import Servers, with_servers
from .output import Failure, echo
from .report import print_unreadable, read_logs
from .saved import save

_NO_SOURCE = "name a server with --tools FILE, --host FILE, --url URL or -- COMMAND"
_WRITERS: dict[str, Callable[[Any], str]] = {
    ".json": lambda policy: json.dumps(policy, indent=2) + "\n",
    **dict.fromkeys((".yaml", ".yml"), lambda policy: yaml.safe_dump(policy, sort_keys=False)),
}


@click.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("-o", "--output", type=Path, metavar="POLICY", help="Write a draft policy.")
@click.option("--save", "saved", type=Path, metavar="FILE", help="Write the tools, for a pin.")
@click.option("--log", "logs", multiple=True, metavar="LOG", help="Draft only the tools that ran.")
@click.option("--force", is_flag=True, help="Let either replace any file.")
@with_servers
def scan(
    servers: Servers,
    as_json: bool,
    output: Path | None,
    saved: Path | None,
    logs: tuple[str, ...],
    force: bool,
) -> None:
    """Give each of a server's tools a risk class, and draft a policy."""
    if not servers:
        raise click.UsageError(_NO_SOURCE)
    if output and output.suffix.lower() not in _WRITERS:
        raise click.UsageError("the name of a policy file must end in .json, .yaml or .yml")
    if logs and not output:
        raise click.UsageError("--log is for a draft; add -o POLICY, or use 'mcpguard report'")
    files = [path.resolve() for path in (output, saved, servers.host) if path]
    if len(set(files)) < len(files):
        raise click.UsageError("-o, --save and --host need a file each")
    listing = servers.list_tools()
    if not listing.by_server:
        echo("No server was scanned.", err=True)
        sys.exit(1)
    tools = {server: read_tools(listed, server) for server, listed in listing.by_server.items()}
    experience = _learn(tools, listing.offered, logs) if logs else None
    _print_classes(tools, listing.offered, as_json)
    if output:
        offered = listing.offered if experience is None else experience.offered
        _write_draft(tools, offered, experience, output, saved, force)
    if saved:
        save(listing.tools, saved, force)
    if output and servers.host:
        command = shlex.join(["mcpguard", "install", str(output), str(servers.host)])
        echo(printable(f"When you have read it, run: {command}"), err=True)
    elif output and servers.is_one_server:
        print_entry(output, servers.target)
    sys.exit(0 if listing.is_whole else 1)


def _learn(tools: ToolsByServer, offered: OfferedByServer, logs: tuple[str, ...]) -> Experience:
    reader = LogReader()
    experience = Experience(tools, read_logs(logs, reader), offered)
    if reader.unreadable:
        print_unreadable(reader, err=True)
    return experience


def _print_lessons(tools: ToolsByServer, experience: Experience) -> None:
    if experience.mixes_servers:
        echo("Review the draft: the log names several servers; --host keeps them apart.", err=True)
    for listed in tools.values():
        for tool, found in assess(listed).items():
            if tool in experience.worked and found.category == DESTRUCTIVE:
                why = "it was used, but is hidden, as it is Destructive"
                echo(f"Review '{printable(tool.name, 80)}': {why}.", err=True)
    total = sum(map(len, tools.values()))
    echo(f"The log has calls of {len(experience.called)} of the {total} tools.", err=True)


def _write_draft(
    tools: ToolsByServer,
    offered: OfferedByServer,
    experience: Experience | None,
    output: Path,
    saved: Path | None,
    force: bool,
) -> None:
    policy, left_out, shells = (
        draft(tools[None], experience, offered.get(None))
        if None in tools
        else draft_for_host(tools, experience, offered)
    )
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
    if experience is not None:
        _print_lessons(tools, experience)
    parts = policy.get("sections", [policy])
    listed, hidden = (sum(len(part[key]) for part in parts) for key in ("tools", "hide"))
    listed += sum(len(part.get(key, ())) for part in parts for key in ("resources", "prompts"))
    counts = f"{listed} listed, {hidden} hidden, {len(left_out)} left out"
    echo(printable(f"Wrote {output}: {counts}."), err=True)


def _print_classes(tools: ToolsByServer, offered: OfferedByServer, as_json: bool) -> None:
    all_rows = []
    for number, (server, listed) in enumerate(tools.items()):
        rows = [{"name": tool.name, **found._asdict()} for tool, found in assess(listed).items()]
        all_rows += [row if server is None else {"server": server, **row} for row in rows]
        if not as_json:
            if server is not None:
                echo("\n" * bool(number) + f"Server '{server}'")
            _print_table(rows)
            for i, (kind, name) in enumerate(offered.get(server, Offered()).rows()):
                echo("\n" * (i == 0) + f"{kind:8}  {name}", 10)
    if as_json:
        click.echo(json.dumps(all_rows, indent=2))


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
