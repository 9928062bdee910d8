"""`mcpguard gateway`: its flags, and the guard that they make."""

import contextlib
import functools
import logging
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from .._gateway.console import Console
from .._gateway.serve import serve
from .._gateway.target import Target
from .loading import PolicyName, or_failure, policy_argument
from .options import caller_name, guard_options
from .output import Failure
from .source import with_source
from .storage import storage_for_gateway, storage_option

if TYPE_CHECKING:
    from .._gateway.judge import Judge


@click.command()
@policy_argument
@click.option("--port", type=click.IntRange(0, 65535), help="Serve HTTP on 127.0.0.1, not stdio.")
@storage_option
@click.option("--name", metavar="NAME", help="The namespace of the counts in that storage.")
@click.option("--caller", type=caller_name, metavar="NAME", help="Who makes the calls (anonymous).")
@click.option("--server", metavar="NAME", help="The name by which rules know this server.")
@click.option("--audit", type=Path, metavar="FILE", help="Log every call, as JSON Lines.")
@click.option(
    "--audit-arg", "audit_args", multiple=True, metavar="PATH", help="Log this value, or all args."
)
@click.option("--shadow", is_flag=True, help="Log what would be refused, and refuse nothing.")
@click.option("--approver-cmd", metavar="CMD", help="A program that approves calls, by exit code.")
@click.option("--inbox", is_flag=True, help="Leave questions in the storage, for `approve`.")
@with_source
def gateway(
    policy: PolicyName,
    source: Target,
    port: int | None,
    caller: str | None,
    server: str | None,
    **flags: Any,
) -> None:
    """Relay to another server, and judge its tool calls by a policy."""
    if not source.url and not source.command:
        raise click.UsageError("name a server with --url URL or -- COMMAND")
    if flags["inbox"] and flags["approver_cmd"] is not None:
        raise click.UsageError("give --inbox or --approver-cmd, not both")
    flags["storage"] = storage_for_gateway(policy, flags["storage"])
    options, console = guard_options(policy, **flags), Console(source)
    logging.basicConfig(handlers=[console], force=True)

    @functools.cache
    def load() -> "Judge":
        from .._gateway.approver import ApproverCommand
        from .._gateway.judge import Judge, report_reloads

        with or_failure():
            if "approver_cmd" in options:
                options["approver"] = ApproverCommand(options.pop("approver_cmd"), console.say)
            if options.pop("inbox", False):
                options["approver"] = "inbox"
            guard = policy.load(watch=True, **options)
            if flags["inbox"] and not guard._store.shared:
                raise Failure("--inbox needs a file or Redis in --storage, or nobody could answer")
            judge = Judge(guard, caller, server, source)
        report_reloads(guard, policy.path, console.say)
        return judge

    # Stdout is the protocol's, and a validator of the operator's may print.
    with contextlib.redirect_stdout(sys.stderr):
        if policy.variable:  # its code may set variables for the server, or run a loop of its own
            load()
        serve(load, source, console.say, port)
