"""`mcpguard explain`: the verdict on one call, and the rules that bear on it."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import Any

import anyio
import click

from .._advisor import explain as advisor
from .._advisor.offline import SavedServer, offline_engine
from .._conditions import parsing
from .._conditions.facts import ANONYMOUS, Location, identify
from .._engine.engine import Request
from .._engine.policy import Policy
from .._engine.route import Route
from .._names import arguments_of, parse_name
from .._text import printable
from .._values import Caller
from .loading import PolicyName, or_failure, policy_argument
from .options import caller_name, json_object
from .output import Failure, echo
from .saved import read_saved, tools_option


@click.command()
@policy_argument
@click.argument("tool")
@click.argument("arguments", metavar="[JSON]", default="{}")
@tools_option
@click.option("--caller", type=caller_name, metavar="NAME", help="Who makes the call (anonymous).")
@click.option("--scope", "scopes", multiple=True, metavar="SCOPE", help="One of its scopes.")
@click.option("--claim", "claims", multiple=True, metavar="KEY=VALUE", help="One of its claims.")
@click.option("--server", metavar="NAME", help="The name by which rules know the server.")
@click.option("--at", metavar="TIME", help="When, such as 2026-12-25T18:30 (now).")
def explain(
    policy: PolicyName,
    tool: str,
    arguments: str,
    lists: tuple[Path, ...],
    caller: str | None,
    scopes: tuple[str, ...],
    claims: tuple[str, ...],
    server: str | None,
    at: str | None,
) -> None:
    """Show the verdict on one call. Exits 1 unless it is allowed.

    TOOL may also be resource:URI or prompt:NAME.
    """
    saved = read_saved(lists) if lists else None
    with or_failure():
        rules = policy.rules()
        connection = SavedServer(rules, saved)
        name = None if server is None else parsing.option("server", parsing.name, server)
    given, who = json_object(arguments), identify(_caller_from(caller, scopes, claims))
    moment = None if at is None else _moment_from(at, rules)
    called = parse_name(tool)
    schema = connection.schema_for(called, given)
    if schema is None:
        raise Failure(printable(f"the saved list has no tool named {tool!r}"))
    route = Route(connection, Location.IN_PROCESS, name, schema, sees_end=False, dry_run=True)
    engine = offline_engine(rules, now=None if moment is None else lambda: moment)
    request = Request(called, arguments_of(called, given), who or ANONYMOUS, route)
    decision, lines = anyio.run(advisor.explain, engine, request, saved is not None)
    for label, text in lines:
        echo(f"{label + ':':9}{printable(text)}", 9)
    sys.exit(not decision)


def _caller_from(name: str | None, scopes: Sequence[str], claims: Sequence[str]) -> str | Caller:
    if not scopes and not claims:
        return name or ANONYMOUS
    known: dict[str, Any] = {}
    for claim in claims:
        _add_claim(known, claim)
    return Caller(name or ANONYMOUS, scopes, known)


def _moment_from(text: str, policy: Policy) -> datetime:
    """Read a date and a time. Without an offset, it is one in the policy's zone."""
    try:
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=policy.timezone).astimezone()
    except (ValueError, OverflowError):
        raise click.UsageError("--at takes a date and a time, such as 2026-12-25T18:30") from None


def _add_claim(claims: dict[str, Any], written: str) -> None:
    key, equals, text = written.partition("=")
    *outer, last = steps = key.split(".")
    if not equals or not all(steps):
        raise click.UsageError("--claim takes KEY=VALUE, such as team=red or org.id=7")
    for step in outer:
        claims = claims.setdefault(step, {})
        if not isinstance(claims, dict):
            break
    if not isinstance(claims, dict) or last in claims:
        raise click.UsageError(f"""--claim sets {key!r} twice; a list is KEY='["a", "b"]'""")
    try:
        claims[last] = json.loads(text)
    except (ValueError, RecursionError):
        claims[last] = text
