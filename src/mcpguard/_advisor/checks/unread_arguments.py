"""Finds arguments that carry what a condition guards, under a name that it does not read."""

import re
from collections.abc import Iterable, Iterator

from ..._conditions.condition import ValueCondition
from ..._conditions.paths import Path
from ..._values import Finding
from .. import powers
from ..catalog import Tool
from ..categories import rank
from ..english import words
from ..finding import finding
from ..survey import Survey, checked_arguments
from ..vocabulary import FILES, PLACES, ROLES

_ROLE = re.compile("^(?:{})".format("|".join(sorted(ROLES, key=len, reverse=True))))


def on_the_same_tools(survey: Survey) -> Iterator[Finding]:
    """Find them in the tools that the rule covers, such as `source_vmid` beside `vmid`."""
    for _, rule, _, guarded in survey.live:
        declared = {name for tool in guarded for name in tool.arguments}
        for condition in rule.plain_conditions():
            names = [path.steps[0] for path in condition.paths if path.steps[1:] in ((), ("*",))]
            names = [name for name in names if name in declared]
            if not names:
                continue
            for path, takers in _unread(survey, condition, names, guarded).items():
                message = (
                    f"the rule reads {condition.subject}, but not {path} of <tools>; add that path"
                )
                yield finding("bypass", rule.where, message, takers)


def unconfined_files(survey: Survey) -> Iterator[Finding]:
    """Find paths in other tools that `within` does not confine. Tools of a lower class are passed
    over, since an author who confines writing may well mean to leave reading free."""
    for _, rule, _, guarded in survey.live:
        for condition in rule.plain_conditions():
            if condition.op != "within":
                continue
            mildest = min(rank(survey.categories[tool]) for tool in guarded)
            others = (tool for tool in survey.unsupervised if tool not in guarded)
            peers = [tool for tool in others if rank(survey.categories[tool]) >= mildest]
            names = [path.steps[0] for path in condition.paths]
            for path, takers in _unread(survey, condition, names, peers).items():
                message = (
                    f"{condition.subject} is confined here, but not {path} of <tools>; "
                    "extend the rule, or hide them"
                )
                yield finding("bypass", rule.where, message, takers)


def _unread(
    survey: Survey, condition: ValueCondition, names: list[str], tools: Iterable[Tool]
) -> dict[Path, list[Tool]]:
    """Arguments that carry the same thing as one of these names, and that no condition reads."""
    found: dict[Path, list[Tool]] = {}
    for tool in tools:
        checked = checked_arguments(survey.plans[tool])
        if "*" in checked:
            continue
        for other in _similar_arguments(tool, condition, names):
            if other not in checked:
                found.setdefault(Path(tool.steps_to_values(other)), []).append(tool)
    return found


def _similar_arguments(tool: Tool, condition: ValueCondition, names: list[str]) -> Iterator[str]:
    files = []
    if condition.op == "within":
        # A name alone does not show that an argument is a file: a cookie has a `path` too.
        files = powers.file_arguments(tool)
        names = [name for name in names if _singular(name) not in FILES | ROLES]
    types = condition.comparison.types if condition.comparison else ()
    for other in tool.arguments:
        same_type = tool.types(*tool.steps_to_values(other)).intersection(types)
        alike = same_type and any(_same_thing(tool, name, other) for name in names)
        if alike or other in files or other in names:
            yield other


def _same_thing(tool: Tool, name: str, other: str) -> bool:
    """Whether two arguments hold the same kind of thing, as `source_vmid`, `vmids` and `newid`
    do for `vmid`, and as `target` may for `node`."""
    thing, whole = _singular(name), _singular(other)
    without_role = _ROLE.sub("", whole)
    if thing in (whole, without_role):
        return True
    if whole in ROLES and thing in PLACES:
        return powers.role_refers_to(tool, other, FILES if thing in FILES else frozenset({thing}))
    return whole != "id" and without_role == "id" and thing.endswith("id")


def _singular(name: str) -> str:
    return "".join(words(name)).removesuffix("s")
