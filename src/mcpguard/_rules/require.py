"""`require`: the call is refused unless every condition holds."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from .._conditions.condition import Condition
from .._conditions.paths import Unjudgeable
from .._engine.check import Check
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._values import Refusal
from .forms import ConditionForm, Form, Many, built


class Require(Rule):
    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        return map(self._step, self.conditions)

    def _step(self, condition: Condition) -> Step:
        def require(check: Check) -> None:
            try:
                if condition.judge(check.arguments, all, check.route.local):
                    return
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), self.where) from None
            demand = condition.demand
            if condition.op != "exists" and condition.is_absent(check.arguments):
                demand += ", and is missing"
            raise Refusal("invalid_arguments", self.reason or demand, self.where)

        return Step(Stage.REQUIRE, require)


class RequireForm(Form):
    conditions: Annotated[Many[ConditionForm], Field(min_length=1)]

    def rule(self) -> Rule:
        return Require(conditions=built(self.conditions))
