"""`deny_if`: the call is refused if every condition matches, or if one cannot be judged."""

from collections.abc import Iterator, Sequence

from .._conditions.criterion import Criterion
from .._conditions.paths import Path, Unjudgeable
from .._engine.arguments import RAISE_DOUBT, doubt
from .._engine.check import Check
from .._engine.rule import Rule, Target
from .._engine.steps import Stage, Step
from .._refusal import Refusal
from .condition_forms import ConditionForm, built
from .forms import Form, Many


class DenyIf(Rule):
    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        def deny_if(check: Check) -> None:
            try:
                if all_match(self.conditions, check):
                    raise Refusal("denied", self.reason or self._forbidden(check), self.where)
            except Unjudgeable as problem:
                doubt(check, Refusal("invalid_arguments", str(problem), self.where))

        yield Step(Stage.DENY_IF, deny_if)
        yield RAISE_DOUBT

    def _forbidden(self, check: Check) -> str:
        paths = [p for c in self.conditions for p in c.operands() if isinstance(p, Path)]
        absent = [str(path) for path in dict.fromkeys(paths) if not _is_sent(path, check)]
        sent = [str(path) for path in dict.fromkeys(paths) if _is_sent(path, check)]
        what = f"what was sent for {', '.join(sent)}" if sent else "this call"
        lacking = f" without {', '.join(absent)}" if absent else ""
        return f"The policy forbids {what}{lacking}"


def all_match(conditions: Sequence[Criterion], check: Check) -> bool:
    matched = True
    for condition in conditions:  # no short cut, since any of them may prove unjudgeable
        matched &= condition.judge(check, any)
    return matched


def _is_sent(path: Path, check: Check) -> bool:
    try:
        return bool(path.values(check.arguments))
    except Unjudgeable:  # it was not read, since a fact that it was to be compared with is absent
        return True


class DenyIfForm(Form):
    conditions: Many[ConditionForm]

    def rule(self) -> Rule:
        return DenyIf(conditions=built(self.conditions))
