"""The rule that an `after` puts on the tools that it names. It leaves marks of their calls.

A mark that restricts is written as the call is admitted, and one that permits when it has
succeeded. A call whose result restricts others takes two more round trips to the storage. If that
result is never seen, as for a call of several rounds in shadow mode, the mark matches every value.
With decorators alone, a function that returns has succeeded, even if the server rejects its value.
"""

import contextlib
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from ..._conditions.arguments import Arguments
from ..._conditions.comparison import PERMITS
from ..._conditions.facts import Fact, Operand, parse_operand
from ..._conditions.paths import Path, Schema, Unjudgeable, cached_by_schema, follow, steps_in
from ..._engine.charging import Charger
from ..._engine.check import CallState, Check, End, Ending, EndStep
from ..._engine.rule import Context, Rule
from ..._engine.steps import Stage, Step
from ..._names import Name
from ..._observe.log import log
from ..._refusal import Unreadable
from ..._stores.meters import Mark
from ..._stores.protocol import Charge, StorageDown, StorageFull, settled
from ..._values import PolicyError
from ..results import has_completed, parts_in, result_in
from .marks import MAX_VALUES, Ages, Author, MarkKeys, mark_by, read_author, stand_in_by


@dataclass(frozen=True)
class InResult:
    """A path such as `result.*.email`, into `Result.data`."""

    steps: tuple[str, ...]

    def __str__(self) -> str:
        return ".".join(("result", *self.steps))


def parse_source(text: object) -> Operand | InResult:
    if isinstance(text, str) and text.strip().partition(".")[0] == "result":
        return InResult(steps_in(text)[1:])
    if isinstance(text, str) and text.strip().lower().startswith(("result", "output")):
        raise PolicyError(f"{text!r} must start with 'result.' or 'args.'")
    return parse_operand(text)


class _Found(NamedTuple):
    values: list[object]
    complete: bool
    """Whether these are all that the call may have held."""


_UNREAD = _Found([], complete=False)


class _Marks(NamedTuple):
    keys: Collection[str]
    mark: Mark
    arguments: Arguments | None = None
    """The arguments that the keys were read from."""


class OwnMarks:
    """The marks of one call: those that it has written, and those that it writes at its end."""

    def __init__(self) -> None:
        self.written: dict[Author, set[str]] = {}
        """The keys that it has marked under each of its names, further out or in earlier rounds."""
        self.if_succeeded: dict[Hashable, _Marks] = {}
        self.in_any_case: list[_Marks] = []
        self.stand_ins: list[Charge] = []
        """Marks that match every value, until those of `in_any_case` have taken their place."""

    def note(self, author: Author, keys: Iterable[str]) -> None:
        """Record this call's marks, so that its handler does not take them for an earlier call."""
        self.written.setdefault(author, set()).update(keys)

    def without_own(self, key: str, ages: Ages) -> Ages:
        """The ages without this call's own mark. A mark keeps each author's last two times, so to
        drop the latest leaves any other call of the same tool in view."""
        for author, keys in self.written.items():
            own = [name for name in ages if read_author(name) == author] if key in keys else ()
            if own:
                latest = min(own, key=ages.__getitem__)
                ages = {name: age for name, age in ages.items() if name != latest}
        return ages

    def write_at_end(self, check: Check, charger: Charger) -> None:
        check.at_end(self, EndStep(End.WRITE_HISTORY, partial(self._write, charger), None, True))
        if check.route.sees_end:  # or a server may answer with a task, which is no success yet
            check.call.needs_end = True

    async def _write(self, charger: Charger, check: Check, ending: Ending) -> None:
        """Write the rest. A failure here withholds nothing, since what is not written permits
        nothing, and a stand-in for what restricts stays."""
        earned, self.if_succeeded = self.if_succeeded, {}  # each round says anew what it has done
        if ending.outcome is None or check.route.dry_run:
            return
        refusal = check.call.refusal
        if refusal and _is_refused(check.call) and not (self.written or refusal.started):
            return
        has_succeeded = has_completed(ending) and check.route.sees_end
        if ending.refusal is not None or _is_refused(check.call) or not has_succeeded:
            earned = {}
        # There is one author, unless the call has passed several of this guard's servers.
        by_author: dict[str, dict[str, Charge]] = {}
        for keys, mark, _ in [*self.in_any_case, *earned.values()]:
            _add_marks(by_author.setdefault(mark.source, {}), keys, mark)
        try:
            for charges in filter(None, by_author.values()):
                await settled(charger.store.take(list(charges.values()), check.caller, True))
        except (StorageDown, StorageFull) as error:
            log.warning("history_not_written", cause=str(error) or "the storage is failing")
            return
        if self.stand_ins:
            await settled(charger.store.give_back(self.stand_ins, check.caller))


