"""The commands: their options, their output and their exit codes."""

import contextlib
import json
import logging
import os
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
from .._conditions import words
from .._engine.check import Check
from .._rules.access import Allow
from .._rules.validate import ValidateOwn
from .._text import MASK, printable
from .._values import Decision, PolicyError
from . import host
from .bounds import bounds_of
from .facts import applied, caller_from, moment_from, sections_of
from .gateway.approver import ApproverCommand
from .gateway.console import Console
from .gateway.judge import Judge
from .gateway.serve import report_reloads, serve
from .loading import PolicyName, lines_of, or_failure, policy_argument
from .output import Failure, echo
from .saved import save
from .source import Source, describe, with_source
from .testing import test
from .usage import show_usage

_NO_SOURCE = "name a server with --tools FILE, --url URL or -- COMMAND"
_WRITERS: dict[str, Callable[[Any], str]] = {
    ".json": lambda policy: json.dumps(policy, indent=2) + "\n",
    **dict.fromkeys((".yaml", ".yml"), lambda policy: yaml.safe_dump(policy, sort_keys=False)),
}


def _caller(text: str) -> str:
    return words.text(text)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mcpguard-sdk")
def main() -> None:
    """Draft, check and enforce a policy for an MCP server's tools."""


@main.command()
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


main.add_command(test)


@main.command()
@policy_argument
@with_source
def lint(policy: PolicyName, source: Source) -> None:
    """Find a policy's mistakes and gaps. Exits 1 if there are any."""
    try:
        guard = policy.load()
    except PolicyError as error:
        echo(lines_of(error))
        sys.exit(1)
    findings = guard.lint(source.tools()) if source else lint_alone(guard._engine.policy)
    for found in findings:
        echo(f"{found} [{found.code}]")
    summary = "1 finding." if len(findings) == 1 else f"{len(findings) or 'No'} findings."
    echo(summary if source else f"{summary} Name a server to check the rules against its tools.")
    sys.exit(bool(findings))


@main.command()
@policy_argument
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--tools", "file", type=Path, metavar="FILE", help="A saved tools/list, for schemas.")
@click.option("--caller", type=_caller, metavar="NAME", help="Who makes the call (anonymous).")
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="One of its scopes.")
@click.option("--claim", "claims", multiple=True, metavar="KEY=VALUE", help="One of its claims.")
@click.option("--server", metavar="NAME", help="The name by which rules know the server.")
@click.option("--at", metavar="TIME", help="When, such as 2026-12-25T18:30 (now).")
def explain(
    policy: PolicyName,
    tool: str,
    arguments: str,
    file: Path | None,
    caller: str | None,
    scopes: tuple[str, ...],
    claims: tuple[str, ...],
    server: str | None,
    at: str | None,
) -> None:
    """Show the verdict on one call. Exits 1 unless it is allowed."""
    saved = Source(file).tools() if file else None
    with or_failure():
        guard = policy.rules_only(saved)
    given = _json_object(arguments)
    who, engine = caller_from(caller, scopes, claims), guard._engine
    if at is not None:
        moment = moment_from(at, engine.policy)
        engine.now = lambda: moment
    if file:
        schema = next((t.schema for t in read_tools(saved) if t.name == tool), None)
        if schema is None:
            raise Failure(printable(f"{file} has no tool named {tool!r}"))
    else:
        schema = {"properties": {name: {} for name in given}}

    async def judge() -> Check:
        return await guard._admit(tool, given, who, server, schema, dry_run=True, sees_end=False)

    with or_failure():
        check = anyio.run(judge)
    decision = Decision(allowed=True) if check.admitted else check.refusal
    plan, notes = applied(engine.policy, check), []
    if not file and plan.rules(ValidateOwn) and not is_barred(plan):
        notes.append(("Note", "not validated against the tool's own schema; add --tools FILE"))
    if check.history is not None and check.history.wanted:
        notes.append(("Note", "a rule asks what came before; history is taken to be empty"))
    if server is None and engine.policy.reads_server:
        notes.append(("Note", "the policy reads the server's name; add --server NAME"))
    listing = (rule.where for _, rule in plan.attached if isinstance(rule, Allow))
    facts = [("Verdict", decision.code), ("Rule", decision.rule or next(listing, "default"))]
    if not decision:
        facts.append(("Message", decision.message))
    facts += sections_of(engine.policy, check)
    facts += bounds_of(plan)
    for label, text in facts + notes:
        echo(f"{label + ':':9}{printable(text)}", 9)
    sys.exit(not decision)


@main.command()
@policy_argument
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on 127.0.0.1, not stdio.")
@click.option("--storage", metavar="URI", help="Where counts live, such as sqlite:///FILE.")
@click.option("--name", metavar="NAME", help="The namespace of the counts in that storage.")
@click.option("--caller", type=_caller, metavar="NAME", help="Who makes the calls (anonymous).")
@click.option("--server", metavar="NAME", help="The name by which rules know this server.")
@click.option("--audit", type=Path, metavar="FILE", help="Log every call, as JSON Lines.")
@click.option(
    "--audit-arg", "audit_args", multiple=True, metavar="PATH", help="Log this value too."
)
@click.option("--shadow", is_flag=True, help="Log what would be refused, and refuse nothing.")
@click.option("--approver-cmd", metavar="CMD", help="A program that approves calls, by exit code.")
@partial(with_source, live=True)
def gateway(
    policy: PolicyName,
    source: Source,
    port: int | None,
    caller: str | None,
    server: str | None,
    **flags: Any,
) -> None:
    """Relay to another server, and judge its tool calls by a policy."""
    options, console = _guard_options(policy, **flags), Console(source)
    logging.basicConfig(handlers=[console], force=True)
    # Stdout is the protocol's, and a validator of the operator's may print.
    with contextlib.redirect_stdout(sys.stderr):
        with or_failure():
            if "approver_cmd" in options:
                command = ApproverCommand(options.pop("approver_cmd"), console.say)
                options["approver"] = command.approve
            guard = policy.load(watch=True, **options)
            judge = Judge(guard, caller, server, source.is_local)
        report_reloads(guard, policy.path, console.say)
        serve(guard, judge, source, console.say, port)


@main.command()
@policy_argument
@click.argument("tool", required=False)
@click.argument("arguments", metavar="[JSON]", required=False)
@click.option("--storage", metavar="URI", help="Where the counts live: SQLite or Redis.")
@click.option("--name", metavar="N", help="The name of the guard that counts.")
@click.option("--caller", metavar="C", help="Whose counts; by default, the anonymous caller's.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON, not a table.")
@click.option("--reset", is_flag=True, help="Give back what is spent.")
@click.option("--shared", is_flag=True, help="With --reset: of global counts too.")
def usage(
    policy: PolicyName,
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
    place = _guard_options(policy, storage=storage, name=name)
    with or_failure():
        guard = policy.load(**place)
    anyio.run(partial(show_usage, guard, tool, given, **options))


def _guard_options(policy: PolicyName, **flags: Any) -> dict[str, Any]:
    """The flags that were given."""
    options = {name: value for name, value in flags.items() if value not in (None, False, ())}
    if options and policy.variable:
        flag = next(iter(options)).replace("_", "-").replace("args", "arg")
        raise click.UsageError(f"--{flag} would change the Guard; set that in {policy.path.name}")
    return options


def _json_object(text: str) -> dict[str, Any]:
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise click.UsageError("""the arguments must be a JSON object, such as '{"vmid": 105}'""")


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
