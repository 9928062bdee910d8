"""`max_result`: a result that is too large becomes an error, which holds the start of its text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass

from .._engine.check import Check, End, Ending
from .._engine.rule import Context, Rule
from .._engine.steps import Step, step_on_result
from .._refusal import Refusal
from .results import parts_in


@dataclass(frozen=True)
class MaxResult(Rule):
    max: int

    def describe(self) -> tuple[str, str]:
        return "Result", f"at most {self.max:,} characters"

    def steps(self, context: Context) -> Iterator[Step]:
        yield step_on_result(self, self.where, End.MAX_RESULT, self._measure)

    def _measure(self, check: Check, ending: Ending) -> None:
        if ending.refusal is not None:  # a larger limit may have come first
            ending.refusal.excerpt = ending.refusal.excerpt[: self.max]
        if not ending.answered:
            return
        parts = parts_in(ending)
        text = parts.text
        if len(text) > self.max or _size_of(parts.structured) > self.max:
            reason = f"Its result has more than {self.max:,} characters"
            refusal = Refusal("result_too_large", self.reason or reason, self.where)
            refusal.excerpt = text[: self.max]
            raise refusal


def _size_of(data: object) -> int:
    if data is None:
        return 0
    if isinstance(data, str):
        return len(data)
    return len(json.dumps(data, ensure_ascii=False, separators=(",", ":")))
