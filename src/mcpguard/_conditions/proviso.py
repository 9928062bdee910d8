"""The conditions of a section: its rules apply when all of `when` hold and no exemption does."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from .._text import digest
from .comparison import Quantifier
from .criterion import Criterion, Subject

Exemption = tuple[Criterion, ...]


@dataclass(frozen=True)
class Proviso:
    """`permits` says what kind of rule it is asked for. Under an allow, `when` widens and `unless`
    narrows; under any other rule it is the other way round."""

    when: tuple[Criterion, ...]
    unless: tuple[Exemption, ...]
    name: str = field(repr=False)
    """A digest of the conditions as they were written, in any order."""
    where: str = field(repr=False, compare=False)

    def __hash__(self) -> int:
        return hash(self.name)

    def conditions(self) -> Iterator[Criterion]:
        return (condition for condition, _ in self.readings(permits=True))

    def readings(self, permits: bool) -> Iterator[tuple[Criterion, bool]]:
        """Each condition, and whether it widens."""
        for condition in self.when:
            yield condition, permits
        for exemption in self.unless:
            for condition in exemption:
                yield condition, not permits

    def applies(self, subject: Subject, permits: bool) -> bool:
        """No short cut: an argument that cannot be judged refuses the call, wherever it stands."""
        for_when, for_unless = _quantifiers(permits)
        holds = [condition.judge(subject, for_when) for condition in self.when]
        exempt = [[c.judge(subject, for_unless) for c in exemption] for exemption in self.unless]
        return all(holds) and not any(map(all, exempt))

    def split(self) -> tuple["Proviso", "Proviso"]:
        """The conditions on who is calling, and the rest. Exemptions keep their places in both."""
        return self._only(about_who=True), self._only(about_who=False)

    def _only(self, about_who: bool) -> "Proviso":
        def picked(conditions: tuple[Criterion, ...]) -> tuple[Criterion, ...]:
            return tuple(c for c in conditions if c.is_about_who is about_who)

        return Proviso(picked(self.when), tuple(map(picked, self.unless)), self.name, self.where)


def proviso(when: tuple[Criterion, ...], unless: tuple[Exemption, ...], where: str) -> Proviso:
    return Proviso(when, unless, digest(terms_of(when), sorted(map(terms_of, unless))), where)


def terms_of(conditions: Iterable[Criterion]) -> list[str]:
    """What these conditions say, whatever their order, and with 9.0 written as 9."""

    def number(text: str) -> float:
        return int(float(text)) if float(text).is_integer() else float(text)

    said = (json.loads(json.dumps(each.terms()), parse_float=number) for each in conditions)
    return sorted({json.dumps(terms, sort_keys=True) for terms in said})


def _quantifiers(permits: bool) -> tuple[Quantifier, Quantifier]:
    return (all, any) if permits else (any, all)
