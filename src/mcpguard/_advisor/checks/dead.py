"""Finds rules that can never have an effect, whatever a call holds."""

from collections.abc import Iterator

from ..._engine.rule import Rule, is_pattern
from ..._rules.access import Allow, Deny, Hide
from ..._rules.deny_if import DenyIf
from ..._rules.remember import Remember
from ..._rules.validate import Validate
from ..._values import Finding
from ..finding import finding
from ..survey import Survey

# The JSON Schema keywords that can tell one object from another.
_CHECKS = """properties required additionalProperties patternProperties unevaluatedProperties
    propertyNames minProperties maxProperties dependencies dependentRequired dependentSchemas
    allOf anyOf oneOf not if enum const $ref $dynamicRef"""


def rules_on_closed_tools(survey: Survey) -> Iterator[Finding]:
    closed = {use.target for use in survey.uses if _closes(use.rule)}
    for target, rule, matched, guarded in survey.uses:
        if not survey.from_server and (target is None or is_pattern(target)):
            continue  # it may cover tools that the policy does not name
        # An entry that denies a tool also lists it, which is no mistake.
        meant = _closes(rule) or (isinstance(rule, Allow) and target in closed)
        if matched and not guarded and not meant and not isinstance(rule, Remember):
            message = (
                "this never applies, as all that it covers (<tools>) is hidden, denied or not "
                "listed; allow what you mean to, or remove the rule"
            )
            yield finding("dead_rule", rule.where, message, matched)


def placeholders(survey: Survey) -> Iterator[Finding]:
    for use in survey.uses:
        for condition in use.rule.all_conditions():
            if condition.placeholder is not None:
                is_fact = condition.placeholder.startswith("caller.")
                cure = "name it in 'value_from'" if is_fact else "write the value itself"
                message = f"{condition.placeholder} is not expanded; {cure}"
                yield finding("placeholder", use.rule.where, message)


def idle_schemas(survey: Survey) -> Iterator[Finding]:
    for use in survey.uses:
        schema = use.rule.source if isinstance(use.rule, Validate) else None
        if isinstance(schema, dict) and schema.keys().isdisjoint(_CHECKS.split()):
            message = "no keyword of this schema checks an argument; put them under 'properties'"
            yield finding("dead_rule", use.rule.where, message)


def _closes(rule: Rule) -> bool:
    return isinstance(rule, Hide | Deny) or (isinstance(rule, DenyIf) and not rule.conditions)
