"""A condition in a policy file: one on arguments and facts, or an `after`."""

from collections.abc import Callable
from typing import Annotated, Any, Self

from pydantic import PrivateAttr, ValidationInfo, WrapValidator, model_validator

from .._conditions import words, written
from .._conditions.criterion import Criterion
from .._values import After
from .after import Earlier, earlier
from .forms import PATH, Context, Model, OnePath, Op, Value, as_written, checked, one_of, optional

_SECONDS_OR_UNIT = [{"enum": list(words.WINDOWS)}, {"type": "number", "exclusiveMinimum": 0}]


def _one_or_more(item: dict[str, Any]) -> list[dict[str, Any]]:
    return [item, {"type": "array", "items": item, "minItems": 1}]


def _unchecked(**json_schema: Any) -> Any:
    """For a key that is checked with the others, when the condition is built."""
    return as_written(lambda value: value is not None or words.text(value), **json_schema)


class ComparisonForm(Model):
    path: Annotated[object, as_written(written.parse_operands, anyOf=_one_or_more(PATH))]
    op: Op
    value: Value = optional()
    value_from: OnePath = optional()
    optional: bool = False

    @model_validator(mode="after")
    def _comparable(self) -> Self:
        self.built()
        return self

    def built(self) -> Criterion:
        return written.condition(self.path, self.op, self.value, self.optional, self.value_from)


class AfterForm(Model):
    """An earlier call of some tool, perhaps with the same value."""

    after: Annotated[Any, _unchecked(anyOf=_one_or_more({"type": "string"}))]
    window: Annotated[float, checked(words.window, anyOf=_SECONDS_OR_UNIT)]
    same: Annotated[Any, _unchecked(**PATH)] = optional()
    same_from: Annotated[Any, _unchecked(anyOf=_one_or_more({"type": "string"}))] = optional()
    scope: Annotated[Any, one_of(*words.SCOPES)] = "caller"
    server: Annotated[Any, _unchecked(type="string")] = optional()
    optional: bool = False
    _built: Earlier = PrivateAttr()

    @model_validator(mode="after")
    def _build(self, info: ValidationInfo[Context]) -> Self:
        self._built = earlier(After(**dict(self)), info.context.expand)
        return self

    def built(self) -> Criterion:
        return self._built


def _by_its_keys(
    value: object, _: Callable[[Any], object], info: ValidationInfo[Context]
) -> ComparisonForm | AfterForm:
    """A plain union would report what is wrong with it as either kind."""
    is_after = isinstance(value, dict) and not value.keys().isdisjoint({"after", "same", "window"})
    return (AfterForm if is_after else ComparisonForm).model_validate(value, context=info.context)


ConditionForm = Annotated[ComparisonForm | AfterForm, WrapValidator(_by_its_keys)]


def built(conditions: list[ConditionForm]) -> tuple[Criterion, ...]:
    return tuple(form.built() for form in conditions)
