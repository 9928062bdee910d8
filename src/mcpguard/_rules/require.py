"""`require`: the call is refused unless every condition holds."""

from collections.abc import Iterator
from typing import Annotated, cast

from pydantic import Field

from .._conditions.condition import Condition
from .._conditions.fact_condition import FactCondition
from .._conditions.paths import Unjudgeable
from .._engine.arguments import RAISE_DOUBT, doubt
from .._engine.check import Check
from .._engine.history import history_of
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._refusal import Refusal
from .after import Earlier
from .condition_forms import ConditionForm, built
from .forms import Form, Many


class Require(Rule):
    widens = True

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        for condition in self.conditions:
            if isinstance(condition, Condition):
                yield self._on_arguments(condition)
            elif isinstance(condition, FactCondition):
                yield self._on_facts(condition)
                yield RAISE_DOUBT
            else:
                yield from self._on_history(cast(Earlier, condition))

    def _on_arguments(self, condition: Condition) -> Step:
        def require(check: Check) -> None:
            try:
                if condition.judge(check, all):
                    return
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), self.where) from None
            demand = condition.demand
            if condition.op != "exists" and condition.is_absent(check.arguments):
                demand += ", and is missing"
            raise Refusal("invalid_arguments", self.reason or demand, self.where)

        return Step(Stage.REQUIRE, require)

    def _on_facts(self, condition: FactCondition) -> Step:
        """What the model cannot mend is a denial, so this runs among the denials."""
        # It does not tell the model which other callers, or which roles, would be let in.
        is_time = any(fact.is_time for fact in condition.facts)
        denial = condition.demand if is_time else "The policy does not allow it for this caller"

        def require(check: Check) -> None:
            try:
                if condition.judge(check, all):
                    return
                if not condition.can_be_mended(check):
                    raise Refusal("denied", self.reason or denial, self.where)
                reason = self.reason or condition.demand
            except Unjudgeable as problem:
                reason = str(problem)
            doubt(check, Refusal("invalid_arguments", reason, self.where))

        return Step(Stage.DENY_IF, require)

    def _on_history(self, condition: Earlier) -> Iterator[Step]:
        """Arguments that cannot be judged come first, since calling another tool will not help."""

        def judgeable(check: Check) -> None:
            problem = history_of(check).wanted[condition.name, True]
            if isinstance(problem, Unjudgeable):
                raise Refusal("invalid_arguments", str(problem), self.where)

        def require(check: Check) -> None:
            if not condition.judge(check, all):
                reason = self.reason or condition.advice(check)
                raise Refusal("prerequisite_missing", reason, self.where)

        if condition.same is not None:
            yield Step(Stage.REQUIRE, judgeable)
        yield Step(Stage.PREREQUISITE, require)


class RequireForm(Form):
    conditions: Annotated[Many[ConditionForm], Field(min_length=1)]

    def rule(self) -> Rule:
        return Require(conditions=built(self.conditions))
