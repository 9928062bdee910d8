"""The facts of a call that `explain` is told of, and the sections that they make apply."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

import click

from .._engine.check import Check
from .._engine.plan import Plan
from .._engine.policy import Policy
from .._engine.route import ANONYMOUS
from .._engine.rule import Attached, Rule
from .._engine.sections import is_certain, reading_of
from .._values import Caller


def caller_from(name: str | None, scopes: Sequence[str], claims: Sequence[str]) -> str | Caller:
    if not scopes and not claims:
        return name or ANONYMOUS
    known: dict[str, Any] = {}
    for claim in claims:
        _add_claim(known, claim)
    return Caller(name or ANONYMOUS, scopes, known)


def moment_from(text: str, policy: Policy) -> datetime:
    """Without an offset, it is a time in the policy's zone."""
    try:
        moment = datetime.fromisoformat(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=policy.timezone).astimezone()
    except (ValueError, OverflowError):
        raise click.UsageError("--at takes a date and a time, such as 2026-12-25T18:30") from None


def applied(policy: Policy, check: Check) -> Plan:
    """A plan of the rules that applied to this call, as if none were in a section."""
    attached = [
        Attached(target, dataclasses.replace(rule, section=None))
        for target, rule in policy.plan(check.tool).for_caller(check).attached
        if _applied(rule, check)
    ]
    return Plan(check.tool, attached, policy.default)


def sections_of(policy: Policy, check: Check) -> Iterator[tuple[str, str]]:
    """A label and a text for each section that has a rule on the tool."""
    plan = policy.plan(check.tool)
    left = {
        (rule.section.name, rule.allows): rule
        for _, rule in plan.for_caller(check).attached
        if rule.section is not None
    }
    states: dict[str, dict[bool, str]] = {}
    for _, rule in plan.attached:
        if rule.section is not None:
            state = _state(left.get((rule.section.name, rule.allows)), check)
            states.setdefault(rule.section.where, {})[rule.allows] = state
    for where, by_allows in states.items():
        text, *others = set(by_allows.values())
        if others:  # in doubt, its allow is read one way and its other rules the other
            text = f"for its allow, {by_allows[True]}; for its other rules, {by_allows[False]}"
        yield "Section", f"{text} ({where})"


def _state(rule: Rule | None, check: Check) -> str:
    if rule is None:
        return "ruled out by the caller or the server"
    if _applied(rule, check):
        return "applies"
    # It is a set only once the step that chooses sections has run.
    return "does not apply" if isinstance(check.sections, set) else "not reached"


def _applied(rule: Rule, check: Check) -> bool:
    return is_certain(rule) or reading_of(rule) in check.sections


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
