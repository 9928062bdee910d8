"""Translates a policy in the `rules` format of PolicyLayer's Intercept into our rules."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from .._conditions import parsing
from .._conditions.condition import Condition, parse_condition
from .._conditions.paths import parse_path
from .._conditions.patterns import as_in_go
from .._engine.policy import FileRules
from .._engine.rule import Attached, Rule, is_pattern
from .._rules.access import Allow, Deny, Hide, Require
from .._rules.approval import RequireApproval
from .._rules.limits.rates import limit, quota
from .._rules.validate import ValidateOwn
from .._values import PolicyError
from . import forms, model, native
from .forms import Many, Model, OnePath, one_of, optional
from .problems import Problems
from .rule_forms import Cost


class _Condition(Model):
    path: forms.Text
    op: forms.Op
    value: forms.Value = optional()

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if not self.on_state():
            self.built()
        return self

    def on_state(self) -> bool:
        return self.path.startswith("state.")

    def built(self) -> Condition:
        parse_path(self.path)  # this format has no facts
        written = parse_condition(self.path, self.op, self.value, False)
        if written.op != "regex":
            return written
        return parse_condition(self.path, self.op, as_in_go(written.value), False)


class _Quota(Model):
    max: forms.Amount
    window: forms.Window


def _rate(value: object) -> object:
    if isinstance(value, dict):
        return value
    amount, seconds = parsing.rate(value)
    return {"max": amount, "window": seconds}


class _State(Model):
    counter: forms.Name
    window: forms.Window
    increment: Cost = 1
    increment_from: OnePath = optional()


class _Validate(Model):
    required_args: bool


class _Rule(Model):
    name: forms.Text = optional()
    action: Annotated[str, one_of("evaluate", *model.ACTIONS)] = "evaluate"
    reason: forms.Text = optional()
    on_deny: forms.Text = optional()
    conditions: Many[_Condition] = Field(default_factory=list)
    rate_limit: Annotated[_Quota, BeforeValidator(_rate)] = optional()
    state: _State = optional()
    check: _Validate = optional("validate")


class _Entry(Model):
    rules: list[Any] = Field(default_factory=list)


class _Outline(model.Header):
    default: model.Default = "allow"
    tools: dict[forms.Name, Any]


def recognises(data: dict[str, Any]) -> bool:
    return any(isinstance(e, dict) and "rules" in e for e in native.tools_in(data).values())


def translate(data: dict[str, Any], problems: Problems) -> FileRules:
    outline = problems.parse(_Outline, data, ())
    hidden = enumerate(outline.hide if outline else [])
    attached = [Attached(name, Hide(where=problems.where(("hide", i)))) for i, name in hidden]
    for tool, written in native.tools_in(data).items():
        target = None if tool == "*" else tool
        if is_pattern(target):
            problems.add(
                ("tools", tool), "the 'rules' format has no patterns, other than '*' alone"
            )
        if target is not None:
            attached.append(Attached(target, Allow(where=problems.where(("tools", tool)))))
        entry = problems.parse(_Entry, written, ("tools", tool))
        for i, item in enumerate(entry.rules if entry else []):
            place = ("tools", tool, "rules", i)
            if (source := problems.parse(_Rule, item, place)) is None:
                continue
            reason, where = source.on_deny or source.reason, problems.where(place)
            with problems.at(place):
                for rule in _rules(tool, source):
                    placed = dataclasses.replace(rule, reason=reason, where=where)
                    attached.append(Attached(target, placed))
    return FileRules(outline.default if outline else "deny", attached, item_default="allow")


def _rules(tool: str, source: _Rule) -> Iterator[Rule]:
    checks = source.conditions or source.rate_limit or source.state or source.check
    if source.action in ("deny", "require_approval"):
        if checks:
            raise PolicyError(f"the action '{source.action}' cannot be combined with other checks")
        yield Deny() if source.action == "deny" else RequireApproval()
    if source.action == "evaluate" and not checks:
        raise PolicyError("this rule checks nothing; add conditions, a rate_limit or an action")
    if source.action == "allow" and tool == "*":
        raise PolicyError("'*' allows nothing; set 'default' to 'allow'")
    if source.rate_limit:
        if source.conditions or source.state:
            raise PolicyError("'rate_limit' cannot share a rule with 'conditions' or 'state'")
        meter = quota(source.rate_limit.max, source.rate_limit.window)
        yield limit(meter, "global")
    if (counted := [c for c in source.conditions if c.on_state()]) or source.state:
        yield _counter(tool, source.state, counted)
    if plain := tuple(c.built() for c in source.conditions if not c.on_state()):
        yield Require(conditions=plain)
    if source.check and source.check.required_args:
        yield ValidateOwn(required_only=True)


def _counter(tool: str, state: _State | None, counted: Many[_Condition]) -> Rule:
    if state is None:
        raise PolicyError("a condition on 'state.' needs a 'state' block in the same rule")
    path = f"state.{'_global' if tool == '*' else tool}.{state.counter}"
    if [(c.path, c.op) for c in counted] not in ([(path, "lt")], [(path, "lte")]):
        raise PolicyError(f"'state' needs exactly one 'lt' or 'lte' condition, on {path!r}")
    bound = parsing.number(counted[0].value, 1, parsing.MAX_AMOUNT)
    most = math.floor(bound) if counted[0].op == "lte" else math.ceil(bound) - 1
    if most == 0:
        raise PolicyError("'lt 1' admits no call, since the call itself is counted; use 'lte'")
    if state.model_fields_set >= {"increment", "increment_from"}:
        raise PolicyError("'state' takes 'increment' or 'increment_from', not both")
    cost = state.increment_from or state.increment or 1  # Intercept takes 0 for "not set"
    return limit(quota(most, state.window), "global", path, cost)
