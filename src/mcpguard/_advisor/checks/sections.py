"""Finds sections that can never apply, and allows in them that change nothing."""

import dataclasses
from collections.abc import Iterable, Iterator

from ..._conditions.condition import Condition, ValueCondition
from ..._conditions.facts import WEEKDAYS
from ..._conditions.operators import OPERATORS
from ..._conditions.paths import Path
from ..._conditions.section import SectionCondition, terms_of
from ..._engine.rule import Rule, is_pattern
from ..._values import Finding
from ..finding import finding
from ..survey import Survey
from .contradictions import contradicted

_ALL_VALUES = {"time.hour": list(range(24)), "time.weekday": list(WEEKDAYS)}


def never_applying(survey: Survey) -> Iterator[Finding]:
    for section in dict.fromkeys(use.rule.section for use in survey.uses):
        if section is None:
            continue
        if any(_terms(exemption) <= _terms(section.when) for exemption in section.unless):
            cause = "whatever meets its 'when' is exempt by its 'unless'"
        elif (path := _impossible(section)) is not None:
            cause = f"no value of {str(path).removeprefix('args.fact ')} meets its conditions"
        else:
            continue
        message = f"this section never applies, as {cause}; for 'or', write two sections"
        yield finding("dead_rule", section.where, message)


def redundant_allows(survey: Survey) -> Iterator[Finding]:
    for target, rule, _, guarded in survey.live:
        if not rule.allows or rule.section is None:
            continue
        if not survey.from_server and is_pattern(target):
            continue  # it may cover tools that the policy does not name
        others = [[r for _, r in survey.written[tool] if r is not rule] for tool in guarded]
        if all(any(_covers(other, rule.section) for other in rules) for rules in others):
            message = (
                "this allow changes nothing, as another allows <tools> to the same callers and "
                "more; a section adds to the other rules, so remove the wider allow"
            )
            yield finding("dead_rule", rule.where, message, guarded)


def _covers(other: Rule, section: SectionCondition) -> bool:
    """Whether another rule allows wherever an allow in this section does."""
    wider = other.section
    if not other.allows or wider is None:
        return other.allows
    exemptions = {_terms(exemption) for exemption in section.unless}
    return (
        wider != section
        and _terms(wider.when) <= _terms(section.when)
        and all(_terms(exemption) in exemptions for exemption in wider.unless)
    )


def _terms(conditions: Iterable[Condition]) -> frozenset[str]:
    return frozenset(terms_of(conditions))


def _impossible(section: SectionCondition) -> Path | None:
    demands = [plain for plain in map(_as_plain, section.when) if plain and not plain.optional]
    for fact, values in _ALL_VALUES.items():
        comparison = OPERATORS["in"].build(values)
        demands.append(ValueCondition(_path(fact), (), "in", values, None, False, comparison))
    exemptions = [list(map(_as_plain, exemption)) for exemption in section.unless]
    stops = [list(filter(None, exemption)) for exemption in exemptions if all(exemption)]
    return contradicted(demands, stops)


def _as_plain(condition: Condition) -> ValueCondition | None:
    """Restate a condition on a fact as one on an argument, which `contradicted` can judge."""
    if not isinstance(condition, ValueCondition) or condition.comparison is None:
        return None
    if not condition.facts:
        return condition
    if condition.paths or len(condition.facts) > 1 or "*" in condition.facts[0].steps:
        return None
    return dataclasses.replace(condition, paths=_path(str(condition.facts[0])), facts=())


def _path(fact: str) -> tuple[Path]:
    return (Path((f"fact {fact}",)),)
