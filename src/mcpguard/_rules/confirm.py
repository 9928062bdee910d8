"""`require_confirm`: a flag that must be sent as the boolean true."""

from collections.abc import Iterator
from dataclasses import dataclass

from .._conditions.paths import Path
from .._engine.check import Check
from .._engine.rule import Context, Rule, Target
from .._engine.steps import Stage, Step
from .._refusal import Refusal


@dataclass(frozen=True)
class Confirm(Rule):
    flag: str

    @property
    def flags(self) -> tuple[str, ...]:
        return (self.flag,)

    def restricts(self, target: Target) -> bool:
        return True

    def types_wanted(self) -> Iterator[tuple[Path, tuple[str, ...]]]:
        yield from super().types_wanted()
        yield Path((self.flag,)), ("boolean",)

    def steps(self, context: Context) -> Iterator[Step]:
        flag = self.flag
        reason = f"The argument '{flag}' must be the boolean true"
        if self.reason:
            reason = f"{self.reason.rstrip('.')}. {reason}"

        def confirm(check: Check) -> None:
            if check.given.get(flag) is not True and flag not in check.call.confirmed:
                raise Refusal("confirmation_required", reason, self.where)

        yield Step(Stage.CONFIRM, confirm)
