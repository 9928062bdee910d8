"""`require_approval`: a person says yes to this very call."""

import dataclasses
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from .._conditions import words
from .._conditions.paths import Unjudgeable
from .._engine import charging
from .._engine.check import Approvable, Check
from .._engine.engine import Afresh
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._refusal import Refusal
from .condition_forms import ConditionForm, built
from .deny_if import all_match
from .forms import SECONDS, Form, Many, checked, shorthand, switch
from .user_code import Predicate, consult


@dataclass(frozen=True)
class Approval(Rule):
    when: Predicate | None = None
    timeout: float | None = 300

    @property
    def reads_all(self) -> bool:
        return True  # the person does

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        question = Approvable(self.timeout, self.reason, self.where)

        def match(check: Check) -> Awaitable[None] | None:
            try:
                matched = all_match(self.conditions, check)
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), self.where) from None
            if not matched or check.settled.yes is not None:
                return None
            if self.when is not None:
                return unless_exempt(check, self.when)
            check.questions += (question,)
            return None

        async def unless_exempt(check: Check, when: Predicate) -> None:
            if await consult(when, check.call(), self) is not False:
                check.questions += (question,)

        yield Step(Stage.MATCH_APPROVAL, match)
        yield _ASK


def _ask_if_needed(check: Check) -> Awaitable[None] | None:
    return _ask(check) if check.questions else None


async def _ask(check: Check) -> None:
    """One question serves all the rules that match. Nobody is asked what a limit would refuse."""
    engine = check.engine
    if engine.shadow:  # the call goes on as it would after a yes
        engine.note_in_shadow(check, _unasked(check))
        return
    waiting = charging.take(check, spend=False)
    if waiting is not None:
        await waiting
    if check.route.dry_run:
        raise _unasked(check)
    await engine.approvals.obtain(check.call(), check.questions, check.route.connection)
    raise Afresh(dataclasses.replace(check.settled, yes=check.given, started=check.started))


def _unasked(check: Check) -> Refusal:
    return Refusal("approval_required", "It needs a person's approval", check.questions[0].where)


_ASK = Step(Stage.ASK, _ask_if_needed, shared=True)


def timeout_of(value: object) -> float | None:
    return None if value is None else words.seconds(value)


class ApprovalForm(Form):
    conditions: Many[ConditionForm] = Field(default_factory=list)
    timeout: Annotated[float | None, checked(timeout_of, anyOf=[SECONDS, {"type": "null"}])] = 300

    def rule(self) -> Rule:
        return Approval(conditions=built(self.conditions), timeout=self.timeout)


ApprovalKey = Annotated[ApprovalForm | None, shorthand(switch, bool | ApprovalForm)]
