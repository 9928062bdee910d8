"""A condition that reads facts, or that takes its value from a fact or from another argument."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._text import embedded_json
from .._values import PolicyError
from .comparison import Comparison, Quantifier
from .condition import answers_at, demand, for_absent
from .criterion import Criterion, Subject
from .facts import Fact, Operand
from .numerals import respelt
from .operators import OPERATORS
from .paths import Path, Unjudgeable
from .placeholders import find_placeholder

# Some operators try each item of their value on each value at the path.
MAX_ITEMS_FROM_ARGUMENT = 1_000
_LONGEST_REMEMBERED = 256
_BY_EQUALITY = ("eq", "neq", "in", "not_in", "contains")


@dataclass(frozen=True, slots=True)
class FactCondition(Criterion):
    """A fact that cannot be judged fails where the condition widens, and matches where it narrows.
    An argument that cannot be judged refuses the call, as in any condition."""

    paths: tuple[Path, ...]
    facts: tuple[Fact, ...]
    op: str
    value: Any
    value_from: Operand | None
    optional: bool
    comparison: Comparison | None = field(repr=False, compare=False)
    """None where it must be made for each call, from `value_from`."""

    def judge(self, subject: Subject, quantifier: Quantifier) -> bool:
        in_doubt = quantifier is any
        comparison = self.comparison or self._comparison_for(subject)
        if comparison is None:
            return in_doubt
        absent = for_absent(self.op, self.value, self.optional, quantifier)
        answers = []
        if self.paths:
            answers = answers_at(self.paths, comparison, absent, subject, quantifier) or [absent]
        for fact in self.facts:
            values = fact.values(subject)
            if values is None or (not values and not self.optional and self.op != "exists"):
                answers.append(in_doubt)
            for value in values or ():
                answer = comparison.test(value, quantifier, subject.local)
                answers.append(in_doubt if answer is None else answer)
        return quantifier(answers) if answers else absent

    def operands(self) -> Iterator[Operand]:
        yield from self.paths
        yield from self.facts
        if self.value_from is not None:
            yield self.value_from

    def terms(self) -> object:
        subjects = sorted(map(str, self.paths + self.facts))
        return [subjects, self.op, self.value, self.optional, str(self.value_from or "")]

    def can_be_mended(self, subject: Subject) -> bool:
        """Whether other arguments could make it hold, where it widens and has failed."""
        if isinstance(self.value_from, Path):
            return all(fact.values(subject) for fact in self.facts)
        if not self.paths or (self.comparison or self._comparison_for(subject)) is None:
            return False
        only_facts = FactCondition(
            (), self.facts, self.op, self.value, self.value_from, self.optional, self.comparison
        )
        return not self.facts or only_facts.judge(subject, all)

    @property
    def placeholder(self) -> str | None:
        return find_placeholder(self.op, self.value) if self.value_from is None else None

    @property
    def demand(self) -> str:
        """It names `value_from`, and never quotes what is there."""
        subject = ", ".join(map(str, self.paths + self.facts))
        if self.value_from is None:
            return demand(subject, self.op, self.value)
        return f"{subject} must {OPERATORS[self.op].demand.format(self.value_from)}"

    def _comparison_for(self, subject: Subject) -> Comparison | None:
        """None if the value is to come from a fact that is absent, or of no use to the operator."""
        source = self.value_from
        if isinstance(source, Path):
            (value,) = source.values(subject.arguments) or [None]
            too_many = isinstance(value, list) and len(value) > MAX_ITEMS_FROM_ARGUMENT
            comparison = None if too_many else _usable(self.op, value, bool(self.facts))
            if comparison is None:
                raise Unjudgeable(f"{source} must be sent, as a value for '{self.op}'")
            return comparison
        values = None if source is None else source.values(subject)
        return _usable(self.op, values[0], True) if values else None


def comparison_of(op: str, value: object, with_fact: bool) -> Comparison:
    comparison = OPERATORS[op].build(value)
    if op != "contains" or not with_fact:
        return comparison

    def test(found: object, quantifier: Quantifier, local: bool) -> bool | None:
        answer = comparison.test(found, quantifier, local)
        if answer and quantifier is all and type(found) is str:
            return found == value  # "sysadmins" does not make an "admin"
        return answer

    return Comparison(test, comparison.types, comparison.expects)


def _in_any_spelling(op: str, value: object, with_fact: bool) -> Comparison:
    """For a value from `value_from`. The rule's author has not chosen its type, so text on both
    sides may be numbers to the server: "1" and "01" must not pass for two accounts."""
    as_text = comparison_of(op, value, with_fact)
    if op not in _BY_EQUALITY:
        return as_text
    as_numbers = comparison_of(op, respelt(value), with_fact)

    def test(found: object, quantifier: Quantifier, local: bool) -> bool | None:
        answer = as_text.test(found, quantifier, local)
        if answer is None:
            return None
        if op == "contains" and type(found) is str:  # a substring has no other spelling
            array = embedded_json(found)
            as_array = test(array, quantifier, local) if isinstance(array, list) else answer
            return None if as_array is None else quantifier([answer, as_array])
        return quantifier([answer, bool(as_numbers.test(respelt(found), quantifier, local))])

    return Comparison(test, as_text.types, as_text.expects)


def _usable(op: str, value: object, with_fact: bool) -> Comparison | None:
    small = type(value) is int or (type(value) is str and len(value) <= _LONGEST_REMEMBERED)
    try:
        return (_remembered if small else _in_any_spelling)(op, value, with_fact)
    except PolicyError:
        return None


_remembered = functools.lru_cache(maxsize=1_024)(_in_any_spelling)
