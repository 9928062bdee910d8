"""Finds rules that disagree with what the tools' schemas declare."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from ..._conditions import validators
from ..._conditions.arguments import json_type
from ..._conditions.comparison import PERMITS, RESTRICTS
from ..._conditions.condition import ValueCondition
from ..._conditions.paths import Path
from ..._engine.rule import Rule
from ..._rules.access import DenyIf, Require
from ..._rules.confirm import Confirm
from ..._rules.limits.in_flight import MaxInFlight
from ..._rules.limits.rates import Limit
from ..._rules.validate import ValidateOwn
from ..._text import printable
from ..._values import Finding, PolicyError
from ..finding import finding
from ..survey import Survey, on_arguments
from .contradictions import operands


class _Need(NamedTuple):
    """A rule refuses any call that has none of these paths."""

    paths: tuple[Path, ...]
    remedy: str


def missing_arguments(survey: Survey) -> Iterator[Finding]:
    """A rule over several tools may insist on an argument that only some of them take."""
    for _, rule, matched, guarded in survey.live:
        if rule.section is not None:
            continue  # it refuses only the calls that its section applies to
        for paths, remedy in _needs(rule):
            takers = {tool for tool in matched if any(p.declared(tool.schema) for p in paths)}
            lacking = [tool for tool in guarded if tool not in takers]
            if takers and lacking:
                message = (
                    f"this refuses every call to <tools>, for want of {paths[0]}; "
                    f"{remedy}, or narrow the rule"
                )
                yield finding("always_refused", rule.where, message, lacking)


def wrong_types(survey: Survey) -> Iterator[Finding]:
    for use in survey.live:
        for path, wanted in _types_wanted(use.rule):
            types = {tool: tool.types(*path.steps) for tool in use.guarded}
            wrong = [tool for tool, kinds in types.items() if kinds and kinds.isdisjoint(wanted)]
            if wanted and wrong:
                declared = " or ".join(sorted(types[wrong[0]]))
                remedy = f"write {path}.*" if declared == "array" else "use that type in the rule"
                message = (
                    f"the rule needs {path} to be of type {' or '.join(wanted)}, but in <tools> "
                    f"it is of type {declared}, so calls that send it are refused; {remedy}"
                )
                yield finding("wrong_type", use.rule.where, message, wrong)


def values_never_offered(survey: Survey) -> Iterator[Finding]:
    for _, rule, _, guarded in survey.live:
        for condition in on_arguments(rule):
            choices = [tool.choices(*path.steps) for tool in guarded for path in condition.paths]
            if condition.op not in ("eq", "in") or not choices or not all(choices):
                continue
            offered = [value for values in choices for value in values]
            named = operands(condition)
            # Another type is a finding of its own.
            same_type = json_type(named[0]) in map(json_type, offered)
            if same_type and not any(value in offered for value in named):
                shown = printable(json.dumps(choices[0], default=str), 200)
                message = f"{condition.subject} never has this value in <tools>; use one of {shown}"
                yield finding("dead_rule", rule.where, message, guarded)


def unusable_schemas(survey: Survey) -> Iterator[Finding]:
    for _, rule, _, guarded in survey.live:
        if not isinstance(rule, ValidateOwn) or rule.required_only:
            continue
        for tool in guarded:
            try:
                validators.for_tool(tool.schema)
            except PolicyError as error:
                message = (
                    f"this refuses every call to <tools>, as {error}; give a schema of your own"
                )
                yield finding("always_refused", rule.where, message, [tool])


def _needs(rule: Rule) -> Iterator[_Need]:
    if isinstance(rule, Require):
        for condition in on_arguments(rule):
            if not condition.if_absent(PERMITS):
                yield _Need(condition.paths, "make it optional")
    elif isinstance(rule, DenyIf):
        plain = on_arguments(rule)
        if len(plain) == len(rule.conditions) and all(c.if_absent(RESTRICTS) for c in plain):
            yield _Need(tuple(path for c in plain for path in c.paths), "make it optional")
    elif isinstance(rule, Limit | MaxInFlight):
        if isinstance(rule.per, Path):
            yield _Need((rule.per,), "drop 'per'")
        if isinstance(rule, Limit) and isinstance(rule.cost, Path) and rule.default_cost is None:
            yield _Need((rule.cost,), "give a default cost")


def _types_wanted(rule: Rule) -> Iterator[tuple[Path, tuple[str, ...]]]:
    for condition in rule.all_conditions():
        if isinstance(condition, ValueCondition) and condition.comparison and not condition.facts:
            yield from ((path, condition.comparison.types) for path in condition.paths)
    if isinstance(rule, Limit) and isinstance(rule.cost, Path):
        yield rule.cost, ("number",)
    if isinstance(rule, Limit | MaxInFlight) and isinstance(rule.per, Path):
        yield rule.per, ("string", "number", "boolean")
    if isinstance(rule, Confirm):
        yield Path((rule.flag,)), ("boolean",)
