"""The form that each kind of rule, and each kind of condition, has in a policy file."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, PrivateAttr, ValidationInfo, WrapValidator, model_validator

from .._conditions import parsing, validators
from .._conditions.condition import Condition, parse_condition, parse_operands
from .._engine.rule import Rule
from .._rules.access import DenyIf, Require
from .._rules.approval import RequireApproval, parse_timeout
from .._rules.confirm import Confirm
from .._rules.history.after import AfterCondition, after_condition
from .._rules.limits.counts import parse_per
from .._rules.limits.in_flight import max_in_flight
from .._rules.limits.rates import bucket, limit, quota
from .._rules.max_result import MaxResult
from .._rules.time_limit import TimeLimit
from .._rules.validate import validate
from .._values import After, PolicyError
from .forms import (
    PATH,
    SECONDS,
    Amount,
    Form,
    Many,
    Model,
    Name,
    OnePath,
    Op,
    Parsing,
    Seconds,
    Value,
    Window,
    as_written,
    checked,
    one_of,
    one_value,
    optional,
    shorthand,
    switch,
)

_SECONDS_OR_UNIT = [{"enum": list(parsing.WINDOWS)}, {"type": "number", "exclusiveMinimum": 0}]


def _one_or_more(item: dict[str, Any]) -> list[dict[str, Any]]:
    return [item, {"type": "array", "items": item, "minItems": 1}]


def _unchecked(**json_schema: Any) -> Any:
    """For a key that is checked with the others, when the condition is built."""
    return as_written(lambda value: value is not None or parsing.text(value), **json_schema)


class ComparisonForm(Model):
    path: Annotated[object, as_written(parse_operands, anyOf=_one_or_more(PATH))]
    op: Op
    value: Value = optional()
    value_from: OnePath = optional()
    optional: bool = False

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        self.built()
        return self

    def built(self) -> Condition:
        return parse_condition(self.path, self.op, self.value, self.optional, self.value_from)


class AfterForm(Model):
    """An earlier call of some tool, perhaps with the same value."""

    after: Annotated[Any, _unchecked(anyOf=_one_or_more({"type": "string"}))]
    window: Annotated[float, checked(parsing.window, anyOf=_SECONDS_OR_UNIT)]
    same: Annotated[Any, _unchecked(**PATH)] = optional()
    same_from: Annotated[Any, _unchecked(anyOf=_one_or_more({"type": "string"}))] = optional()
    scope: Annotated[Any, one_of(*parsing.SCOPES)] = "caller"
    server: Annotated[Any, _unchecked(type="string")] = optional()
    optional: bool = False
    _built: AfterCondition = PrivateAttr()

    @model_validator(mode="after")
    def _build(self, info: ValidationInfo[Parsing]) -> Self:
        self._built = after_condition(After(**dict(self)), info.context.expand)
        return self

    def built(self) -> Condition:
        return self._built


def _by_its_keys(
    value: object, _: Callable[[Any], object], info: ValidationInfo[Parsing]
) -> ComparisonForm | AfterForm:
    """A plain union would report what is wrong with it as either kind."""
    is_after = isinstance(value, dict) and not value.keys().isdisjoint({"after", "same", "window"})
    return (AfterForm if is_after else ComparisonForm).model_validate(value, context=info.context)


ConditionForm = Annotated[ComparisonForm | AfterForm, WrapValidator(_by_its_keys)]


def built(conditions: list[ConditionForm]) -> tuple[Condition, ...]:
    return tuple(form.built() for form in conditions)


class RequireForm(Form):
    conditions: Annotated[Many[ConditionForm], Field(min_length=1)]

    def rule(self) -> Rule:
        return Require(conditions=built(self.conditions))


class DenyIfForm(Form):
    conditions: Many[ConditionForm]

    def rule(self) -> Rule:
        return DenyIf(conditions=built(self.conditions))


Cost = Annotated[int, checked(parsing.cost, type="number", minimum=0)]
PerKey = Annotated[str, as_written(parse_per, anyOf=[PATH, {"const": "args"}])]
Rate = Annotated[str, as_written(parsing.rate, type="string", pattern="^[0-9]+ ?(/|per )")]


class LimitForm(Form):
    """`max` and `window` make a quota; `rate` and `burst` make a token bucket."""

    model_config = ConfigDict(
        json_schema_extra={"oneOf": [{"required": ["max", "window"]}, {"required": ["rate"]}]}
    )

    max: Amount = optional()
    window: Window = optional()
    rate: Rate = optional()
    burst: Amount = optional()
    scope: Annotated[str, one_of(*parsing.SCOPES)] = "caller"
    counter: Name = optional()
    increment: Cost = optional()
    increment_from: OnePath = optional()
    increment_default: Cost = optional()
    per: PerKey = optional()
    refund: bool = False
    wait: Seconds = optional()

    @model_validator(mode="after")
    def _enforceable(self) -> Self:
        self.rule()
        return self

    def rule(self) -> Rule:
        given = self.model_fields_set
        shape = given & {"max", "window", "rate", "burst"}
        if shape not in ({"max", "window"}, {"rate"}, {"rate", "burst"}):
            raise PolicyError("a limit needs 'max' and 'window', or else 'rate' (and 'burst')")
        if given >= {"increment", "increment_from"}:
            raise PolicyError("a limit takes 'increment' or 'increment_from', not both")
        meter = quota(self.max, self.window) if self.max else bucket(self.rate, self.burst)
        cost = self.increment_from or (1 if self.increment is None else self.increment)
        terms = self.scope, self.counter, cost, self.increment_default, self.per
        return limit(meter, *terms, self.refund, self.wait)


RateLimitKey = Annotated[LimitForm, one_value("rate", parsing.rate, Rate | LimitForm)]


class MaxInFlightForm(Form):
    max: Amount
    scope: Annotated[str, one_of(*parsing.SCOPES)] = "caller"
    counter: Name = optional()
    per: PerKey = optional()
    wait: Seconds = optional()

    def rule(self) -> Rule:
        return max_in_flight(self.max, self.scope, self.counter, self.per, self.wait)


MaxInFlightKey = Annotated[
    MaxInFlightForm, one_value("max", parsing.amount, Amount | MaxInFlightForm)
]


class ConfirmForm(Form):
    flag: Annotated[str, checked(parsing.flag, type="string", minLength=1)] = "confirm"

    def rule(self) -> Rule:
        return Confirm(self.flag)


ConfirmKey = Annotated[ConfirmForm | None, shorthand(switch, bool | ConfirmForm)]


def _usable_schema(value: object) -> None:
    if not isinstance(value, dict):
        raise PolicyError("expected a JSON Schema object")
    validators.for_schema(value)


class ValidateForm(Form):
    json_schema: Annotated[object, as_written(_usable_schema, type="object")] = optional("schema")

    def rule(self) -> Rule:
        return validate(self.json_schema)


ValidateKey = Annotated[ValidateForm | None, shorthand(switch, bool | ValidateForm)]


class ApprovalForm(Form):
    conditions: Many[ConditionForm] = Field(default_factory=list)
    timeout: Annotated[float | None, checked(parse_timeout, anyOf=[SECONDS, {"type": "null"}])] = (
        300
    )

    def rule(self) -> Rule:
        return RequireApproval(conditions=built(self.conditions), timeout=self.timeout)


ApprovalKey = Annotated[ApprovalForm | None, shorthand(switch, bool | ApprovalForm)]


class TimeLimitForm(Form):
    seconds: Seconds

    def rule(self) -> Rule:
        return TimeLimit(self.seconds)


TimeLimitKey = Annotated[
    TimeLimitForm, one_value("seconds", parsing.seconds, Seconds | TimeLimitForm)
]


class RedactForm(Form):
    patterns: Many[str] = Field(default_factory=list)
    keys: Many[str] = Field(default_factory=list)
    defaults: bool = True

    @model_validator(mode="after")
    def _usable(self) -> Self:
        self.rule()
        return self

    def rule(self) -> Rule:
        from .._rules.redact.rule import redact  # it compiles many patterns as it is imported

        return redact(self.patterns, self.keys, self.defaults)


RedactKey = Annotated[RedactForm | None, shorthand(switch, bool | RedactForm)]


class MaxResultForm(Form):
    max: Amount

    def rule(self) -> Rule:
        return MaxResult(self.max)


MaxResultKey = Annotated[MaxResultForm, one_value("max", parsing.amount, Amount | MaxResultForm)]
