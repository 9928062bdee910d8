"""What lint reports, and the view of a policy that its checks share."""

from collections.abc import Sequence
from dataclasses import dataclass

from .._conditions.paths import Path, properties
from .._engine.plan import Plan
from .._engine.policy import Policy
from .._rules.rules import Rule, Target, Validate, paths_of
from .._text import printable
from .catalog import Tool


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One weakness in a policy. `str(finding)` is a line that is fit to show a person."""

    code: str
    """The kind of weakness. Codes may be added."""
    rule: str
    """Where the rule in question was written, or "default"."""
    message: str
    """What is wrong, and what to do."""
    tools: tuple[str, ...] = ()
    """The server's tools that it concerns."""

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


def finding(code: str, where: str, message: str, tools: Sequence[Tool] = ()) -> Finding:
    """`<tools>` in the message stands for the first few of their names."""
    names = tuple(dict.fromkeys(tool.name for tool in tools))
    shown = ", ".join(printable(name, 80) for name in names[:5])
    shown += f" and {len(names) - 5} more" * (len(names) > 5)
    message = printable(message.replace("<tools>", shown, 1))
    return Finding(code=code, rule=printable(where), message=message, tools=names)


def named_by(rule: Rule) -> list[Path]:
    """The paths that a rule reads, or the arguments that its JSON Schema names."""
    if isinstance(rule, Validate) and isinstance(schema := rule.source, dict):
        return [Path((name,)) for name in (*properties(schema), *schema.get("required", ()))]
    return list(paths_of(rule))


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


def _closed(plan: Plan) -> bool:
    return plan.barred or any(not rule.conditions for rule in plan.deny_ifs)
