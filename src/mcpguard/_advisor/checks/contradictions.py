"""Finds conditions that no value can meet together."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from ..._conditions.comparison import PERMITS
from ..._conditions.condition import ValueCondition
from ..._conditions.paths import Path
from ..._rules.access import DenyIf
from ..._values import Finding
from ..finding import finding
from ..survey import Survey, demands, passes, required_conditions

_COMPARISONS = ("eq", "neq", "in", "not_in", "lt", "lte", "gt", "gte", "between", "within")
_UNNAMED = (-1e301, 1e301, True, False, "\0", ["\0"], {"\0": 0})
"""Values of each type that no rule is likely to name."""


def within_a_rule(survey: Survey) -> Iterator[Finding]:
    for use in survey.uses:
        if use.rule.effect is PERMITS:
            continue  # all of a tool's demands are judged together, below
        path = contradicted(use.rule.plain_conditions())
        if path:
            message = f"no value of {path} meets all its conditions; for 'or', write two rules"
            yield finding("dead_rule", use.rule.where, message)


def between_rules(survey: Survey) -> Iterator[Finding]:
    for tool, plan in survey.callable.items():
        whole = (r for r in plan.rules(DenyIf) if len(r.plain_conditions()) == len(r.conditions))
        path = contradicted(required_conditions(plan), [rule.plain_conditions() for rule in whole])
        if path:
            where = next(rule.where for rule in demands(plan) if path in rule.paths())
            message = f"no value of {path} passes all the rules on <tools>; loosen one of them"
            yield finding("always_refused", where, message, [tool])


def operands(condition: ValueCondition) -> list[object]:
    """The values that a condition names."""
    if isinstance(condition.value, list) and condition.op not in ("eq", "neq"):
        return condition.value
    return [condition.value]


def contradicted(
    conditions: Sequence[ValueCondition], denials: Sequence[Sequence[ValueCondition]] = ()
) -> Path | None:
    """Find a path at which every value fails one of the conditions, or meets a denial."""
    for path in dict.fromkeys(path for condition in conditions for path in condition.paths):
        on_path = [condition for condition in conditions if _compares(condition, path)]
        if not on_path:
            continue
        stops = [denial for denial in denials if all(_compares(c, path) for c in denial)]
        if all(condition.optional for condition in on_path):
            stops = []  # a call may leave the argument out
        values = _values_to_try(itertools.chain(on_path, *stops))
        passing = (value for value in values if _meets(value, on_path))
        if all(any(_meets(value, stop) for stop in stops) for value in passing):
            return path
    return None


def _values_to_try(conditions: Iterable[ValueCondition]) -> list[object]:
    """Verdicts change only at the values that conditions name, so it is enough to try those, and
    one in each gap."""
    named = [value for condition in conditions for value in operands(condition)]
    numbers = sorted(n for n in named if isinstance(n, int | float) and abs(n) < 1e300)
    between = [(low + high) / 2 for low, high in itertools.pairwise(numbers)]
    below = [f"{folder}/\1" for folder in named if isinstance(folder, str)]
    return [*named, *between, *below, *_UNNAMED]


def _compares(condition: ValueCondition, path: Path) -> bool:
    return condition.op in _COMPARISONS and condition.paths == (path,) and "*" not in path.steps


def _meets(value: object, conditions: Sequence[ValueCondition]) -> bool:
    return all(passes(condition, value, PERMITS) for condition in conditions)
