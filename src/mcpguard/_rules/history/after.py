"""The condition `after`: an earlier call of some tool, perhaps with the same value.

All the marks that a call's conditions need are read in one round trip. A mark that was missing,
where that lets the call through, is tested again in the atomic step that charges the call.
"""

import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

from ..._conditions import parsing
from ..._conditions.comparison import PERMITS, RESTRICTS, Effect
from ..._conditions.condition import Holds
from ..._conditions.facts import Fact, Operand, Subject, parse_operand
from ..._conditions.paths import Path, Unjudgeable
from ..._conditions.reading import reader
from ..._engine.charging import storage_refusal
from ..._engine.check import Check
from ..._engine.mistakes import Mistake
from ..._engine.rule import Attached, Context, Services, StoredCondition, matcher
from ..._engine.steps import RAISE_PREREQUISITE, JudgeAgain, Stage, Step
from ..._names import Item, Name, parse_name
from ..._stores.meters import Unmarked
from ..._stores.protocol import Charge, Shortfall, StorageDown, StorageFull
from ..._text import digest, printable
from ..._values import After, Code, PolicyError
from .marks import MAX_VALUES, Ages, MarkKeys, read_author
from .remember import OwnMarks, Remember, parse_source

_Lookup = list[list[str] | None]
"""For each value of `same`, the keys of which one must be marked. None stands for a null."""


class _Recalled:
    """What the conditions of one check want from the storage, and what it has answered."""

    services: Services

    def __init__(self) -> None:
        self.lookups: dict[tuple[str, Effect], _Lookup | Unjudgeable] = {}
        self.keys: list[str] = []
        self.ages: dict[str, Ages] = {}

    def note(self, answer: list[Ages]) -> None:
        for place, key in enumerate(self.keys):
            self.ages[key] = answer[place]


class Restriction(NamedTuple):
    """One author's write of a mark, which restricts the call that was surveyed."""

    key: str
    author: str
    age: int
    scope: str


class Restrictions:
    def __init__(self) -> None:
        self.found: list[Restriction] = []


def has_looked_back(check: Check) -> bool:
    return bool(check.state(_Recalled).lookups)


