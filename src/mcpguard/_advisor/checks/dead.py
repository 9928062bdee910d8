"""Finds rules that can never have an effect, whatever a call holds."""

from collections.abc import Iterator

from ..._engine.rule import RefusalCounter, is_pattern
from ..._rules.history.remember import Remember
from ..._values import Finding
from ..finding import finding
from ..survey import Survey


def rules_on_closed_tools(survey: Survey) -> Iterator[Finding]:
    closed = {use.target for use in survey.uses if use.rule.refuses_all}
    for target, rule, matched, guarded in survey.uses:
        if not survey.from_server and (target is None or is_pattern(target)):
            continue  # it may cover tools that the policy does not name
        # An entry that denies a tool also lists it, which is no mistake.
        meant = rule.refuses_all or (rule.allows and target in closed)
        meant = meant or isinstance(rule, Remember | RefusalCounter)
        if matched and not guarded and not meant:
            message = (
                "this never applies, as all that it covers (<tools>) is hidden, denied or not "
                "listed; give `action: allow` to what you mean to allow, or remove the rule"
            )
            yield finding("dead_rule", rule.where, message, matched)


def mistakes(survey: Survey) -> Iterator[Finding]:
    """The rules for which the guard refuses whatever tool they are on."""
    for _, rule in survey.policy:
        for mistake in rule.mistakes():
            is_placeholder = mistake.event == "placeholder_not_expanded"
            yield finding(
                "placeholder" if is_placeholder else "dead_rule", mistake.where, mistake.fix
            )
