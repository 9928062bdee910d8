"""Decides the sections that read the server's name, for a tool whose server is known.

Without this, lint would take every rule in a host's policy for one that applies only sometimes.
"""

import dataclasses
from collections.abc import Iterable

from .._conditions.comparison import Effect
from .._conditions.condition import Condition
from .._conditions.facts import Fact, Location, Subject
from .._engine.plan import Plan
from .._engine.rule import Attached, Rule


def plan_on(server: str | None, plan: Plan) -> Plan:
    """The plan with only the rules for this server, whose sections no longer ask about it."""
    if server is None:
        return plan
    rules = [(target, rule_on(server, rule)) for target, rule in plan.attached]
    attached = [Attached(target, rule) for target, rule in rules if rule is not None]
    return dataclasses.replace(plan, attached=attached)


def rule_on(server: str | None, rule: Rule) -> Rule | None:
    """The rule as it applies on this server, or None if it never does."""
    if server is None or rule.section is None:
        return rule
    when = _undecided(rule.section.when, server, rule.section_effect)
    unless = [
        _undecided(each, server, rule.section_effect.opposite) for each in rule.section.unless
    ]
    if when is None or () in unless:
        return None
    section = dataclasses.replace(rule.section, when=when, unless=tuple(filter(None, unless)))
    return dataclasses.replace(rule, section=section)


def _undecided(
    conditions: Iterable[Condition], server: str, effect: Effect
) -> tuple[Condition, ...] | None:
    """The conditions that the server's name does not settle, or None if it fails one."""
    subject, rest = Subject(), []
    subject.server, subject.location = server, Location.UNKNOWN
    for condition in conditions:
        if not condition.is_about_caller or set(condition.operands()) != {Fact("server")}:
            rest.append(condition)
        elif not condition.compile(effect)(subject):
            return None
    return tuple(rest)
