"""The commands: their options, their output and their exit codes."""

import json
import sys
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import anyio
import click
import yaml

from .._advisor.catalog import Tool, read_tools
from .._advisor.categories import rank
from .._advisor.draft import draft
from .._advisor.lint import lint_alone
from .._advisor.risk import assess
from .._advisor.survey import is_barred
from .._guard import Guard
from .._rules.access import Allow
from .._rules.limits import Limit
from .._rules.validate import ValidateOwn
from .._text import printable
from .._values import PolicyError
from .output import Failure, echo
from .source import Source, describe, with_source
from .usage import show_usage

_POLICY = click.argument("policy", type=click.Path(exists=True, dir_okay=False, path_type=Path))
_NO_SOURCE = "name a server with --tools FILE, --url URL or -- COMMAND"
_WRITERS: dict[str, Callable[[Any], str]] = {
    ".json": lambda policy: json.dumps(policy, indent=2) + "\n",
    **dict.fromkeys((".yaml", ".yml"), lambda policy: yaml.safe_dump(policy, sort_keys=False)),
}


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mcpguard-sdk")
def main() -> None:
    """Draft, check and enforce a policy for an MCP server's tools."""


@main.command()
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("-o", "--output", type=Path, metavar="POLICY", help="Write a draft policy.")
@click.option("--force", is_flag=True, help="Let the draft replace a file.")
@with_source
def scan(source: Source, as_json: bool, output: Path | None, force: bool) -> None:
    """Give each of a server's tools a risk class, and draft a policy."""
    if not source:
        raise click.UsageError(_NO_SOURCE)
    if output and output.suffix.lower() not in _WRITERS:
        raise click.UsageError("the name of a policy file must end in .json, .yaml or .yml")
    tools = read_tools(source.tools())
    rows = [{"name": tool.name, **found._asdict()} for tool, found in assess(tools).items()]
    if as_json:
        click.echo(json.dumps(rows, indent=2))
    else:
        _print_table(rows)
    if output:
        _write_draft(tools, output, force)


@main.command()
@_POLICY
@with_source
def lint(policy: Path, source: Source) -> None:
    """Find a policy's mistakes and gaps. Exits 1 if there are any."""
    try:
        guard = Guard.from_file(policy)
    except PolicyError as error:
        echo(_lines(error))
        sys.exit(1)
    findings = guard.lint(source.tools()) if source else lint_alone(guard._engine.policy)
    for found in findings:
        echo(f"{found} [{found.code}]")
    summary = f"{len(findings) or 'No'} finding{'s' * (len(findings) != 1)}."
    echo(summary + " Name a server to check the rules against its tools." * (not source))
    sys.exit(bool(findings))


@main.command()
@_POLICY
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--tools", "file", type=Path, metavar="FILE", help="A saved tools/list, for schemas.")
def explain(policy: Path, tool: str, arguments: str, file: Path | None) -> None:
    """Show the verdict on one call. Exits 1 unless it is allowed."""
    guard, given = _load(policy), _json_object(arguments)
    plan, notes = guard._engine.policy.plan(tool), []
    if file:
        schema = next((t.schema for t in read_tools(Source(file).tools()) if t.name == tool), None)
        if schema is None:
            raise Failure(printable(f"{file} has no tool named {tool!r}"))
    else:
        schema = {"properties": {name: {} for name in given}}
        if plan.rules(ValidateOwn) and not is_barred(plan):
            notes = [("Note", "not validated against the tool's own schema; add --tools FILE")]
    decision = anyio.run(lambda: guard.authorize(tool, given, schema=schema, dry_run=True))
    listing = (rule.where for _, rule in plan.attached if isinstance(rule, Allow))
    facts = [("Verdict", decision.code), ("Rule", decision.rule or next(listing, "default"))]
    facts += [("Message", decision.message)] * (not decision)
    facts += [("Limit", _limit(rule)) for rule in plan.rules(Limit)] or [("Limit", "none")]
    for label, text in facts + notes:
        echo(f"{label + ':':9}{printable(text)}", 9)
    sys.exit(not decision)


@main.command()
@_POLICY
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on 127.0.0.1, not stdio.")
@click.option("--storage", default="memory://", metavar="URI", help="Where counts live.")
@click.option("--audit", type=Path, metavar="FILE", help="Log every call, as JSON Lines.")
@click.option("--shadow", is_flag=True, help="Log what would be refused, and refuse nothing.")
@partial(with_source, live=True)
def gateway(policy: Path, source: Source, port: int | None, **options: Any) -> None:
    """Serve another server's tools behind a policy."""
    try:
        from .gateway import Watcher, serve
    except ImportError:
        raise Failure('the gateway needs FastMCP 4: pip install ".[gateway]" in a clone') from None
    watcher = Watcher(policy)  # first, so that it sees an edit made while the policy loads
    serve(_load(policy, **options), watcher, source, port)


@main.command()
@_POLICY
@click.argument("tool", required=False)
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--storage", metavar="URI", help="Where the counts live: SQLite or Redis.")
@click.option("--name", metavar="N", help="The name of the guard that counts.")
@click.option("--caller", metavar="C", help="Whose counts; by default, the anonymous caller's.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("--reset", is_flag=True, help="Give back what is spent.")
@click.option("--shared", is_flag=True, help="With --reset: of global counts too.")
def usage(
    policy: Path,
    tool: str | None,
    arguments: str | None,
    storage: str | None,
    name: str | None,
    **options: Any,
) -> None:
    """Show what is left of the limits, or reset them."""
    if options["shared"] and not options["reset"]:
        raise click.UsageError("--shared needs --reset")
    given = None if arguments is None else _json_object(arguments)
    place = {"storage": storage, "name": name}
    guard = _load(policy, **{key: value for key, value in place.items() if value is not None})
    anyio.run(partial(show_usage, guard, tool, given, **options))


def _load(policy: Path, **options: Any) -> Guard:
    try:
        return Guard.from_file(policy, **options)
    except (ValueError, ImportError, OSError) as error:
        raise Failure(_lines(error)) from None


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise click.UsageError("""the arguments must be a JSON object, such as '{"vmid": 105}'""")


def _write_draft(tools: list[Tool], output: Path, force: bool) -> None:
    policy, left_out, shells = draft(tools)
    try:
        with output.open("w" if force else "x", encoding="utf-8") as file:
            file.write(_WRITERS[output.suffix.lower()](policy))
    except OSError as error:
        hint = "; --force replaces it" * isinstance(error, FileExistsError)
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


def _limit(rule: Limit) -> str:
    parts = [f"{rule.meter}", f"scope {rule.scope}"]
    parts += [f"counter {rule.counter}"] * bool(rule.counter)
    parts += [f"cost {rule.cost}"] * (rule.cost != 1) + [f"for each {rule.per}"] * bool(rule.per)
    return f"{', '.join(parts)} ({rule.where})"


def _lines(error: Exception) -> str:
    return "\n".join(map(printable, str(error).split("\n")))
