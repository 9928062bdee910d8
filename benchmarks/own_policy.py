"""`python -m benchmarks.own_policy`: what one call costs under a user's own policy file.

No tool runs and no server is reached. Counts are kept in memory, and every approval is given.
"""

import asyncio
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from mcpguard import Call, Decision, Guard, PolicyError, PolicyViolation

from . import ours, peers
from .results import Table
from .timing import PLENTY, Contender, alone, interleave


@dataclass
class _Clock:
    """Moves on for each call, so that the policy's limits are charged but never used up."""

    now: float = 0.0
    step: float = 0.0

    def __call__(self) -> float:
        return self.now


@click.command()
@click.option("--policy", default="", help="The policy file.")
@click.option("--tool", default="", help="The name of the tool to call.")
@click.option("--arguments", default="", help="A JSON object. Default: {}")
@click.option("--caller", default="", help="The caller's name.")
@click.option("--server", default="", help="The server's name, for rules that read it.")
@click.option("--schema", default="", help="A JSON file with the tool's input schema.")
def main(policy: str, tool: str, arguments: str, caller: str, server: str, schema: str) -> None:
    """Time one call under your own policy. `make bench` takes each option in capitals."""
    if not policy or not tool:
        raise click.ClickException("give both, as in: make bench POLICY=policy.yaml TOOL=reboot")
    values = _json_object("ARGUMENTS", arguments or "{}", """ARGUMENTS='{"vmid": 200}'""")
    options: dict[str, Any] = {"caller": caller or None, "server": server or None}
    clock = _Clock()
    ours.discard_log_lines()
    try:
        if schema:
            example = '{"type": "object", "properties": {}}'
            options["schema"] = _json_object("SCHEMA", Path(schema).read_bytes(), example)
        guard = Guard.from_file(policy, clock=clock, approver=_approve)
        click.echo(asyncio.run(_measure(guard, clock, tool, values, options)).for_terminal())
    except OSError as error:
        raise click.ClickException(f"cannot read {error.filename}: {error.strerror}") from None
    except PolicyError as error:
        raise click.ClickException(str(error)) from None


def _json_object(name: str, text: str | bytes, example: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise click.ClickException(f"{name} is not JSON ({error}); write it as {example}") from None
    if not isinstance(value, dict):
        raise click.ClickException(f"{name} must be a JSON object, as in {example}")
    return value


async def _measure(
    guard: Guard, clock: _Clock, tool: str, arguments: dict[str, Any], options: dict[str, Any]
) -> Table:
    async def call(who: str = "") -> Decision | None:
        clock.now += clock.step
        try:
            await guard.call(tool, arguments, _empty_tool, **options)
        except PolicyViolation as violation:
            return violation.decision
        return None

    def has_first_verdict(refusal: Decision | None) -> bool:
        if _verdict(refusal) != _verdict(first):
            raise click.ClickException(
                f"this call is {_verdict(first)} at first, but {_verdict(refusal)} when it is "
                "repeated, so it cannot be timed"
            )
        return True

    async with guard:
        first = await call()
        if first is None:
            who = {"caller": options["caller"], "server": options["server"]}
            limits = await guard.usage(tool, arguments, **who)
            clock.step = max((limit.reset_after + 1 for limit in limits), default=0.0)
        elif first.code == "guard_error":
            hint = "" if "schema" in options else "\nIf a rule needs the schema, give SCHEMA=FILE."
            raise click.ClickException(f"the call cannot be judged: {first.message}{hint}")
        else:
            click.echo(f"The call is refused, so its refusal is timed: {first.message}\n")
        row = f"Your call, {_verdict(first)}"
        batches = {
            peers.STOCK: alone(peers.stock(PLENTY)),
            row: alone(Contender(call, has_first_verdict)),
        }
        return Table("`guard.call` with an empty tool: CPU", await interleave(batches))


def _verdict(refusal: Decision | None) -> str:
    return "allowed" if refusal is None else f"refused as {refusal.code}"


async def _empty_tool(arguments: dict[str, Any]) -> dict[str, Any]:
    return {"content": []}


async def _approve(call: Call) -> bool:
    return True


if __name__ == "__main__":
    main(auto_envvar_prefix="BENCH")
