"""Puts into words what bounds a tool's calls: its limits, and the rules that see a call's end."""

from collections.abc import Iterator

from .._engine.plan import Plan
from .._rules.check_result import CheckResult
from .._rules.limits import Limit
from .._rules.max_in_flight import MaxInFlight
from .._rules.max_result import MaxResult
from .._rules.redact.rule import Redact
from .._rules.time_limit import TimeLimit


def bounds_of(plan: Plan) -> Iterator[tuple[str, str]]:
    """A label and a text for each, in the order that they act."""
    counts: list[Limit | MaxInFlight] = [*plan.rules(Limit), *plan.rules(MaxInFlight)]
    if not counts:
        yield "Limit", "none"
    for count in counts:
        yield "Limit", f"{', '.join(_terms(count))} ({count.where})"
    for time_limit in plan.rules(TimeLimit):
        yield "Time", f"at most {time_limit.seconds:g} s ({time_limit.where})"
    for check in plan.rules(CheckResult):
        yield "Result", f"checked by a function ({check.where})"
    for redact in plan.rules(Redact):
        yield "Result", f"redacted ({redact.where})"
    for size in plan.rules(MaxResult):
        yield "Result", f"at most {size.max:,} characters ({size.where})"


def _terms(rule: Limit | MaxInFlight) -> Iterator[str]:
    yield str(rule.meter) if isinstance(rule, Limit) else f"{rule.meter.amount} at once"
    yield f"scope {rule.scope}"
    if rule.counter:
        yield f"counter {rule.counter}"
    if isinstance(rule, Limit) and rule.cost != 1:
        yield f"cost {rule.cost}"
    if rule.per:
        yield f"for each {rule.per}"
    if isinstance(rule, Limit) and rule.refund:
        yield "refunded on failure"
    if rule.wait:
        yield f"waits up to {rule.wait:g} s"
