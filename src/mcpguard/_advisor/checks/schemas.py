"""Finds rules that disagree with what the tools' schemas declare."""

import json
from collections.abc import Iterator

from ..._conditions import validators
from ..._conditions.arguments import json_type
from ..._rules.validate import ValidateOwn
from ..._text import printable
from ..._values import Finding, PolicyError
from ..finding import finding
from ..survey import Survey
from .contradictions import operands


def missing_arguments(survey: Survey) -> Iterator[Finding]:
    """Find a rule on several tools that insists on an argument which only some of them take."""
    for _, rule, matched, guarded in survey.live:
        if rule.section is not None:
            continue  # it refuses only the calls that its section applies to
        for paths, remedy in rule.needs():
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
        for path, wanted in use.rule.types_wanted():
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
        for condition in rule.plain_conditions():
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
