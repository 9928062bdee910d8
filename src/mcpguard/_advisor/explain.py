"""Explains the verdict on one call: the rule that decided, and the sections and bounds that
apply."""

from collections.abc import Iterator

from .._engine.check import Check
from .._engine.engine import Engine, Request
from .._engine.policy import Policy
from .._engine.rule import Rule
from .._engine.sections import Applying, section_key
from .._rules.history.after import has_looked_back
from .._rules.validate import ValidateOwn
from .._values import Decision

Line = tuple[str, str]
"""A label and a text."""


async def explain(engine: Engine, request: Request, has_list: bool) -> tuple[Decision, list[Line]]:
    """Judge a request that is a dry run. `has_list` says whether the tool's real schema is
    known."""
    check = await engine.judge(request)
    decision, policy = engine.decision(check), engine.policy
    plan = policy.plan_for(check, check.tool, ())
    applied = [rule for _, rule in plan.attached if _applies(rule, check)]

    allows = (rule.where for rule in applied if rule.allows)
    lines = [("Verdict", decision.code), ("Rule", decision.rule or next(allows, "default"))]
    if not decision:
        lines.append(("Message", decision.message))
    lines += _sections(policy, check)
    bounds = [
        (said[0], f"{said[1]} ({rule.where})") for rule in applied if (said := rule.describe())
    ]
    limits = [line for line in bounds if line[0] == "Limit"]
    lines += [*(limits or [("Limit", "none")]), *(line for line in bounds if line not in limits)]

    is_barred = plan.hidden or any(rule.refuses_all for rule in applied)
    if not has_list and not is_barred and any(isinstance(rule, ValidateOwn) for rule in applied):
        lines.append(("Note", "not validated against the tool's own schema; add --tools FILE"))
    if has_looked_back(check):
        lines.append(("Note", "a rule asks what came before; history is taken to be empty"))
    if check.server is None and policy.reads_server:
        lines.append(("Note", "the policy reads the server's name; add --server NAME"))
    return decision, lines


def _sections(policy: Policy, check: Check) -> Iterator[Line]:
    """A line for each section that has a rule on the tool."""
    left = {
        (rule.section.name, rule.allows): rule
        for _, rule in policy.plan_for(check, check.tool, ()).attached
        if rule.section is not None
    }
    states: dict[str, dict[bool, str]] = {}
    for _, rule in policy.plan(check.tool).attached:
        if rule.section is not None:
            state = _state(left.get((rule.section.name, rule.allows)), check)
            states.setdefault(rule.section.where, {})[rule.allows] = state
    for where, by_allows in states.items():
        text, *others = set(by_allows.values())
        if others:  # for what cannot be judged, its allow and its other rules are read differently
            text = f"for its allow, {by_allows[True]}; for its other rules, {by_allows[False]}"
        yield "Section", f"{text} ({where})"


def _state(rule: Rule | None, check: Check) -> str:
    if rule is None:
        return "ruled out by the caller or the server"
    if _applies(rule, check):
        return "applies"
    return "not reached" if check.state(Applying).sections is None else "does not apply"


def _applies(rule: Rule, check: Check) -> bool:
    key = section_key(rule)
    return key is None or key in (check.state(Applying).sections or ())
