"""The `when` and `unless` of a section in a file."""

from typing import Annotated

from pydantic import Field

from .._conditions.section import SectionCondition, section_condition
from .._values import PolicyError
from .forms import Many, Model, optional, shorthand
from .rule_forms import ConditionForm, built

_SEVERAL_BARE = (
    "several conditions here could mean two things. For an exemption that needs all of them, write "
    "[{conditions: [A, B]}]; for one that needs any, write [{conditions: [A]}, {conditions: [B]}]"
)


class Exemption(Model):
    conditions: Annotated[Many[ConditionForm], Field(min_length=1)]


def _exemptions(value: object) -> object:
    """One bare condition may stand for the list."""
    items = [value] if isinstance(value, dict) else value
    if not isinstance(items, list):
        return items
    bare = [item for item in items if isinstance(item, dict) and "conditions" not in item]
    if bare and len(items) > 1:
        raise PolicyError(_SEVERAL_BARE)
    return [{"conditions": bare}] if bare else items


_OneBare = Annotated[list[ConditionForm], Field(min_length=1, max_length=1)]
_Exemptions = Annotated[Many[Exemption], Field(min_length=1)]


class Conditional(Model):
    when: Annotated[Many[ConditionForm], Field(min_length=1)] = optional()
    unless: Annotated[
        _Exemptions, shorthand(_exemptions, _Exemptions | _OneBare | ConditionForm | Exemption)
    ] = optional()

    def condition(self, where: str) -> SectionCondition:
        if not self.when and not self.unless:
            raise PolicyError("a section needs 'when' or 'unless'; other rules go at the top level")
        unless = tuple(built(exemption.conditions) for exemption in self.unless or ())
        return section_condition(built(self.when or []), unless, where)
