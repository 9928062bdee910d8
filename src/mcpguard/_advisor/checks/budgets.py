"""Finds ways to set an amount that the rule which bounds or budgets it does not see."""

from collections.abc import Iterator

from ..._conditions.paths import Path
from ..._engine.plan import Plan
from ..._rules.limits.rates import Limit
from ..._values import Finding
from .. import powers
from ..catalog import Tool
from ..finding import finding
from ..survey import Survey, Use
from ..vocabulary import OPEN_OBJECTS

_BOUNDS = ("lt", "lte", "gt", "gte")


def ways_round_bounds(survey: Survey) -> Iterator[Finding]:
    for use in survey.live:
        bounded = [path for c in use.rule.plain_conditions() if c.op in _BOUNDS for path in c.paths]
        for path in bounded:
            tools = {tool: plan for tool, plan in survey.changing.items() if tool in use.guarded}
            yield from _in_open_objects(use, path, tools)


def ways_round_budgets(survey: Survey) -> Iterator[Finding]:
    for use in survey.live:
        if not isinstance(use.rule, Limit) or not isinstance(use.rule.cost, Path):
            continue
        cost = use.rule.cost
        unpaid = {t: plan for t, plan in survey.changing.items() if not _pays(t, plan, cost)}
        takers = [t for t in unpaid if cost.steps[0] in t.arguments and cost.declared(t.schema)]
        if takers:
            message = (
                f"{cost} can be set outside this budget, by <tools>; charge the same counter there"
            )
            yield finding("bypass", use.rule.where, message, takers)
        yield from _in_open_objects(use, cost, unpaid)


def _pays(tool: Tool, plan: Plan, amount: Path) -> bool:
    costs = (limit.cost for limit in plan.rules(Limit) if isinstance(limit.cost, Path))
    return any(cost.steps[-1] == amount.steps[-1] and cost.declared(tool.schema) for cost in costs)


def _in_open_objects(use: Use, amount: Path, tools: dict[Tool, Plan]) -> Iterator[Finding]:
    """Find objects such as `config` that may hold the amount, in tools like the rule's own."""
    name = amount.steps[-1]
    ruled = (tool for tool in use.guarded if amount.declared(tool.schema))
    related = {argument for tool in ruled for argument in tool.arguments}
    for tool, plan in tools.items():
        # A raw API tool is a finding of its own.
        if related.isdisjoint(tool.arguments) or powers.method_argument(tool):
            continue
        for holder in sorted(OPEN_OBJECTS.intersection(tool.arguments)):
            inside = Path((holder, name))
            is_read = any(inside in rule.paths() for _, rule in plan.attached)
            if "object" in tool.types(holder) and inside.declared(tool.schema) and not is_read:
                message = (
                    f"<tools> may take {name} as {inside}, out of this rule's sight; "
                    "add a rule on that path"
                )
                yield finding("bypass", use.rule.where, message, [tool])
