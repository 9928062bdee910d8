"""Translates a policy in the `rules` format of PolicyLayer's Intercept into our rules."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from .._conditions import condition as conditions
from .._conditions import words
from .._rules import rules
from .._rules.rules import Attached, Rule, is_pattern
from .._values import PolicyError
from . import model, native
from .model import one_of, optional
from .problems import Many, Model, Problems


class _Condition(Model):
    path: model.Text
    op: model.Op
    value: model.Value = optional()

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        if not self.on_state():
            self.built()
        return self

    def on_state(self) -> bool:
        return self.path.startswith("state.")

    def built(self) -> conditions.Condition:
        return conditions.condition(self.path, self.op, self.value, False)


class _Quota(Model):
    max: model.Amount
    window: model.Window


def _rate(value: object) -> object:
    if isinstance(value, dict):
        return value
    amount, seconds = words.rate(value)
    return {"max": amount, "window": seconds}


class _State(Model):
    counter: model.Name
    window: model.Window
    increment: model.Cost = 1
    increment_from: model.OnePath = optional()


class _Validate(Model):
    required_args: bool


class _Rule(Model):
    name: model.Text = optional()
    action: Annotated[str, one_of("evaluate", *model.ACTIONS)] = "evaluate"
    reason: model.Text = optional()
    on_deny: model.Text = optional()
    conditions: Many[_Condition] = Field(default_factory=list)
    rate_limit: Annotated[_Quota, BeforeValidator(_rate)] = optional()
    state: _State = optional()
    check: _Validate = optional("validate")


class _Entry(Model):
    rules: list[Any] = Field(default_factory=list)


class _Outline(model.Header):
    default: model.Default = "allow"
    tools: dict[model.Name, Any]


def recognises(data: dict[str, Any]) -> bool:
    return any(isinstance(e, dict) and "rules" in e for e in native.tools_in(data).values())


def translate(data: dict[str, Any], problems: Problems) -> tuple[str, list[Attached]]:
    outline = problems.parse(_Outline, data, ())
    attached = native.hidden(outline, problems)
    for tool, written in native.tools_in(data).items():
        target = None if tool == "*" else tool
        if is_pattern(target):
            problems.add(
                ("tools", tool), "the 'rules' format has no patterns, other than '*' alone"
            )
        if target is not None:
            attached.append((target, rules.Allow(where=problems.where(("tools", tool)))))
        entry = problems.parse(_Entry, written, ("tools", tool))
        for i, item in enumerate(entry.rules if entry else []):
            place = ("tools", tool, "rules", i)
            if (source := problems.parse(_Rule, item, place)) is None:
                continue
            reason, where = source.on_deny or source.reason, problems.where(place)
            with problems.at(place):
                for rule in _rules(tool, source):
                    attached.append((target, dataclasses.replace(rule, reason=reason, where=where)))
    return outline.default if outline else "deny", attached


def _rules(tool: str, source: _Rule) -> Iterator[Rule]:
    checks = source.conditions or source.rate_limit or source.state or source.check
    if source.action in ("deny", "require_approval"):
        if checks:
            raise PolicyError(f"the action '{source.action}' cannot be combined with other checks")
        yield rules.Deny() if source.action == "deny" else rules.Approval()
    if source.action == "evaluate" and not checks:
        raise PolicyError("this rule checks nothing; add conditions, a rate_limit or an action")
    if source.action == "allow" and tool == "*":
        raise PolicyError("'*' allows nothing; set 'default' to 'allow'")
    if source.rate_limit:
        if source.conditions or source.state:
            raise PolicyError("'rate_limit' cannot share a rule with 'conditions' or 'state'")
        meter = rules.quota(source.rate_limit.max, source.rate_limit.window)
        yield rules.limit(meter, "global", None, 1, None, None)
    if (counted := [c for c in source.conditions if c.on_state()]) or source.state:
        yield _counter(tool, source.state, counted)
    if plain := tuple(c.built() for c in source.conditions if not c.on_state()):
        yield rules.Require(plain)
    if source.check and source.check.required_args:
        yield rules.ValidateOwn(required_only=True)


def _counter(tool: str, state: _State | None, counted: Many[_Condition]) -> Rule:
    if state is None:
        raise PolicyError("a condition on 'state.' needs a 'state' block in the same rule")
    path = f"state.{'_global' if tool == '*' else tool}.{state.counter}"
    if [(c.path, c.op) for c in counted] not in ([(path, "lt")], [(path, "lte")]):
        raise PolicyError(f"'state' needs exactly one 'lt' or 'lte' condition, on {path!r}")
    bound = words.number(counted[0].value, 1, words.MAX_AMOUNT)
    most = math.floor(bound) if counted[0].op == "lte" else math.ceil(bound) - 1
    if most == 0:
        raise PolicyError("'lt 1' admits no call, since the call itself is counted; use 'lte'")
    if state.model_fields_set >= {"increment", "increment_from"}:
        raise PolicyError("'state' takes 'increment' or 'increment_from', not both")
    cost = state.increment_from or state.increment
    return rules.limit(rules.quota(most, state.window), "global", path, cost, None, None)
