"""`max_result`: a result that is too large becomes an error, which holds the start of its text."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from .._conditions import words
from .._engine.check import Check
from .._engine.ending import Ending
from .._engine.rule import Rule, Target
from .._engine.steps import Later, Step
from .._engine.watching import at_end
from .._refusal import Refusal
from .forms import Amount, Form, one_value


@dataclass(frozen=True)
class MaxResult(Rule):
    max: int

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        yield at_end(self, Later.MAX_RESULT, self._measure)

    def _measure(self, check: Check, ending: Ending) -> None:
        if ending.refusal is not None:  # a larger limit may have come first
            ending.refusal.excerpt = ending.refusal.excerpt[: self.max]
        if not ending.answered:
            return
        parts = ending.parts()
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


class MaxResultForm(Form):
    max: Amount

    def rule(self) -> Rule:
        return MaxResult(self.max)


MaxResultKey = Annotated[MaxResultForm, one_value("max", words.amount, Amount | MaxResultForm)]