@dataclass(frozen=True)
class AfterCondition(StoredCondition):
    tools: tuple[Name, ...]
    window: int
    same: Operand | None
    same_from: tuple[str, ...]
    """These are text because they lead into another tool's call, and must not be renamed here."""
    scope: str
    server: str | None
    optional: bool
    name: str = field(repr=False, compare=False)

    def operands(self) -> Iterator[Operand]:
        if self.same is not None:
            yield self.same

    def required_paths(self) -> Iterator[tuple[Path, ...]]:
        if isinstance(self.same, Path) and not self.optional:
            yield (self.same,)

    def terms(self) -> object:
        return ["after", self.name]

    def companions(self, effect: Effect, where: str) -> Iterator[Attached]:
        sources = tuple(map(parse_source, self.same_from))
        for keys, source in zip(self._keys(effect), sources or [None], strict=True):
            rule = Remember(
                keys, source, sources, self.window, self.server is not None, where=where
            )
            yield from (Attached(tool, rule) for tool in self.tools)

    def steps(self, context: Context, effect: Effect, where: str) -> Iterator[Step]:
        services, look_up = context.services, self._compile_lookup(effect)
        place = self.name, effect

        def look_back(check: Check) -> None:
            recalled = check.state(_Recalled)
            recalled.services = services
            try:
                lookup = recalled.lookups[place] = look_up(check)
            except Unjudgeable as problem:  # it refuses the call only if it comes to be judged
                recalled.lookups[place] = problem
                return
            for keys in lookup:
                recalled.keys += keys or ()

        def refuse_if_unseen(check: Check) -> None:
            tool = check.route.connection.unguarded(self.tools)
            if tool is not None:
                name = printable(tool, 128)
                fix = f"this guard never sees '{name}'; wrap the server, or protect that tool"
                raise services.mistakes.refusal(Mistake("unseen_tool", where, fix, {"tool": tool}))

        yield Step(Stage.LOOK_BACK, look_back)
        yield Step(Stage.RECALL, _recall, shared=True)
        yield RAISE_PREREQUISITE if effect is PERMITS else services.charger.step
        if effect is RESTRICTS:
            yield Step(Stage.SURVEY, self._note_restrictions)
        if effect is RESTRICTS and self.server is None:
            yield Step(Stage.MISTAKES, refuse_if_unseen)

    def compile(self, effect: Effect) -> Holds:
        place = self.name, effect
        is_fact = isinstance(self.same, Fact)
        if_no_value = self.optional if effect is PERMITS else is_fact and not self.optional
        judge = self._permits if effect is PERMITS else self._restricts

        def holds(subject: Subject) -> bool:
            assert isinstance(subject, Check)  # a list of tools never depends on history
            recalled = subject.state(_Recalled)
            lookup = recalled.lookups[place]
            if isinstance(lookup, Unjudgeable):
                raise lookup
            return judge(subject, recalled, lookup) if lookup else if_no_value

        return holds

    def why_unmet(self, subject: Subject) -> tuple[Code, str]:
        """Say what to call first, without naming a tool that this caller is not listed."""
        is_listed, server = (
            subject.state(_Recalled).services.is_listed,
            self.server or subject.server,
        )
        # Pins are not consulted, so this may name a tool that only a pin hides.
        listed = [tool for tool in self.tools if is_listed(tool, subject.caller, server)]
        first = printable(" or ".join(f"'{tool}'" for tool in listed), 300) or "another tool"
        same = "" if self.same is None else f" for this {self.same}"
        return "prerequisite_missing", f"It needs a recent call to {first} that succeeded{same}"

    def _keys(self, effect: Effect) -> list[MarkKeys]:
        return [MarkKeys(effect, path, self.scope) for path in self.same_from or [""]]

    def _compile_lookup(self, effect: Effect) -> Callable[[Check], _Lookup]:
        same, sources = self.same, self._keys(effect)
        read = reader(same) if isinstance(same, Path) else None
        spelt = sources[0].spelt

        def keys_for(check: Check, text: str) -> list[str]:
            keys = []
            for each in sources:  # a comprehension would cost a call of its own
                keys.append(each.key(check, text))
            return keys

        def look_up(check: Check) -> _Lookup:
            if same is None:
                return [[sources[0].key(check)]]
            if read is None:
                values = (isinstance(same, Fact) and same.values(check)) or []
            else:
                values = read(check.arguments, check.schema)
                if check.with_defaults and not self.optional:
                    filled = [v for each in check.with_defaults for v in read(each, check.schema)]
                    values = filled if effect is RESTRICTS else values and values + filled
            if len(values) > MAX_VALUES:
                raise Unjudgeable(f"{same} must hold at most {MAX_VALUES:,} values")
            lookup: _Lookup = []
            for value in values:
                lookup.append(None if value is None else keys_for(check, spelt(value)))
            if effect is RESTRICTS and any(lookup):
                # These are marked by calls whose values could not be read.
                lookup.append(keys_for(check, ""))
            return lookup

        return look_up

    def _permits(self, check: Check, recalled: _Recalled, lookup: _Lookup) -> bool:
        here = check.known_server()
        for keys in lookup:
            if not (self.optional if keys is None else self._is_marked(recalled, keys, here)):
                return False
        return True

    def _is_marked(self, recalled: _Recalled, keys: list[str], here: str | None) -> bool:
        for key in keys:
            for author, age in recalled.ages[key].items():
                if age < self.window and _may_permit(self.tools, self.server, author, here):
                    return True
        return False

    def _note_restrictions(self, check: Check) -> None:
        recalled = check.state(_Recalled)
        lookup = recalled.lookups[self.name, RESTRICTS]
        if isinstance(lookup, Unjudgeable):
            return
        for key in (key for keys in lookup for key in keys or ()):
            for author, age in recalled.ages[key].items():
                if age < self.window and _is_named(self.tools, self.server, author) is not False:
                    check.state(Restrictions).found.append(
                        Restriction(key, author, age, self.scope)
                    )

    def _restricts(self, check: Check, recalled: _Recalled, lookup: _Lookup) -> bool:
        own, tests = check.call.state(OwnMarks), []
        for keys in lookup:
            for key in keys or ():
                all_ages = recalled.ages[key]
                ages, harmless = own.without_own(key, all_ages), []
                for author, age in ages.items():
                    if _is_named(self.tools, self.server, author) is False:
                        harmless.append(author)
                    elif age < self.window:
                        return True
                # Where it has left a mark of its own, it has seen all that were admitted before it.
                if ages is all_ages:
                    tests.append(Charge(key, _unmarked(self.window, *harmless), 1, _OVERTAKEN))
        check.charges += tests
        return False


