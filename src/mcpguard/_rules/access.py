"""The rules that admit or refuse a call outright, by its tool's name or by conditions on it:
`allow`, `hide`, `deny`, `deny_if` and `require`."""

from collections.abc import Iterator

from .._conditions.comparison import PERMITS, RESTRICTS
from .._conditions.condition import Condition
from .._conditions.paths import Path, Unjudgeable
from .._conditions.section import all_hold
from .._engine.check import Check
from .._engine.rule import Context, Need, Rule, Target
from .._engine.steps import RAISE_INVALID, Stage, Step
from .._names import kind_of
from .._refusal import Refusal


class Allow(Rule):
    allows = True
    can_refuse = False


class _Restriction(Rule):
    def restricts(self, target: Target) -> bool:
        return True


class Hide(_Restriction):
    hides = True
    refuses_all = True


class Deny(_Restriction):
    refuses_all = True

    def steps(self, context: Context) -> Iterator[Step]:
        reason = self.reason or f"The policy denies this {kind_of(context.tool)}"

        def deny(check: Check) -> None:
            raise Refusal("denied", reason, self.where)

        yield Step(Stage.DENY, deny)


class DenyIf(_Restriction):
    """Refuses the call if every condition holds, or if one cannot be judged."""

    @property
    def refuses_all(self) -> bool:
        return not self.conditions

    def needs(self) -> Iterator[Need]:
        plain = self.plain_conditions()
        if len(plain) == len(self.conditions) and all(each.if_absent(RESTRICTS) for each in plain):
            yield Need(tuple(path for each in plain for path in each.paths), "make it optional")

    def steps(self, context: Context) -> Iterator[Step]:
        holds = all_hold(self.conditions, RESTRICTS)
        operands = dict.fromkeys(self.operands())
        paths = {str(path): path for path in operands if isinstance(path, Path)}

        def deny_if(check: Check) -> None:
            try:
                if holds(check):
                    raise Refusal("denied", self.reason or forbidden(check), self.where)
            except Unjudgeable as problem:
                check.hold(Refusal("invalid_arguments", str(problem), self.where))

        def forbidden(check: Check) -> str:
            sent = [name for name, path in paths.items() if path.is_sent(check.arguments)]
            what = f"what was sent for {', '.join(sent)}" if sent else "this call"
            if len(sent) < len(paths):
                what += f" without {', '.join(name for name in paths if name not in sent)}"
            return f"The policy forbids {what}"

        yield Step(Stage.DENY_IF, deny_if)
        yield RAISE_INVALID


class Require(_Restriction):
    """Refuses the call unless every condition holds."""

    effect = PERMITS

    def needs(self) -> Iterator[Need]:
        for condition in self.plain_conditions():
            if not condition.if_absent(PERMITS):
                yield Need(condition.paths, "make it optional")

    def steps(self, context: Context) -> Iterator[Step]:
        yield from map(self._step, self.conditions)
        yield RAISE_INVALID

    def _step(self, condition: Condition) -> Step:
        holds = condition.compile(PERMITS)

        def require(check: Check) -> None:
            try:
                if not holds(check):
                    code, reason = condition.why_unmet(check)
                    check.hold(Refusal(code, self.reason or reason, self.where))
            except Unjudgeable as problem:
                check.hold(Refusal("invalid_arguments", str(problem), self.where))

        return Step(Stage.REQUIRE, require)
