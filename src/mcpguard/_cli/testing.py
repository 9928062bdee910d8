"""`mcpguard test`: runs a file of tests against a policy, and reports on them."""

import logging
import sys
from pathlib import Path

import anyio
import click

from .._advisor.policy_tests import CaseRunner, TimeNotGiven
from .._engine.policy import Policy
from .._files.policy_tests import Case, load_tests
from .._rules.validate import ValidateOwn
from .._text import printable
from .loading import PolicyName, or_failure, policy_argument
from .output import echo
from .saved import read_saved, tools_option


@click.command()
@policy_argument
@click.argument("tests", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@tools_option
def test(policy: PolicyName, tests: Path, lists: tuple[Path, ...]) -> None:
    """Run tables of calls against a policy. Exits 1 if any fails."""
    with or_failure():
        rules, cases = policy.rules(), load_tests(tests)
    listing = read_saved(lists) if lists else None
    logger = logging.getLogger("mcpguard")
    level = logger.level
    logger.setLevel(logging.ERROR)  # the refusals are expected, and the report shows the others
    try:
        failed = anyio.run(_run, rules, cases, listing)
    finally:
        logger.setLevel(level)
    sys.exit(bool(failed))


async def _run(policy: Policy, cases: list[Case], listing: object) -> int:
    rules_seen: set[str] = set()
    failed = 0
    for case in cases:
        lines = await _failure(CaseRunner(policy, listing, rules_seen), case)
        failed += bool(lines)
        echo(printable(f"{'FAIL' if lines else 'ok':6}{case.name}"), 6)
        for line in lines:
            echo(printable(f"{'':6}{line}"), 8)

    untested = _untested(policy, rules_seen)
    if untested:
        echo("\nNo test saw these rules refuse or ask:")
    for where in untested:
        echo(printable(f"  {where}"))
    if listing is None and any(isinstance(rule, ValidateOwn) for _, rule in policy):
        echo("\nNot validated against the tools' own schemas; add --tools FILE.")
    echo(f"\n{len(cases) - failed} passed, {failed} failed.")
    return failed


async def _failure(runner: CaseRunner, case: Case) -> list[str]:
    try:
        mismatch = await runner.run(case)
    except TimeNotGiven as error:
        return [str(error)]
    if mismatch is None:
        return []
    decision = mismatch.decision
    lines = [
        f"{mismatch.place}: {mismatch.tool}: expected {mismatch.expected}, got {decision.code}"
    ]
    lines.append(f"Rule: {decision.rule or 'none'}")
    if decision.message:
        lines.append(f"Message: {decision.message}")
    return lines


def _untested(policy: Policy, rules_seen: set[str]) -> list[str]:
    """The places of the rules that can refuse or ask, and that no test has seen do so."""
    untested = []
    for _, rule in policy:
        if not rule.can_refuse:
            continue
        # A hide's reason follows its place.
        if rules_seen.isdisjoint({rule.where, f"{rule.where} ({rule.reason})"}):
            untested.append(rule.where)
    return list(dict.fromkeys(untested))
