"""Finds tools that can do what other tools are kept from: raw APIs, and those that run other
tools or code."""

from collections.abc import Iterator
from typing import NamedTuple

from ..._conditions.paths import Path
from ..._engine.plan import Plan
from ..._rules.validate import Validate, ValidateWith
from ..._values import Finding
from .. import powers
from ..catalog import Tool
from ..finding import finding
from ..survey import Survey, checked_arguments, is_restricted, must_meet, stops, where_allowed

_NEGATIVE = ("neq", "not_in")


class _BackDoor(NamedTuple):
    does: str
    paths: list[Path]
    """It is closed if any of these arguments is limited to permitted values."""
    gets_round: set[Tool]


def back_doors(survey: Survey) -> Iterator[Finding]:
    withheld = survey.plans.keys() - survey.unsupervised.keys()
    checked = {tool for tool, plan in survey.callable.items() if checked_arguments(plan)}
    restricted = {tool for tool, plan in survey.callable.items() if is_restricted(tool, plan)}
    for tool, plan in survey.unsupervised.items():
        door = _back_door(tool, withheld, checked, restricted)
        if door and door.gets_round - {tool} and not _has_permitted_values(plan, door.paths):
            message = (
                f"<tools> {door.does}, which gets round the rules on other tools; "
                f"hide it, or require approval or known values of {door.paths[0]}"
            )
            yield finding("bypass", where_allowed(plan), message, [tool])


def _back_door(
    tool: Tool, withheld: set[Tool], checked: set[Tool], restricted: set[Tool]
) -> _BackDoor | None:
    method = powers.method_argument(tool)
    if method:
        return _BackDoor("sends any request to the API", [Path((method,))], withheld | restricted)
    name = powers.tool_argument(tool)
    if name:
        return _BackDoor("runs any other tool", [Path(name)], withheld | restricted)
    code = [Path(tool.steps_to_values(name)) for name in powers.code_arguments(tool)]
    if not code:
        return None
    # A rate limit on another tool is seldom meant to bind a shell. Code that only reads cannot do
    # what a hidden tool does.
    return _BackDoor(
        "runs any code", code, withheld | checked if powers.runs_code(tool) else checked
    )


def _has_permitted_values(plan: Plan, paths: list[Path]) -> bool:
    """Whether one of the paths must have permitted values. A list of forbidden ones does not
    count, since it is never complete."""
    if any(isinstance(rule, Validate | ValidateWith) for _, rule in plan.attached):
        return True
    holding = [each for each in must_meet(plan) if each.op not in (*_NEGATIVE, "exists")]
    stopping = (condition for rule in stops(plan) for condition in rule.plain_conditions())
    holding += [condition for condition in stopping if condition.op in _NEGATIVE]
    held = [path.steps for condition in holding for path in condition.paths]
    return any(steps in (path.steps, path.steps[:1]) for path in paths for steps in held)
