"""`time_limit`: a call that runs too long is cancelled."""

import math
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from typing import Annotated, TypeVar

import anyio

from .._conditions import words
from .._engine.background import GRACE_SECONDS, Apart
from .._engine.check import Check
from .._engine.ending import Withheld
from .._engine.rule import Rule, Target
from .._engine.steps import During, Stage, Step
from .._engine.watching import need_end
from .._refusal import Refusal
from .forms import Form, Seconds, one_value

T = TypeVar("T")


@dataclass(frozen=True)
class TimeLimit(Rule):
    seconds: float

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        def set_limit(check: Check) -> None:
            shortest = min(_limit_on(check), _limit_on(check.outermost))
            if need_end(check, self) and self.seconds < shortest:
                check.around_tool(During.TIME_LIMIT, self)

        yield Step(Stage.WATCH, set_limit)

    def __call__(self, check: Check, tool: Awaitable[T]) -> Awaitable[T]:
        return self._measure(check, tool) if check.engine.shadow else self._enforce(check, tool)

    async def _enforce(self, check: Check, tool: Awaitable[T]) -> T:
        running = Apart(tool)  # so that the answer need not wait for a tool that will not stop
        try:
            with anyio.move_on_after(self.seconds):
                await running.ended.wait()
            if running.ended.is_set():
                return running.result()
            check.engine.overrule(check, self._refusal())
            raise Withheld
        finally:
            # A check further out may hold a slot, which it frees as soon as this one returns.
            await running.stop(GRACE_SECONDS if check.outermost is check else math.inf)

    async def _measure(self, check: Check, tool: Awaitable[T]) -> T:
        deadline = anyio.current_time() + self.seconds
        try:
            return await tool
        finally:
            if anyio.current_time() > deadline:
                check.engine.overrule(check, self._refusal())

    def _refusal(self) -> Refusal:
        reason = f"It was cancelled at its time limit of {self.seconds:g} s"
        return Refusal("timed_out", self.reason or reason, self.where)


def _limit_on(check: Check) -> float:
    limit = (check.around or {}).get(During.TIME_LIMIT)
    return limit.seconds if isinstance(limit, TimeLimit) else math.inf


class TimeLimitForm(Form):
    seconds: Seconds

    def rule(self) -> Rule:
        return TimeLimit(self.seconds)


TimeLimitKey = Annotated[
    TimeLimitForm, one_value("seconds", words.seconds, Seconds | TimeLimitForm)
]
