"""Finds free text beside an id that a rule guards.

Many servers paste both into a URL, as in `/nodes/{node}/qemu/{vmid}`. A node of `a/qemu/105#` then
reaches machine 105, whatever `vmid` says.
"""

import re
from collections.abc import Iterator

from ..._conditions.comparison import PERMITS, RESTRICTS
from ..._conditions.condition import ValueCondition
from ..._conditions.paths import Path
from ..._engine.plan import Plan
from ..._rules.validate import Validate, ValidateWith
from ..._values import Finding
from ..catalog import Tool
from ..english import words
from ..finding import finding
from ..survey import Survey, named_by, passes, required_conditions, stops
from ..vocabulary import ADDRESS_PARTS, NOT_IDS

_ONE_PART = "^[A-Za-z0-9][A-Za-z0-9_.-]*$"
_TWO_PARTS = "a/b"
_ANCHORED = re.compile(r"(?:\(\?\w+\))?(?:\^|\\A).*(?:\$|\\[zZ])", re.S)
_ANY_TEXT = re.compile(r"(?:(?<!\\)\.|\\S)[*+{]")


def free_address_parts(survey: Survey) -> Iterator[Finding]:
    for _, rule, _, guarded in survey.live:
        paths = [path for c in rule.plain_conditions() if _selects_values(c) for path in c.paths]
        ids = {path.steps[0] for path in paths if _is_identifier(path.steps[0])}
        free = {
            tool: _free_parts(tool, survey.plans[tool], ids)
            for tool in guarded
            if tool in survey.unsupervised and not ids.isdisjoint(tool.arguments)
        }
        tools = [tool for tool, parts in free.items() if parts]
        if tools:
            parts = sorted({f"args.{part}" for tool in tools for part in free[tool]})
            message = (
                f"{', '.join(parts)} of <tools> can be any text, and where a server puts that in "
                f"a URL, a slash leads round this rule; require the regex {_ONE_PART}"
            )
            yield finding("bypass", rule.where, message, tools)


def _selects_values(condition: ValueCondition) -> bool:
    """Whether a condition singles out some values, and does not only check a text's form."""
    return condition.op not in ("exists", "within", "regex", "contains", "command_in")


def _is_identifier(name: str) -> bool:
    last = "".join(words(name)[-1:])
    is_id = last in ("ids", "number") or (last.endswith("id") and last not in NOT_IDS)
    return is_id or "".join(words(name)).removesuffix("name") in ADDRESS_PARTS


def _free_parts(tool: Tool, plan: Plan, guarded: set[str]) -> list[str]:
    if plan.rules(ValidateWith):
        return []  # what a function checks cannot be seen
    validated = {path.steps[0] for rule in plan.rules(Validate) for path in named_by(rule)}
    # An id or a name that may be left out is more often a setting than a part of the address.
    parts = (
        name
        for name in filter(_is_identifier, tool.arguments)
        if tool.requires(name) or name in ADDRESS_PARTS
    )
    return [
        name
        for name in parts
        if name not in guarded | validated
        and tool.takes_any_text(name)
        and not any("pattern" in node or "format" in node for node in tool.schemas_at(name))
        and not _stops_slashes(plan, Path((name,)))
    ]


def _stops_slashes(plan: Plan, path: Path) -> bool:
    def reads_it(condition: ValueCondition) -> bool:
        return path in condition.paths or Path(("*",)) in condition.paths

    if any(map(_admits_one_part, filter(reads_it, required_conditions(plan)))):
        return True
    simple = (rule for rule in stops(plan) if len(rule.conditions) == 1)
    stopping = (condition for rule in simple for condition in rule.plain_conditions())
    return any(passes(each, _TWO_PARTS, RESTRICTS) for each in filter(reads_it, stopping))


def _admits_one_part(demand: ValueCondition) -> bool:
    if demand.op == "regex":
        bounded = _ANCHORED.fullmatch(demand.value) and not _ANY_TEXT.search(demand.value)
        return bool(bounded) and not passes(demand, _TWO_PARTS, PERMITS)
    return demand.op in ("eq", "in") or (demand.op == "exists" and not demand.value)
