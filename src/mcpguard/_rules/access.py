"""`allow`, `hide` and `deny`: the rules that look at nothing but the tool's name."""

from collections.abc import Iterator

from .._engine.check import Check
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._refusal import Refusal


class Allow(Rule):
    allows = True


class Hide(Rule):
    hides = True


class Deny(Rule):
    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        def deny(check: Check) -> None:
            raise Refusal("denied", self.reason or "The policy denies this tool", self.where)

        yield Step(Stage.DENY, deny)
