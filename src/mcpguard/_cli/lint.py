"""`mcpguard lint`: a policy's mistakes and gaps."""

import sys

import click

from .._advisor.lint import lint_alone
from .._values import PolicyError
from .loading import PolicyName, lines_of, policy_argument
from .output import echo
from .source import Source, with_source


@click.command()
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
