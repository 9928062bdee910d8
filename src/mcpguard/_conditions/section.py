"""The condition of a section, whose rules apply when all of `when` hold and no exemption does."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .._text import digest
from .comparison import Effect
from .condition import Condition, Holds
from .facts import Subject

Exemption = tuple[Condition, ...]


@dataclass(frozen=True)
class SectionCondition:
    """To apply has an effect of its own: it permits for the section's allows, and restricts for
    its other rules. `when` has that effect, and `unless` has the opposite."""

    when: tuple[Condition, ...]
    unless: tuple[Exemption, ...]
    name: str = field(repr=False)
    """A digest of the conditions as they were written, in any order."""
    where: str = field(repr=False, compare=False)

    def __hash__(self) -> int:
        return hash(self.name)

    def conditions(self) -> Iterator[Condition]:
        yield from self.when
        for exemption in self.unless:
            yield from exemption

    def effects(self, effect: Effect) -> Iterator[tuple[Condition, Effect]]:
        """Each condition with its own effect."""
        yield from ((condition, effect) for condition in self.when)
        for exemption in self.unless:
            yield from ((condition, effect.opposite) for condition in exemption)

    def compile(self, effect: Effect) -> Holds:
        when = all_hold(self.when, effect)
        exemptions = [all_hold(exemption, effect.opposite) for exemption in self.unless]

        def applies(subject: Subject) -> bool:
            holds = when(subject)
            for is_exempt in exemptions:
                holds &= not is_exempt(subject)
            return holds

        return applies if exemptions else when

    def only(self, *, about_caller: bool) -> "SectionCondition":
        """The part that is about who is calling, or the rest. Exemptions keep their places."""

        def picked(conditions: tuple[Condition, ...]) -> tuple[Condition, ...]:
            return tuple(each for each in conditions if each.is_about_caller is about_caller)

        unless = tuple(map(picked, self.unless))
        return dataclasses.replace(self, when=picked(self.when), unless=unless)


def section_condition(
    when: tuple[Condition, ...], unless: tuple[Exemption, ...], where: str
) -> SectionCondition:
    name = digest(terms_of(when), sorted(map(terms_of, unless)))
    return SectionCondition(when, unless, name, where)


def all_hold(conditions: Iterable[Condition], effect: Effect) -> Holds:
    """Compile several conditions into one. It judges every one of them, since an argument that
    cannot be judged refuses the call whatever the others say."""
    tests = [condition.compile(effect) for condition in conditions]

    def holds(subject: Subject) -> bool:
        verdict = True
        for test in tests:
            verdict &= test(subject)
        return verdict

    return tests[0] if len(tests) == 1 else holds


def terms_of(conditions: Iterable[Condition]) -> list[str]:
    """What these conditions say, whatever their order, and with 9.0 written as 9."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    said = (json.loads(json.dumps(each.terms()), parse_float=number) for each in conditions)
    return sorted({json.dumps(terms, sort_keys=True) for terms in said})
