"""Finds defaults that a rule would stop if they were sent. The rule misses such a default if its
condition is `optional`, or where the guard has no schema, as in a hook."""

import itertools
import json
from collections.abc import Iterator

from ..._conditions.comparison import PERMITS, RESTRICTS
from ..._conditions.condition import ValueCondition
from ..._conditions.paths import Path
from ..._engine.plan import Plan
from ..._engine.rule import Rule, plain_among
from ..._rules.limits.rates import Limit
from ..._text import printable
from ..._values import Finding
from ..finding import finding
from ..survey import Survey, passes, required_conditions


def unsafe_defaults(survey: Survey) -> Iterator[Finding]:
    for _, rule, _, guarded in survey.live:
        for tool, path in itertools.product(guarded, rule.paths()):
            for default in tool.defaults(path, _always_sent(survey.plans[tool])):
                if _is_undercharged(rule, path, default):
                    remedy = "raise the default cost to match"
                elif _would_be_stopped(rule, path, default):
                    remedy = f"require that {path} exists"
                else:
                    continue
                shown = printable(json.dumps(default, default=str), 80)
                message = (
                    f"<tools> takes {shown} for {path} when it is left out, which the rule misses "
                    f"if it is optional, or where the guard has no schema; {remedy}"
                )
                yield finding("unsafe_default", rule.where, message, [tool])


def _always_sent(plan: Plan) -> list[Path]:
    demands = required_conditions(plan)
    return [c.paths[0] for c in demands if len(c.paths) == 1 and not c.if_absent(PERMITS)]


def _is_undercharged(rule: Rule, path: Path, default: object) -> bool:
    if not isinstance(rule, Limit) or rule.cost != path or rule.default_cost is None:
        return False
    return isinstance(default, int | float) and default > rule.default_cost


def _would_be_stopped(rule: Rule, path: Path, default: object) -> bool:
    """Whether the rule stops a call that sends this value, but not one that leaves it out."""
    for condition, effect in rule.effects():
        if not isinstance(condition, ValueCondition) or not plain_among([condition]):
            continue
        if path not in condition.paths or condition.op == "exists":
            continue
        stopping_answer = effect is RESTRICTS
        # Of several paths, another may be the one that is sent.
        may_be_absent = len(condition.paths) > 1 or condition.if_absent(effect) != stopping_answer
        if may_be_absent and passes(condition, default, effect) is stopping_answer:
            return True
    return False