def _recall(check: Check) -> Awaitable[None] | None:
    """The step that reads the marks. An outage refuses the call, whatever `on_storage_error`
    says."""
    recalled = check.state(_Recalled)
    if not recalled.keys:
        return None
    try:
        answer = recalled.services.charger.store.recall(recalled.keys, check.caller)
    except (StorageDown, StorageFull) as error:
        raise storage_refusal(error, for_history=True) from error
    if not isinstance(answer, list):
        return _when_answered(recalled, answer)
    recalled.note(answer)
    return None


async def _when_answered(recalled: _Recalled, answer: Awaitable[list[Ages]]) -> None:
    try:
        recalled.note(await answer)
    except (StorageDown, StorageFull) as error:
        raise storage_refusal(error, for_history=True) from error


class _Overtaken:
    """The label of a test that fails if another call has left a mark since this one looked."""

    def fall_short(self, check: Check, charges: Sequence[Charge], shortfall: Shortfall) -> NoReturn:
        raise JudgeAgain


_OVERTAKEN = _Overtaken()


@functools.lru_cache(maxsize=1_024)
def _unmarked(window: int, *harmless: str) -> Unmarked:
    return Unmarked(window, frozenset(harmless))


@functools.lru_cache(maxsize=4_096)
def _is_named(tools: tuple[Name, ...], server: str | None, written: str) -> bool | None:
    """Whether a mark's author is one of these tools on this server, or None if it may be."""
    author = read_author(written)
    if author is None:
        return None
    if not any(_covers(tool, name) for tool in tools for name in author.names):
        return False
    if server is None:
        return True
    return None if author.server is None else author.server == server


@functools.lru_cache(maxsize=4_096)
def _may_permit(tools: tuple[str, ...], server: str | None, written: str, here: str | None) -> bool:
    """Whether a mark's author counts for a call to the server `here`. Unless the condition names a
    server, a backup on one must not permit a deletion on another."""
    author = read_author(written)
    if author is None or not _is_named(tools, server, written):
        return False
    return server is not None or author.server in (None, here)


def _covers(pattern: Name, name: Name) -> bool:
    if isinstance(pattern, str) or isinstance(name, str):
        return isinstance(pattern, str) and isinstance(name, str) and matcher(pattern)(name)
    # This name is itself a pattern, perhaps of an earlier policy. A `?` does not cover its `*`.
    is_wider = "?" not in pattern.name and matcher(pattern.name)(name.name)
    return pattern.kind == name.kind and (pattern == name or is_wider)


def after_condition(
    written: After, expand: Callable[[str], Sequence[str]] | None = None
) -> AfterCondition:
    """Make the condition from what its author wrote. `expand` gives the members of a file's
    groups."""
    names = [
        parsing.option("after", parsing.name, name) for name in _several(written.after, "after")
    ]
    if expand is None and any(name.startswith("@") for name in names):
        raise PolicyError("groups are for files; give After a list of the tools")
    members = (member for name in names for member in (expand(name) if expand else [name]))
    tools = tuple(dict.fromkeys(map(parse_name, members)))
    for item in (tool for tool in tools if isinstance(tool, Item)):
        parsing.option(f"after: {item.kind}", parsing.name, item.name)
    if not isinstance(written.optional, bool):
        raise PolicyError("optional must be true or false")
    if written.same is None and (written.same_from is not None or written.optional):
        raise PolicyError("'same_from' and 'optional' need 'same', a path in this call")
    if isinstance(written.same, list | tuple):
        raise PolicyError("'same' is one path; write a condition for each")

    same = None if written.same is None else parsing.option("same", parse_operand, written.same)
    sources = written.same if written.same_from is None else written.same_from
    paths = [] if sources is None else _several(sources, "same_from")
    same_from = tuple(
        dict.fromkeys(str(parsing.option("same_from", parse_source, p)) for p in paths)
    )
    window = round(parsing.option("window", parsing.window, written.window) * 1e6)
    scope = parsing.option("scope", parsing.scope, written.scope)
    server = (
        None if written.server is None else parsing.option("server", parsing.name, written.server)
    )
    name = digest(
        sorted(names), window, str(same), sorted(same_from), scope, server, written.optional
    )
    return AfterCondition(tools, window, same, same_from, scope, server, written.optional, name)


def _several(value: object, key: str) -> Sequence[object]:
    several = value if isinstance(value, list | tuple) else [value]
    if not several:
        raise PolicyError(f"'{key}' must not be an empty list")
    return several
