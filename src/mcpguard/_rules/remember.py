"""The rule that an `after` puts on the tools that it names: it leaves marks of their calls."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from .._conditions.facts import Fact, Operand
from .._conditions.paths import Path, Unjudgeable, follow
from .._engine.charging import CHARGE
from .._engine.check import Check
from .._engine.ending import Ending
from .._engine.history import history_of
from .._engine.results import Unreadable
from .._engine.rule import Rule, Target
from .._engine.steps import Later, LaterStep, Stage, Step
from .marks import MAX_VALUES, Series, mark_by, source_of, stand_in_by
from .trail import Marks, add_marks, trail_of


@dataclass(frozen=True)
class InResult:
    """A path such as `result.*.email`, into `Result.data`."""

    steps: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(("result", *self.steps))


class _Found(NamedTuple):
    values: list[object]
    complete: bool
    """Whether these are all that the call may have held."""


_UNREAD = _Found([], complete=False)


@dataclass(frozen=True)
class Remember(Rule):
    series: Series
    values: Operand | InResult | None
    life: int
    needs_server: bool

    def operands(self) -> Iterator[Operand]:
        if isinstance(self.values, Path | Fact):
            yield self.values
        if self.needs_server:
            yield Fact("server")

    @property
    def by_caller(self) -> bool:
        return self.series.scope == "caller"

    @property
    def follows(self) -> bool:
        """A decorator's restriction follows its function, and so must the marks that it reads."""
        return not self.series.widens

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        in_result = isinstance(self.values, InResult)
        if self.series.widens:
            yield Step(Stage.WATCH, self._permit_by_result if in_result else self._permit_by_call)
        else:
            narrow = self._narrow_by_result if in_result else self._narrow_by_call
            yield Step(Stage.LOOK_BACK, narrow)
            yield CHARGE
            yield _NOTE_OWN_MARKS

    def _permit_by_call(self, check: Check) -> None:
        trail, mark = trail_of(check), mark_by(source_of(check, widens=True), self.life)
        keys = self._keys_in_call(check)
        # What has changed on the way to the tool was never done, unless the server only coerced it.
        place = self.series.path, self.series.scope, self.life, check.tool
        further_out = trail.if_succeeded.get(place)
        if further_out is not None and _is_coerced(check):
            keys += further_out.keys
        trail.if_succeeded[place] = Marks(keys, mark)
        trail.write_at_end(check)

    def _permit_by_result(self, check: Check) -> None:
        trail, mark = trail_of(check), mark_by(source_of(check, widens=True), self.life)

        def read(outermost: Check, ending: Ending) -> None:
            keys = self._keys(check, self._in_result(outermost, ending))
            trail.if_succeeded[self, mark] = Marks(keys, mark)

        check.after_tool((self, mark), LaterStep(Later.RECORD, read, self.where))
        trail.write_at_end(check)

    def _narrow_by_call(self, check: Check) -> None:
        source, keys = source_of(check, widens=False), self._keys_in_call(check)
        is_later_round = check.settled.prepaid
        if is_later_round:  # it only renews the marks of its first
            trail_of(check).note(source, keys)
        elif check.settled.outer is not None:
            keys = [key for key in keys if not trail_of(check).has_marked(source, key)]
        add_marks(history_of(check).marks, keys, mark_by(source, self.life, not is_later_round))

    def _narrow_by_result(self, check: Check) -> None:
        """Until its result has been read, the call may have held any value."""
        trail, source = trail_of(check), source_of(check, widens=False)
        any_value = self.series.key(check)
        if check.settled.prepaid:
            trail.note(source, [any_value])
        elif not trail.has_marked(source, any_value):
            marks = history_of(check).marks
            add_marks(marks, [any_value], stand_in_by(source, self.life))
            trail.stand_ins.append(marks[any_value])
        mark = mark_by(source, self.life, keeps_previous=True)

        def read(outermost: Check, ending: Ending) -> None:
            if ending.outcome is not None:
                keys = self._keys(check, self._in_result(outermost, ending))
                trail.in_any_case.append(Marks(keys, mark))

        check.after_tool((self, mark), LaterStep(Later.RECORD, read, self.where, spans_rounds=True))
        trail.write_at_end(check)

    def _keys_in_call(self, check: Check) -> list[str]:
        if self.values is None:
            return [self.series.key(check)]
        if isinstance(self.values, Fact):
            values = self.values.values(check)
            return self._keys(check, _Found(values, complete=True) if values else _UNREAD)
        return self._keys(check, _Found(*follow(check.arguments, self.values.steps)))

    def _in_result(self, outermost: Check, ending: Ending) -> _Found:
        assert self.values is not None
        if not ending.completed or not outermost.route.sees_end:
            return _UNREAD
        try:
            data, parts = ending.read().data, ending.parts()
        except Unreadable:
            return _UNREAD
        if data is None or outermost.inner_refusal is not None:
            return _UNREAD
        steps = self.values.steps
        is_lone_block = len(parts.texts) == 1 and not parts.has_structured
        if is_lone_block and steps[:1] == ("*",) and not isinstance(data, list):
            return self._in_lone_block(data, steps)
        return _Found(*follow(data, steps))

    def _in_lone_block(self, data: object, steps: tuple[str, ...]) -> _Found:
        """Servers send a list as a block for each item. So this may be the one item of a list, and
        `*` must not take its fields for the entries of a map."""
        as_item, as_map = _Found(*follow([data], steps)), _Found(*follow(data, steps))
        is_item = not isinstance(data, dict) or (len(steps) > 1 and steps[1] in data)
        meant = as_item if is_item else as_map
        if self.series.widens:
            return meant if is_item or as_map.complete else _UNREAD
        return _Found(as_item.values + as_map.values, meant.complete)

    def _keys(self, check: Check, found: _Found) -> list[str]:
        """What is not among them permits nothing, and narrows everything."""
        keys = []
        for value in found.values[:MAX_VALUES]:
            try:
                keys.append(self.series.key(check, self.series.spelt(value)))
            except (Unjudgeable, ValueError):  # or a number too long to write
                continue
        if not self.series.widens and not (found.complete and len(keys) == len(found.values)):
            keys.append(self.series.key(check))
        return keys


def _note_own_marks(check: Check) -> None:
    """For a check further in."""
    trail_of(check).note(source_of(check, widens=False), history_of(check).marks)


_NOTE_OWN_MARKS = Step(Stage.ADMITTED, _note_own_marks, shared=True)


def _is_coerced(check: Check) -> bool:
    with contextlib.suppress(Exception):
        return check.route.connection.coerces(check.outermost.arguments, check.arguments)
    return False
