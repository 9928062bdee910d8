"""The parts from which each kind of rule builds its form in a policy file, as pydantic models.
The loader and the JSON Schema both use them.

A key that may be left out has the default None, yet refuses a written null: in YAML that is a
line whose value was forgotten.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Self, TypeVar

import pydantic
from pydantic import BeforeValidator, Field, model_validator
from pydantic_core import core_schema

from .._conditions import parsing
from .._conditions.condition import parse_operator
from .._conditions.facts import single_operand
from .._conditions.operators import OPERATORS
from .._engine.rule import Rule
from .._values import PolicyError

T = TypeVar("T")

MAX_PROBLEMS = 500

SECONDS = {"type": "number", "exclusiveMinimum": 0}
PATH = {"type": "string", "pattern": r"^(args\.|caller\.|time\.|server$)"}


@dataclass
class Parsing:
    """What the forms of one part of a file share while pydantic reads them."""

    expand: Callable[[str], Sequence[str]]
    """The members of a group, or else the name itself."""
    failures: int = 0


class Model(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(strict=True, extra="forbid", defer_build=True)


def checked(parse: Callable[[Any], object], **json_schema: Any) -> Any:
    """Field metadata: `parse` alone judges the value, and editors are given `json_schema`."""
    return pydantic.GetPydanticSchema(
        lambda source, handler: core_schema.no_info_plain_validator_function(parse),
        lambda schema, handler: dict(json_schema),
    )


def as_written(parse: Callable[[Any], object], **json_schema: Any) -> Any:
    """For a value that its rule's builder parses: checking it here too gives the key's place."""

    def check(value: object) -> object:
        parse(value)
        return value

    return checked(check, **json_schema)


def optional(alias: str | None = None) -> Any:
    return Field(default_factory=lambda: None, alias=alias)


def one_of(*valid: str) -> Any:
    return checked(lambda value: parsing.keyword(value, valid), enum=list(valid))


def shorthand(expand: Callable[[Any], object], spellings: Any) -> BeforeValidator:
    """Field metadata for a form that has a short spelling too. `spellings` is the type of both."""
    return BeforeValidator(expand, json_schema_input_type=spellings)


def one_value(key: str, parse: Callable[[Any], object], written: Any) -> BeforeValidator:
    """Field metadata for a form that may be written as the value of one key alone."""

    def expand(value: object) -> object:
        if isinstance(value, dict):
            return value
        parse(value)  # here, so that a mistake is not reported under a key that nobody wrote
        return {key: value}

    return shorthand(expand, written)


def switch(value: object) -> object:
    """`true` is a form with its defaults, and `false` is no rule."""
    if isinstance(value, bool):
        return {} if value else None
    if not isinstance(value, dict):
        wanted = "true or false, without quotes, or an object"
        raise PolicyError(f"expected {wanted}, not {parsing.shown(value)}")
    return value


def _unless_flooded(
    item: object, parse: Callable[[Any], object], info: pydantic.ValidationInfo[Parsing]
) -> object:
    """pydantic keeps every error, and a few YAML aliases can make millions."""
    try:
        return item if info.context.failures > MAX_PROBLEMS else parse(item)
    except pydantic.ValidationError:
        info.context.failures += 1
        raise


def _not_null(value: object) -> object:
    if value is None:
        raise PolicyError("this is empty or null; use 'exists' to test for absence")
    return value


Many = list[Annotated[T, pydantic.WrapValidator(_unless_flooded)]]
Name = Annotated[str, checked(parsing.name, type="string", minLength=1)]
Text = Annotated[str, checked(parsing.reason, type="string", minLength=1)]
Amount = Annotated[int, checked(parsing.amount, type="integer", minimum=1)]
Seconds = Annotated[float, checked(parsing.seconds, **SECONDS)]
Window = Annotated[float, checked(parsing.window, anyOf=[{"enum": list(parsing.WINDOWS)}, SECONDS])]
OnePath = Annotated[str, as_written(single_operand, **PATH)]
Op = Annotated[str, checked(parse_operator, enum=list(OPERATORS))]
Value = Annotated[object, checked(_not_null, **{"not": {"type": "null"}})]


class Reasoned(Model):
    reason: Text = optional()
    on_deny: Text = optional()

    @model_validator(mode="after")
    def _one_reason(self) -> Self:
        if self.reason and self.on_deny:
            raise PolicyError("'reason' and 'on_deny' mean the same; keep one")
        return self


class Form(Reasoned):
    def rule(self) -> Rule:
        """The rule that this form stands for. The loader adds its reason and its place."""
        raise NotImplementedError
