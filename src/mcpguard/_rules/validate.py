"""`validate`: all the arguments, against a schema, a model, or a function of the user's."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Annotated

import pydantic

from .._conditions import validators
from .._conditions.arguments import Arguments, alias_of
from .._conditions.paths import Path, Schema, for_last_schema, properties
from .._engine.arguments import NEED_SCHEMA
from .._engine.check import Check
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._observe.log import log
from .._refusal import Refusal, broken
from .._values import PolicyError
from .forms import Form, as_written, optional, shorthand, switch
from .user_code import FAILED, Predicate, consult


class _OfAllArguments(Rule):
    @property
    def reads_all(self) -> bool:
        return True

    def _refusal(self, wrong: str) -> Refusal:
        return Refusal("invalid_arguments", self.reason or wrong, self.where)


@dataclass(frozen=True)
class Validate(_OfAllArguments):
    source: Schema | type[pydantic.BaseModel]
    validator: validators.Validator = field(repr=False, compare=False)

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        def validate(check: Check) -> None:
            wrong = self.validator(check.arguments)
            if wrong:
                raise self._refusal(wrong)

        yield Step(Stage.VALIDATE, validate)

    def checked_names(self) -> Iterable[Path]:
        if isinstance(self.source, dict):
            names = [*properties(self.source), *self.source.get("required", ())]
        else:
            names = [alias_of(field) or name for name, field in self.source.model_fields.items()]
        return [Path((name,)) for name in names]


@dataclass(frozen=True)
class ValidateOwn(_OfAllArguments):
    """Validates against the tool's own input schema, which only a call can supply."""

    required_only: bool = False

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        validator_for = for_last_schema(
            _for_required if self.required_only else validators.for_tool
        )

        def validate(check: Check) -> None:
            if check.schema is None:
                raise Refusal("guard_error", "The tool's input schema is not known", self.where)
            wrong = validator_for(check.schema)(check.arguments)
            if wrong:
                raise self._refusal(wrong)

        yield NEED_SCHEMA
        yield Step(Stage.VALIDATE, validate)


@dataclass(frozen=True)
class ValidateWith(_OfAllArguments):
    predicate: Predicate

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        async def validate(check: Check) -> None:
            answer = await consult(self.predicate, check.call(), self)
            if answer is False:
                raise self._refusal(FAILED)
            if answer is not True:
                log.error("guard_error", rule=self.where, returned=type(answer).__name__)
                raise broken(self.where)

        yield Step(Stage.CONSULT, validate)


def validate(validator: object) -> Rule:
    if validator is None or validator is True:
        return ValidateOwn()
    if isinstance(validator, type) and issubclass(validator, pydantic.BaseModel):
        return Validate(validator, validators.for_model(validator))
    if isinstance(validator, Mapping):
        schema = dict(validator)
        return Validate(schema, validators.for_schema(schema))
    if callable(validator) and not isinstance(validator, type):
        return ValidateWith(validator)
    raise PolicyError("a validator is a pydantic model, a JSON Schema or a function of the call")


def _for_required(schema: Schema) -> validators.Validator:
    def check(arguments: Arguments) -> str | None:
        missing = [name for name in schema.get("required", ()) if arguments.get(name) is None]
        return f"args.{missing[0]} must be present" if missing else None

    return check


def _usable_schema(value: object) -> None:
    if not isinstance(value, dict):
        raise PolicyError("expected a JSON Schema object")
    validators.for_schema(value)


class ValidateForm(Form):
    json_schema: Annotated[object, as_written(_usable_schema, type="object")] = optional("schema")

    def rule(self) -> Rule:
        return validate(self.json_schema)


ValidateKey = Annotated[ValidateForm | None, shorthand(switch, bool | ValidateForm)]
