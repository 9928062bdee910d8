"""Checks a policy against a server's tools, for rules that do not do what they seem to."""

from collections.abc import Callable, Iterable, Mapping

from .._engine.policy import Policy
from .._engine.rule import is_pattern
from .._values import Finding
from .catalog import Tool, read_tools
from .checks import (
    addresses,
    back_doors,
    budgets,
    code_patterns,
    contradictions,
    dead,
    defaults,
    history,
    names,
    pins,
    schemas,
    sections,
    unread_arguments,
    unrestricted,
)
from .survey import Survey

Check = Callable[[Survey], Iterable[Finding]]

_OF_THE_POLICY: tuple[Check, ...] = (
    dead.rules_on_closed_tools,
    dead.mistakes,
    contradictions.within_a_rule,
    contradictions.between_rules,
    sections.never_applying,
    sections.redundant_allows,
    history.unreachable_prerequisites,
)
_AGAINST_THE_TOOLS: tuple[Check, ...] = (
    pins.changed_definitions,
    names.unmatched_tools,
    names.undeclared_paths,
    history.values_never_returned,
    schemas.missing_arguments,
    schemas.wrong_types,
    schemas.values_never_offered,
    schemas.unusable_schemas,
    defaults.unsafe_defaults,
    unread_arguments.on_the_same_tools,
    unread_arguments.unconfined_files,
    addresses.free_address_parts,
    budgets.ways_round_bounds,
    budgets.ways_round_budgets,
    back_doors.back_doors,
    code_patterns.patterns_on_code,
    unrestricted.risky_tools,
)


def lint(policy: Policy, tools: object) -> list[Finding]:
    return lint_servers(policy, {None: tools})


def lint_servers(policy: Policy, servers: Mapping[str | None, object]) -> list[Finding]:
    """Check the tools of several servers together, since one rule may join two of them."""
    tools = [tool for server, listed in servers.items() for tool in read_tools(listed, server)]
    return _run(_OF_THE_POLICY + _AGAINST_THE_TOOLS, Survey(policy, tools))


def lint_alone(policy: Policy) -> list[Finding]:
    """What can be said without the server's tools."""
    named = dict.fromkeys(t for t, _ in policy if isinstance(t, str) and not is_pattern(t))
    return _run(_OF_THE_POLICY, Survey(policy, list(map(Tool, named)), from_server=False))


def _run(checks: Iterable[Check], survey: Survey) -> list[Finding]:
    return list(dict.fromkeys(found for check in checks for found in check(survey)))
