"""Version 1 of the policy file, as pydantic models. The loader and the JSON Schema both use them.

A key that may be left out has the default None, yet refuses a written null: in YAML that is a
line whose value was forgotten.
"""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from .._conditions import condition as conditions
from .._conditions import validators, words
from .._conditions.operators import OPERATORS
from .._rules import rules
from .._values import PolicyError
from .problems import Many, Model, checked

ACTIONS = ("allow", "deny", "require_approval")

_SECONDS = {"type": "number", "exclusiveMinimum": 0}
_PATH = {"type": "string", "pattern": r"^args\."}
_PATHS = {"type": "array", "items": _PATH, "minItems": 1}


def optional(alias: str | None = None) -> Any:
    return Field(default_factory=lambda: None, alias=alias)


def one_of(*valid: str) -> Any:
    return checked(lambda value: words.keyword(value, valid), enum=list(valid))


def _as_written(parse: Callable[[Any], object], **json_schema: Any) -> Any:
    """For a value that its rule's builder parses: checking it here too gives the key's place."""
    return checked(lambda value: (parse(value), value)[1], **json_schema)


def _version(value: object) -> None:
    if isinstance(value, bool) or value not in ("1", 1):
        raise PolicyError(f'this release reads version "1", not {words.shown(value)}')


def _not_null(value: object) -> object:
    if value is None:
        raise PolicyError("this is empty or null; use 'exists' to test for absence")
    return value


Version = Annotated[object, checked(_version, enum=["1", 1])]
Default = Annotated[str, one_of("allow", "deny")]
Name = Annotated[str, checked(words.name, type="string", minLength=1)]
Text = Annotated[str, checked(words.reason, type="string", minLength=1)]
Amount = Annotated[int, checked(words.amount, type="integer", minimum=1)]
Cost = Annotated[int, checked(words.cost, type="number", minimum=0)]
OnePath = Annotated[str, _as_written(rules.single_path, **_PATH)]
Window = Annotated[float, checked(words.window, anyOf=[{"enum": list(words.WINDOWS)}, _SECONDS])]
Rate = Annotated[str, _as_written(words.rate, type="string", pattern="^[0-9]+ ?(/|per )")]
Op = Annotated[str, checked(conditions.operator_name, enum=list(OPERATORS))]
Value = Annotated[object, checked(_not_null, **{"not": {"type": "null"}})]


class Reasoned(Model):
    reason: Text = optional()
    on_deny: Text = optional()

    @model_validator(mode="after")
    def _one_reason(self) -> Self:
        if self.reason and self.on_deny:
            raise PolicyError("'reason' and 'on_deny' mean the same; keep one")
        return self


class Condition(Model):
    path: Annotated[object, _as_written(conditions.parse_paths, anyOf=[_PATH, _PATHS])]
    op: Op
    value: Value = optional()
    optional: bool = False

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        self.built()
        return self

    def built(self) -> conditions.Condition:
        return conditions.condition(self.path, self.op, self.value, self.optional)


class DenyIf(Reasoned):
    conditions: Many[Condition]


class Require(Reasoned):
    conditions: Annotated[Many[Condition], Field(min_length=1)]


class Limit(Reasoned):
    """`max` and `window` make a quota; `rate` and `burst` make a token bucket."""

    model_config = ConfigDict(
        json_schema_extra={"oneOf": [{"required": ["max", "window"]}, {"required": ["rate"]}]}
    )

    max: Amount = optional()
    window: Window = optional()
    rate: Rate = optional()
    burst: Amount = optional()
    scope: Annotated[str, one_of(*words.SCOPES)] = "caller"
    counter: Name = optional()
    increment: Cost = optional()
    increment_from: OnePath = optional()
    increment_default: Cost = optional()
    per: OnePath = optional()

    @model_validator(mode="after")
    def _enforceable(self) -> Self:
        self.built()
        return self

    def built(self) -> rules.Limit:
        given = self.model_fields_set
        shape = given & {"max", "window", "rate", "burst"}
        if shape not in ({"max", "window"}, {"rate"}, {"rate", "burst"}):
            raise PolicyError("a limit needs 'max' and 'window', or else 'rate' (and 'burst')")
        if given >= {"increment", "increment_from"}:
            raise PolicyError("a limit takes 'increment' or 'increment_from', not both")
        meter = (
            rules.quota(self.max, self.window) if self.max else rules.bucket(self.rate, self.burst)
        )
        cost = self.increment_from or (1 if self.increment is None else self.increment)
        return rules.limit(meter, self.scope, self.counter, cost, self.increment_default, self.per)


class Confirm(Reasoned):
    flag: Annotated[str, checked(words.flag, type="string", minLength=1)] = "confirm"


def _schema(value: object) -> None:
    if not isinstance(value, dict):
        raise PolicyError("expected a JSON Schema object")
    validators.for_schema(value)


class Validate(Reasoned):
    json_schema: Annotated[object, _as_written(_schema, type="object")] = optional("schema")


def _timeout(value: object) -> float | None:
    return None if value is None else words.seconds(value)


class Approval(Reasoned):
    conditions: Many[Condition] = Field(default_factory=list)
    timeout: Annotated[float | None, checked(_timeout, anyOf=[_SECONDS, {"type": "null"}])] = 300


def _shorthand(expand: Callable[[Any], object], written: Any) -> BeforeValidator:
    return BeforeValidator(expand, json_schema_input_type=written)


def _switch(value: object) -> object:
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict):
        wanted = "true or false, without quotes, or an object"
        raise PolicyError(f"expected {wanted}, not {words.shown(value)}")
    return value


def _rate(value: object) -> object:
    if isinstance(value, dict):
        return value
    words.rate(value)
    return {"rate": value}


class Entry(Reasoned):
    """The rules for a tool, a pattern or all tools."""

    action: Annotated[str, one_of(*ACTIONS)] = optional()
    require: Many[Require] = Field(default_factory=list)
    deny_if: Many[DenyIf] = Field(default_factory=list)
    limits: Many[Limit] = Field(default_factory=list)
    rate_limit: Annotated[Limit, _shorthand(_rate, Rate | Limit)] = optional()
    confirm: Annotated[Confirm | None, _shorthand(_switch, bool | Confirm)] = optional()
    check: Annotated[Validate | None, _shorthand(_switch, bool | Validate)] = optional("validate")
    approval: Annotated[Approval | None, _shorthand(_switch, bool | Approval)] = optional()


class Header(Model):
    version: Version
    default: Default
    description: str = optional()
    json_schema: str = optional("$schema")
    hide: Many[Name] = Field(default_factory=list)


class PolicyFile(Header):
    """An mcpguard policy."""

    all_tools: Entry = optional()
    tools: dict[Name, Entry] = Field(default_factory=dict)
