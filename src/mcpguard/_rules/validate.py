"""`validate`: checks all the arguments against a schema, a model, or a function of the user's."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import pydantic

from .._conditions import validators
from .._conditions.arguments import Arguments, alias_of
from .._conditions.paths import Path, Schema, cached_by_schema, paths_in
from .._engine.check import Check
from .._engine.mistakes import Mistake
from .._engine.rule import Context, Rule, Target
from .._engine.steps import Stage, Step
from .._observe.log import log
from .._refusal import Refusal, broken
from .._values import Call, PolicyError, Refuse

Predicate = Callable[[Call], object]

_FAILED = "A check of the arguments failed"


class _OnAllArguments(Rule):
    @property
    def reads_all(self) -> bool:
        return True

    def restricts(self, target: Target) -> bool:
        return True

    def _refusal(self, wrong: str) -> Refusal:
        return Refusal("invalid_arguments", self.reason or wrong, self.where)


@dataclass(frozen=True)
class Validate(_OnAllArguments):
    """Validates against the author's own JSON Schema or model."""

    source: Schema | type[pydantic.BaseModel]
    validator: validators.Validator = field(repr=False, compare=False)
    mistake: str | None = field(default=None, repr=False, compare=False)

    def steps(self, context: Context) -> Iterator[Step]:
        def validate(check: Check) -> None:
            if wrong := self.validator(check.arguments):
                raise self._refusal(wrong)

        yield Step(Stage.VALIDATE, validate)

    def checked_names(self) -> Iterable[Path]:
        if isinstance(self.source, dict):
            return paths_in(self.source)
        try:
            return paths_in(self.source.model_json_schema())
        except pydantic.PydanticUserError:  # one of its types has no schema
            fields = self.source.model_fields.items()
            return [Path((alias_of(field) or name,)) for name, field in fields]

    def mistakes(self) -> Iterator[Mistake]:
        yield from super().mistakes()
        if self.mistake is not None:
            yield Mistake("schema_mistake", self.where, self.mistake, {})


@dataclass(frozen=True)
class ValidateOwn(_OnAllArguments):
    """Validates against the tool's own input schema, which only a call can supply."""

    required_only: bool = False

    reads_schema = True

    def restricts(self, target: Target) -> bool:
        return False  # the server asks as much

    def steps(self, context: Context) -> Iterator[Step]:
        make = _for_required if self.required_only else validators.for_tool
        validator_for = cached_by_schema(make)

        def validate(check: Check) -> None:
            if check.schema is None or check.schema is check.route.outline:
                raise Refusal("guard_error", "The tool's input schema is not known", self.where)
            if wrong := validator_for(check.schema)(check.arguments):
                raise self._refusal(wrong)

        yield Step(Stage.VALIDATE, validate)


@dataclass(frozen=True)
class ValidateWith(_OnAllArguments):
    """Validates with a function of the call, which must return exactly True."""

    predicate: Predicate

    def steps(self, context: Context) -> Iterator[Step]:
        async def validate(check: Check) -> None:
            answer = await consult(self.predicate, check, self)
            if answer is False:
                raise self._refusal(_FAILED)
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
        return Validate(schema, validators.for_schema(schema), validators.mistake_in(schema))
    if callable(validator) and not isinstance(validator, type):
        return ValidateWith(validator)
    raise PolicyError("a validator is a pydantic model, a JSON Schema or a function of the call")


async def consult(predicate: Predicate, check: Check, rule: Rule) -> object:
    """Call a user's function for a rule. Whatever goes wrong in it refuses the call."""
    call = check.as_call()
    try:
        answer = predicate(call)
        return await answer if inspect.isawaitable(answer) else answer
    except Refuse as refuse:
        reason = str(refuse) or rule.reason or _FAILED
        is_denial = refuse.code == "denied"
        raise Refusal("denied" if is_denial else "invalid_arguments", reason, rule.where) from None
    except Exception:
        log.exception("guard_error", rule=rule.where)
        raise broken(rule.where) from None


def _for_required(schema: Schema) -> validators.Validator:
    def check(arguments: Arguments) -> str | None:
        missing = [name for name in schema.get("required", ()) if arguments.get(name) is None]
        return f"args.{missing[0]} must be present" if missing else None

    return check
