"""Finds `after` conditions that ask for what no earlier call can give."""

from collections.abc import Iterator

from ..._conditions.comparison import PERMITS
from ..._conditions.paths import Path, Schema, properties
from ..._engine.plan import Plan
from ..._engine.rule import is_pattern, matcher
from ..._rules.history.after import AfterCondition
from ..._rules.history.remember import InResult, Remember
from ..._values import Finding
from ..catalog import Tool
from ..finding import finding
from ..survey import Survey, demands


def values_never_returned(survey: Survey) -> Iterator[Finding]:
    """Find a `same_from` that no output schema has. A tool with none may return anything."""
    for _, rule, matched, _ in survey.uses:
        if not isinstance(rule, Remember) or not isinstance(rule.source, InResult):
            continue
        if matched and all(_lacks(tool.output_schema, rule.source) for tool in matched):
            message = f"{rule.source} is not in the output schema of <tools>; correct 'same_from'"
            yield finding("unknown_path", rule.where, message, matched)


def unreachable_prerequisites(survey: Survey) -> Iterator[Finding]:
    """Find an `after` whose earlier tools cannot be called, or need this tool first."""
    reachable: set[Tool] = set()

    def can_be_met(condition: AfterCondition) -> bool:
        if not survey.from_server and any(map(is_pattern, condition.tools)):
            return True  # it may cover tools that the policy does not name
        names = [name for name in condition.tools if isinstance(name, str)]
        if len(names) < len(condition.tools):
            return True  # a resource or a prompt may meet it
        earlier = [t for t in survey.tools if any(matcher(name)(t.name) for name in names)]
        # One that matches no tool is a finding of its own.
        return condition.optional or not earlier or not reachable.isdisjoint(earlier)

    while True:
        waiting = {tool: plan for tool, plan in survey.callable.items() if tool not in reachable}
        ready = {t for t, plan in waiting.items() if all(map(can_be_met, _prerequisites(plan)))}
        if not ready:
            break
        reachable |= ready

    for _, rule, _, guarded in survey.live:
        for condition, effect, _ in rule.stored_conditions():
            if (
                effect is PERMITS
                and isinstance(condition, AfterCondition)
                and not can_be_met(condition)
            ):
                earlier = ", ".join(map(str, condition.tools))
                message = (
                    f"no call of {earlier} can succeed before one of <tools>, "
                    "as it is hidden, denied, not listed, or has a prerequisite that needs this one"
                )
                code = "always_refused" if rule.effect is PERMITS else "dead_rule"
                yield finding(code, rule.where, message, guarded)


def _prerequisites(plan: Plan) -> list[AfterCondition]:
    conditions = (condition for rule in demands(plan) for condition in rule.conditions)
    return [condition for condition in conditions if isinstance(condition, AfterCondition)]


def _lacks(schema: Schema | None, values: InResult) -> bool:
    if schema is None or not values.steps:
        return False
    declared = properties(schema)
    # The SDK wraps a list so, and `Result.data` is what it holds.
    steps = ("result", *values.steps) if declared.keys() == {"result"} else values.steps
    return bool(declared) and not Path(steps).declared(schema)
