"""`mcpguard lint`: a policy's mistakes and gaps."""

import sys

import click

from .._advisor.items import unmatched
from .._advisor.lint import lint_alone, lint_servers
from .._values import PolicyError
from .listings import Servers, with_servers
from .loading import PolicyName, lines_of, policy_argument
from .output import echo


@click.command()
@policy_argument
@with_servers
def lint(policy: PolicyName, servers: Servers) -> None:
    """Find a policy's mistakes and gaps. Exits 1 if there are any."""
    try:
        guard = policy.load()
    except PolicyError as error:
        echo(lines_of(error))
        sys.exit(1)
    listing = servers.list_tools() if servers else None
    rules = guard._engine.policy
    findings = lint_servers(rules, listing.by_server) if listing else lint_alone(rules)
    findings += unmatched(rules, listing.offered.values() if listing else ())
    for found in findings:
        echo(f"{found} [{found.code}]")
    summary = "1 finding." if len(findings) == 1 else f"{len(findings) or 'No'} findings."
    echo(summary if servers else f"{summary} Name a server to check the rules against its tools.")
    sys.exit(bool(findings) or (listing is not None and not listing.is_whole))