class _ToWrite:
    """The marks that one check writes if it is admitted, by key."""

    author: Author

    def __init__(self) -> None:
        self.marks: dict[str, Charge] = {}
        self.stand_ins: list[Charge] = []


def _charge_marks(check: Check) -> None:
    check.charges += check.state(_ToWrite).marks.values()


def _note_marks(check: Check) -> None:
    written, own = check.state(_ToWrite), check.call.state(OwnMarks)
    if written.marks:
        own.note(written.author, written.marks)
        own.stand_ins += written.stand_ins


@dataclass(frozen=True)
class Remember(Rule):
    keys: MarkKeys
    source: Operand | InResult | None
    """Where the values to remember are."""
    all_sources: tuple[Operand | InResult, ...]
    """The same for all the rules of one `after`. A tool need have only one of them."""
    life: int
    needs_server: bool

    can_refuse = False

    def operands(self) -> Iterator[Operand]:
        yield from super().operands()
        if self.needs_server:
            yield Fact("server")

    def required_paths(self) -> Iterator[tuple[Path, ...]]:
        paths = tuple(source for source in self.all_sources if isinstance(source, Path))
        if paths and len(paths) == len(self.all_sources):
            yield paths

    @property
    def by_caller(self) -> bool:
        return self.keys.scope == "caller"

    @property
    def only_permits(self) -> bool:
        return self.keys.effect is PERMITS

    @property
    def follows_function(self) -> bool:
        """A decorator's restriction follows its function, and so must the marks that it reads."""
        return not self.only_permits

    def steps(self, context: Context) -> Iterator[Step]:
        # A name that a decorated function only happens to have may restrict, but permits nothing.
        aliases = [name for name, sure in context.aliases.items() if sure or not self.only_permits]
        # A mark has room for few authors, so a resource or a prompt is known by its patterns alone.
        own = [context.tool] if isinstance(context.tool, str) else []
        names = tuple(dict.fromkeys([*own, *aliases]))
        charger, in_result = context.services.charger, isinstance(self.source, InResult)
        if self.only_permits:
            permit = self._permit_by_result if in_result else self._permit_by_call
            yield Step(Stage.WATCH, partial(permit, names, charger))
        else:
            restrict = self._restrict_by_result if in_result else self._restrict_by_call
            yield Step(Stage.LOOK_BACK, partial(restrict, names, charger))
            yield Step(Stage.PRICE, _charge_marks, shared=True)
            yield charger.step
            yield Step(Stage.ADMITTED, _note_marks, shared=True)

    def _permit_by_call(self, names: tuple[Name, ...], charger: Charger, check: Check) -> None:
        own, keys = check.call.state(OwnMarks), self._keys_in_call(check)
        # What has changed on the way to the tool was never done, unless the server only coerced it.
        place = self.keys.path, self.keys.scope, self.life, check.tool
        further_out = None if check.is_outermost else own.if_succeeded.get(place)
        if further_out is not None and _is_coerced(further_out.arguments or {}, check):
            keys += further_out.keys
        mark = mark_by(Author(check.known_server(), names), self.life)
        own.if_succeeded[place] = _Marks(keys, mark, check.arguments)
        own.write_at_end(check, charger)

    def _permit_by_result(self, names: tuple[Name, ...], charger: Charger, check: Check) -> None:
        own = check.call.state(OwnMarks)
        mark = mark_by(Author(check.known_server(), names), self.life)

        def read(last: Check, ending: Ending) -> None:
            own.if_succeeded[self, mark] = _Marks(
                self._keys(check, self._in_result(last, ending)), mark
            )

        check.at_end((self, mark), EndStep(End.READ_FOR_HISTORY, read, self.where))
        own.write_at_end(check, charger)

    def _restrict_by_call(self, names: tuple[Name, ...], charger: Charger, check: Check) -> None:
        own, to_write = check.call.state(OwnMarks), check.state(_ToWrite)
        author = to_write.author = Author(check.server, names)
        keys, renews = self._keys_in_call(check), self._is_marked_by_earlier_round(check, charger)
        if renews:
            own.note(author, keys)
        elif author in own.written:
            keys = [key for key in keys if key not in own.written[author]]
        _add_marks(to_write.marks, keys, mark_by(author, self.life, not renews))

    def _restrict_by_result(self, names: tuple[Name, ...], charger: Charger, check: Check) -> None:
        """Until its result has been read, the call may have held any value."""
        own, to_write = check.call.state(OwnMarks), check.state(_ToWrite)
        author = to_write.author = Author(check.server, names)
        any_value = self.keys.key(check)
        if self._is_marked_by_earlier_round(check, charger):
            own.note(author, [any_value])
        elif any_value not in own.written.get(author, ()):
            _add_marks(to_write.marks, [any_value], stand_in_by(author, self.life))
            to_write.stand_ins.append(to_write.marks[any_value])
        mark = mark_by(author, self.life, keeps_previous=True)

        def read(last: Check, ending: Ending) -> None:
            if ending.outcome is not None:
                own.in_any_case.append(
                    _Marks(self._keys(check, self._in_result(last, ending)), mark)
                )

        check.at_end((self, mark), EndStep(End.READ_FOR_HISTORY, read, self.where, True))
        own.write_at_end(check, charger)

    def _is_marked_by_earlier_round(self, check: Check, charger: Charger) -> bool:
        """Once the mark of its last round has lapsed, any mark there is another call's."""
        rounds = check.call.earlier_rounds
        return bool(rounds) and charger.now() - rounds[-1] < self.life / 1e6

    def _keys_in_call(self, check: Check) -> list[str]:
        source = self.source
        if source is None:
            return [self.keys.key(check)]
        if isinstance(source, Fact):
            values = source.values(check)
            return self._keys(check, _Found(values, complete=True) if values else _UNREAD)
        if not self.only_permits:
            readings = list(check.with_defaults) or [check.arguments]
            return self._keys(check, _Found(*follow(readings, ("*", *source.steps))))
        if check.schema is not None and self._is_ruled_out_by(check.schema):
            return []  # the tool ignores it
        return self._keys(check, _Found(*follow(check.arguments, source.steps)))

    @cached_property
    def _is_ruled_out_by(self) -> Callable[[Schema], bool]:
        assert self.source is not None
        return cached_by_schema(Path(self.source.steps).is_ruled_out_by)

    def _in_result(self, check: Check, ending: Ending) -> _Found:
        assert self.source is not None
        if not has_completed(ending) or not check.route.sees_end or _is_refused(check.call):
            return _UNREAD
        try:
            data, parts = result_in(ending).data, parts_in(ending)
        except Unreadable:
            return _UNREAD
        if data is None:
            return _UNREAD
        steps = self.source.steps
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
        if self.only_permits:
            return meant if is_item or as_map.complete else _UNREAD
        return _Found(as_item.values + as_map.values, meant.complete)

    def _keys(self, check: Check, found: _Found) -> list[str]:
        """The keys of these values. One that is missing permits nothing, and restricts
        everything."""
        keys = []
        for value in found.values[:MAX_VALUES]:
            try:
                keys.append(self.keys.key(check, self.keys.spelt(value)))
            except (Unjudgeable, ValueError):  # or a number too long to write
                continue
        if not self.only_permits and not (found.complete and len(keys) == len(found.values)):
            keys.append(self.keys.key(check))
        return keys


def _add_marks(charges: dict[str, Charge], keys: Iterable[str], mark: Mark) -> None:
    """One step takes each key once. Of several rules that want it, the longest window wins."""
    for key in keys:
        charge = charges.get(key)
        if charge is None:
            charges[key] = Charge(key, mark, 1, None, True)
        elif isinstance(charge.meter, Mark) and charge.meter.life < mark.life:
            charge.meter = Mark(charge.meter.source, mark.life, charge.meter.keeps_previous)


def _is_refused(call: CallState) -> bool:
    """Whether the call was refused further in, though middleware may have made a plain result of
    that. Shadow mode keeps the history that enforcing would, if a person approved every call."""
    return call.refusal is not None and call.refusal.code != "approval_required"


def _is_coerced(further_out: Arguments, check: Check) -> bool:
    with contextlib.suppress(Exception):
        return check.route.connection.coerces(further_out, check.arguments)
    return False
