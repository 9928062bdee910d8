"""The rule that an `after` puts on the tools that it names: it leaves marks of their calls."""

import contextlib
import secrets
from collections.abc import Iterator
from dataclasses import dataclass

from .._conditions.facts import Fact, Operand
from .._conditions.paths import Path, Unjudgeable, follow
from .._conditions.redaction import Unreadable
from .._engine.charging import CHARGE
from .._engine.check import Check
from .._engine.ending import Ending
from .._engine.history import MARKED, Closing, Marks, history_of
from .._engine.patterns import matcher
from .._engine.rule import Rule, Target
from .._engine.steps import Later, LaterStep, Stage, Step
from .marks import MAX_VALUES, Series, Source


@dataclass(frozen=True)
class InResult:
    """A path such as `result.*.email`, into `Result.data`."""

    steps: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(("result", *self.steps))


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

    def steps(self, tool: str, target: Target) -> Iterator[Step]:
        # A function that `protect` has named is remembered by that name, under any other.
        name = tool if target is None or matcher(target)(tool) else target
        if self.series.widens:
            yield Step(Stage.ADMITTED, lambda check: self._once_it_succeeds(check, name))
        else:
            yield Step(Stage.LOOK_BACK, lambda check: self._on_admission(check, name))
            yield CHARGE
            yield MARKED

    def _once_it_succeeds(self, check: Check, name: str) -> None:
        if check.route.dry_run:
            return
        closing, source = _closing(check), str(Source(check.server, name))
        if isinstance(self.values, InResult):

            def read(outermost: Check, ending: Ending) -> None:
                if ending.succeeded:
                    keys, _ = self._keys_in_result(check, ending)
                    closing.if_succeeded[self] = self._marks(keys, source, Marks())

            check.after_tool((self, name), LaterStep(Later.RECORD, read, self.where))
            return
        # What has changed on the way to the tool was never done, unless the server only coerced it.
        place = name, self.series, self.life
        marks = closing.if_succeeded.get(place)
        if marks is None or not _is_coerced(check):
            marks = closing.if_succeeded[place] = Marks()
        self._marks(self._keys_in_call(check)[0], source, marks)

    def _on_admission(self, check: Check, name: str) -> None:
        marks, source = history_of(check).on_admission, Source(check.server, name)
        if not isinstance(self.values, InResult):
            keys, complete = self._keys_in_call(check)
            self._marks(keys if complete else [*keys, self.series.key(check)], str(source), marks)
            return
        # Until its result has been read, the call may have held any value.
        anything = self.series.key(check)
        under_way = source._replace(call=secrets.token_hex(8))
        stand_in = marks.add(anything, str(under_way), self.life)

        if check.route.dry_run:
            return
        closing = _closing(check)

        def read(outermost: Check, ending: Ending) -> None:
            if ending.outcome is None:
                return
            keys, complete = self._keys_in_result(check, ending)
            self._marks(keys if complete else [*keys, anything], str(source), closing.in_any_case)
            closing.withdrawn.append(stand_in)

        check.after_tool(read, LaterStep(Later.RECORD, read, self.where, spans_rounds=True))

    def _keys_in_call(self, check: Check) -> tuple[list[str], bool]:
        """The keys, and whether they stand for all the values that the call holds."""
        if self.values is None:
            return [self.series.key(check)], True
        if isinstance(self.values, Fact):
            found = self.values.values(check)
            return self._keys(check, found or [], complete=bool(found))
        return self._keys(check, *follow(check.arguments, self.values.steps))

    def _keys_in_result(self, check: Check, ending: Ending) -> tuple[list[str], bool]:
        assert self.values is not None
        if ending.outcome != "ok" or not check.outermost.route.sees_end:
            return [], False
        try:
            data = ending.read().data
        except Unreadable:
            return [], False
        found, complete = follow(data, self.values.steps)
        return self._keys(check, found, complete and data is not None)

    def _keys(self, check: Check, values: list[object], complete: bool) -> tuple[list[str], bool]:
        keys = []
        for value in values[:MAX_VALUES]:
            with contextlib.suppress(Unjudgeable, ValueError):  # or a number too long to write
                keys.append(self.series.key(check, self.series.spelt(value)))
        return keys, complete and len(keys) == len(values)

    def _marks(self, keys: list[str], source: str, marks: Marks) -> Marks:
        for key in keys:
            marks.add(key, source, self.life)
        return marks


def _closing(check: Check) -> Closing:
    """One for the whole call, however often that is judged on its way in."""
    history = history_of(check.outermost)
    if history.closing is None:
        closing = history.closing = Closing()
        check.after_tool(closing, LaterStep(Later.WRITE_HISTORY, closing.write, spans_rounds=True))
    return history.closing


def _is_coerced(check: Check) -> bool:
    with contextlib.suppress(Exception):
        return check.route.connection.coerces(check.outermost.arguments, check.arguments)
    return False
