"""The view of a policy that lint's checks share: which rules meet which tools."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from .._conditions.comparison import PERMITS, RESTRICTS, Effect
from .._conditions.condition import ValueCondition
from .._conditions.facts import Location
from .._conditions.paths import Path
from .._engine.plan import Plan
from .._engine.policy import Policy
from .._engine.rule import Rule, Target, plain_among
from .._names import Item
from .._rules.access import Allow
from .._rules.validate import Validate
from .catalog import Tool
from .categories import READ
from .risk import assess
from .servers import plan_on, rule_on


class Use(NamedTuple):
    """A rule on tools, where the policy states it."""

    target: str | None
    rule: Rule
    matched: list[Tool]
    guarded: list[Tool]
    """Those of the matched tools that can be called."""


class Survey:
    def __init__(self, policy: Policy, tools: list[Tool], *, from_server: bool = True) -> None:
        self.policy, self.tools = policy, tools
        self.from_server = from_server
        """False if the tools are only the names that the policy spells out."""
        self.plans = {tool: plan_on(tool.server, policy.plan(tool.name)) for tool in tools}
        self.written = {
            tool: [
                each for each in policy.plan(tool.name).attached if rule_on(tool.server, each.rule)
            ]
            for tool in tools
        }
        """The rules of each plan as the policy states them, with their whole sections."""
        self.callable = {tool: plan for tool, plan in self.plans.items() if not _is_closed(plan)}
        self.unsupervised = {
            tool: plan for tool, plan in self.callable.items() if not _is_supervised(plan)
        }
        """The tools that can be called with no person seeing the call."""
        self.uses = list(self._uses(policy))
        self.live = [use for use in self.uses if use.guarded]
        """The uses that cover at least one tool which can be called."""

    @cached_property
    def categories(self) -> dict[Tool, str]:
        servers = dict.fromkeys(tool.server for tool in self.tools)
        assessed = (assess([t for t in self.tools if t.server == server]) for server in servers)
        return {tool: found.category for each in assessed for tool, found in each.items()}

    @cached_property
    def changing(self) -> dict[Tool, Plan]:
        """The unsupervised tools that do more than read."""
        return {
            tool: plan for tool, plan in self.unsupervised.items() if self.categories[tool] != READ
        }

    def _uses(self, policy: Policy) -> Iterator[Use]:
        # By identity: two equal rules in two places are two uses.
        matches: dict[tuple[Target, int], list[Tool]] = {}
        for tool, attached in self.written.items():
            for target, rule in attached:
                matches.setdefault((target, id(rule)), []).append(tool)
        for target, rule in policy:
            if isinstance(target, Item):
                continue
            matched = matches.get((target, id(rule)), [])
            yield Use(target, rule, matched, [tool for tool in matched if tool in self.callable])


def named_by(rule: Rule) -> list[Path]:
    """The paths that a rule reads, or the arguments that its JSON Schema names."""
    if isinstance(rule, Validate) and isinstance(rule.source, dict):
        return [path for path in rule.checked_names() if len(path.steps) == 1]
    return list(rule.paths())


def checked_arguments(plan: Plan) -> set[str]:
    """The arguments that some condition reads."""
    conditions = (condition for _, rule in plan.attached for condition in rule.all_conditions())
    operands = (operand for condition in conditions for operand in condition.operands())
    return {operand.steps[0] for operand in operands if isinstance(operand, Path)}


def demands(plan: Plan) -> list[Rule]:
    """The rules outside sections that stop a call unless all their conditions hold."""
    return [rule for rule in plan.rules(Rule) if rule.conditions and rule.effect is PERMITS]


def stops(plan: Plan) -> list[Rule]:
    """The rules outside sections that refuse a call, or ask about it, if their conditions hold."""
    return [rule for rule in plan.rules(Rule) if rule.conditions and rule.effect is RESTRICTS]


def required_conditions(plan: Plan) -> list[ValueCondition]:
    """The plain conditions without which every call is refused."""
    return [condition for rule in demands(plan) for condition in rule.plain_conditions()]


def must_meet(plan: Plan) -> list[ValueCondition]:
    """The plain conditions without which no call runs unless a person approves it."""
    found = required_conditions(plan)
    allows = [rule for _, rule in plan.attached if rule.allows]
    if len(allows) == 1 and allows[0].section is not None:
        found += plain_among(allows[0].section.when)
    for _, rule in plan.attached:
        section, stops_all = rule.section, rule.refuses_all or rule.asks_about_all
        if stops_all and section is not None and not section.when and len(section.unless) == 1:
            found += plain_among(section.unless[0])
    return found


def passes(condition: ValueCondition, value: object, effect: Effect) -> bool | None:
    """What a condition with a value in the policy says of one value of its argument."""
    comparison = condition.comparison
    return None if comparison is None else comparison.test(value, effect, Location.ELSEWHERE)


def where_allowed(plan: Plan) -> str:
    """Where the policy allows a tool."""
    return next((rule.where for _, rule in plan.attached if rule.allows), "default")


def is_restricted(tool: Tool, plan: Plan) -> bool:
    """Whether some rule restricts the tool. One on an argument that this tool lacks does not."""
    if not plan.rules(Allow) and any(rule.allows for _, rule in plan.attached):
        return True  # it is allowed only in sections
    for target, rule in plan.attached:
        paths = named_by(rule)
        if rule.restricts(target) and (not paths or any(p.declared(tool.schema) for p in paths)):
            return True
    return False


def _is_closed(plan: Plan) -> bool:
    return plan.is_barred


def _is_supervised(plan: Plan) -> bool:
    return any(rule.asks_about_all for rule in plan.rules(Rule))
