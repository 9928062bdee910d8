"""What lint reports, and the view of a policy that its checks share."""

from collections.abc import Sequence

from .._conditions.paths import Path
from .._engine.plan import Plan
from .._engine.policy import Policy
from .._engine.rule import Rule, Target
from .._rules.access import Deny
from .._rules.deny_if import DenyIf
from .._rules.validate import Validate
from .._text import printable
from .._values import Finding
from .catalog import Tool


def finding(code: str, where: str, message: str, tools: Sequence[Tool] = ()) -> Finding:
    """`<tools>` in the message stands for the first few of their names."""
    names = tuple(dict.fromkeys(tool.name for tool in tools))
    shown = ", ".join(printable(name, 80) for name in names[:5])
    shown += f" and {len(names) - 5} more" * (len(names) > 5)
    message = printable(message.replace("<tools>", shown, 1))
    return Finding(code=code, rule=printable(where), message=message, tools=names)


def named_by(rule: Rule) -> list[Path]:
    """The paths that a rule reads, or the arguments that its JSON Schema names."""
    if isinstance(rule, Validate) and isinstance(rule.source, dict):
        return list(rule.checked_names())
    return list(rule.paths())


class Survey:
    """Which rules meet which tools."""

    def __init__(self, policy: Policy, tools: list[Tool]) -> None:
        self.tools = tools
        self.rules = list(policy)
        self.plans = {tool: policy.plan(tool.name) for tool in tools}
        self.callable = {tool: plan for tool, plan in self.plans.items() if not _closed(plan)}
        self._matched: dict[tuple[Target, int], list[Tool]] = {}
        for tool, plan in self.plans.items():
            for target, rule in plan.attached:
                self._matched.setdefault((target, id(rule)), []).append(tool)

    def matched(self, target: Target, rule: Rule) -> list[Tool]:
        return self._matched.get((target, id(rule)), [])

    def guarded(self, target: Target, rule: Rule) -> list[Tool]:
        """Those of the matched tools that can be called."""
        return [tool for tool in self.matched(target, rule) if tool in self.callable]


def is_barred(plan: Plan) -> bool:
    return plan.hidden or bool(plan.rules(Deny))


def _closed(plan: Plan) -> bool:
    return is_barred(plan) or any(not rule.conditions for rule in plan.rules(DenyIf))
