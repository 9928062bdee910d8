"""`require_confirm`: a flag that must be sent as the boolean true."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from .._conditions import words
from .._engine.check import Check
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._refusal import Refusal
from .forms import Form, checked, shorthand, switch


@dataclass(frozen=True)
class Confirm(Rule):
    flag: str

    @property
    def flags(self) -> tuple[str, ...]:
        return (self.flag,)

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        flag = self.flag
        reason = f"The argument '{flag}' must be the boolean true"
        if self.reason:
            reason = f"{self.reason.rstrip('.')}. {reason}"

        def confirm(check: Check) -> None:
            if check.given.get(flag) is not True and flag not in check.settled.confirmed:
                raise Refusal("confirmation_required", reason, self.where)

        yield Step(Stage.CONFIRM, confirm)


class ConfirmForm(Form):
    flag: Annotated[str, checked(words.flag, type="string", minLength=1)] = "confirm"

    def rule(self) -> Rule:
        return Confirm(self.flag)


ConfirmKey = Annotated[ConfirmForm | None, shorthand(switch, bool | ConfirmForm)]
