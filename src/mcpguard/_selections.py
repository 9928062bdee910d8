"""What verbs are called on, besides the guard itself: some of its tools, and its sections."""

import dataclasses
from collections.abc import Callable, Sequence

from ._adapters.decorators.decorate import Decorator
from ._conditions import words
from ._conditions.criterion import Criterion
from ._conditions.proviso import Proviso, proviso
from ._engine.rule import Attached, Rule, Target
from ._values import After, PolicyError
from ._verbs import Operator, Paths, Verbs, criterion, written_at

Attach = Callable[[Attached], None]


class Tools(Verbs["Tools"]):
    """Some of a guard's tools. Each verb takes effect at once, and returns this for chaining."""

    def __init__(self, targets: Sequence[Target], attach: Attach) -> None:
        self._targets, self._attach = targets, attach

    def _use(self, rule: Rule) -> "Tools":
        if None in self._targets and rule.allows:
            raise PolicyError("all_tools allows nothing; use tools('*') or default='allow'")
        for target in self._targets:
            self._attach(Attached(target, rule))
        return self


class Rules(Verbs[Decorator]):
    """What a guard and its sections share. The verbs make decorators."""

    def __init__(
        self, attach: Attach, decorator: Callable[[Rule], Decorator], section: Proviso | None
    ) -> None:
        self._attach_to_guard, self._decorator_of_guard, self._section = attach, decorator, section

    def tools(self, *patterns: str) -> Tools:
        """Select tools by name, or by patterns with `*` and `?`."""
        if not patterns:
            raise PolicyError("tools() needs a name or a pattern")
        return Tools(list(dict.fromkeys(map(words.name, patterns))), self._attach_here)

    @property
    def all_tools(self) -> Tools:
        """Select every tool. A limit here is one count over all of them."""
        return Tools([None], self._attach_here)

    def when(
        self,
        path: Paths | After,
        op: Operator | None = None,
        value: object = None,
        *,
        value_from: str | None = None,
        optional: bool = False,
    ) -> "Section":
        """A section whose rules apply only when this condition holds too."""
        return self._narrower(when=criterion(path, op, value, value_from, optional))

    def unless(
        self,
        path: Paths | After,
        op: Operator | None = None,
        value: object = None,
        *,
        value_from: str | None = None,
        optional: bool = False,
    ) -> "Section":
        """A section whose rules do not apply when this condition holds."""
        return self._narrower(unless=criterion(path, op, value, value_from, optional))

    def _narrower(
        self, *, when: Criterion | None = None, unless: Criterion | None = None
    ) -> "Section":
        conditions = self._section.when if self._section else ()
        exemptions = self._section.unless if self._section else ()
        if when is not None:
            conditions += (when,)
        if unless is not None:
            exemptions += ((unless,),)
        section = proviso(conditions, exemptions, written_at())
        return Section(self._attach_to_guard, self._decorator_of_guard, section)

    def _use(self, rule: Rule) -> Decorator:
        return self._decorator_of_guard(dataclasses.replace(rule, section=self._section))

    def _attach_here(self, attached: Attached) -> None:
        rule = dataclasses.replace(attached.rule, section=self._section)
        self._attach_to_guard(Attached(attached.target, rule))


class Section(Rules):
    """Rules that apply only under some conditions. They add to the guard's other rules, and never
    replace them. `guard.when` and `guard.unless` make one."""
