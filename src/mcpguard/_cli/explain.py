"""`mcpguard explain`: the verdict on one call, and the rules that bear on it."""

import sys
from pathlib import Path

import anyio
import click

from .._advisor.catalog import read_tools
from .._advisor.survey import is_barred
from .._engine.check import Check
from .._rules.access import Allow
from .._rules.validate import ValidateOwn
from .._text import printable
from .._values import Decision
from .bounds import bounds_of
from .facts import applied, caller_from, moment_from, sections_of
from .loading import PolicyName, or_failure, policy_argument
from .options import caller_name, json_object
from .output import Failure, echo
from .source import Source


@click.command()
@policy_argument
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@click.option("--tools", "file", type=Path, metavar="FILE", help="A saved tools/list, for schemas.")
@click.option("--caller", type=caller_name, metavar="NAME", help="Who makes the call (anonymous).")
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
    saved = Source(file=file).tools() if file else None
    with or_failure():
        guard = policy.rules_only(saved)
    given = json_object(arguments)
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
