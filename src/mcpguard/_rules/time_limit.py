"""`time_limit`: a call that runs too long is cancelled."""

from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import anyio

from .._engine.check import Around, Check, During
from .._engine.rule import Context, Rule
from .._engine.steps import Stage, Step, need_end
from .._refusal import Refusal
from .concurrency import DetachedTask

T = TypeVar("T")


class _Shortest:
    """The shortest time limit that has been put on one check."""

    seconds: float | None = None


@dataclass(frozen=True)
class TimeLimit(Rule):
    seconds: float

    def describe(self) -> tuple[str, str]:
        return "Time", f"at most {self.seconds:g} s"

    def steps(self, context: Context) -> Iterator[Step]:
        enforce, measure = partial(self._set, self._enforce), partial(self._set, self._measure)
        yield Step(Stage.WATCH, enforce, in_shadow=measure)

    def _set(self, around: Around, check: Check) -> None:
        shortest = check.state(_Shortest)
        if need_end(check, self.where) and (
            not shortest.seconds or self.seconds < shortest.seconds
        ):
            shortest.seconds = self.seconds
            check.around_tool(During.TIME_LIMIT, around)

    async def _enforce(self, check: Check, tool: Awaitable[T]) -> T:
        running = DetachedTask(
            tool
        )  # so that the answer need not wait for a tool that will not stop
        try:
            with anyio.move_on_after(self.seconds):
                await running.ended.wait()
            if running.ended.is_set():
                return running.result()
            raise self._refusal()
        finally:
            await running.stop()

    async def _measure(self, check: Check, tool: Awaitable[T]) -> T:
        deadline = anyio.current_time() + self.seconds
        try:
            return await tool
        finally:
            if anyio.current_time() > deadline and check.call.refusal is None:
                check.call.refusal = self._refusal()

    def _refusal(self) -> Refusal:
        reason = f"It was cancelled at its time limit of {self.seconds:g} s"
        refusal = Refusal("timed_out", self.reason or reason, self.where)
        refusal.outcome = "cancelled"
        return refusal
