"""The condition `after`: an earlier call of some tool, perhaps with the same value."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar, cast

from .._conditions import words
from .._conditions.comparison import Quantifier
from .._conditions.criterion import Subject
from .._conditions.facts import Fact, Operand, parse_operand
from .._conditions.paths import Path, Unjudgeable, steps_in
from .._engine.charging import CHARGE
from .._engine.check import Check
from .._engine.engine import Afresh
from .._engine.history import RECALL, History, history_of
from .._engine.patterns import matcher
from .._engine.route import Route
from .._engine.rule import Attached, Stateful
from .._engine.steps import Stage, Step
from .._stores.meters import Unmarked
from .._stores.protocol import Charge
from .._text import digest, printable
from .._values import After, PolicyError
from .marks import MAX_VALUES, Series, read_source
from .remember import InResult, Remember
from .trail import Trail

T = TypeVar("T")


_Lookup = list[list[str] | None]
"""For each value of `same`, the keys of which one must be marked. None for a null."""


@dataclass(frozen=True)
class Earlier(Stateful):
    tools: tuple[str, ...]
    window: int
    same: Operand | None
    same_from: tuple[str, ...]
    """As text: these lead into another tool's call, so no decorator here may rename them."""
    scope: str
    server: str | None
    optional: bool
    name: str = field(repr=False, compare=False)

    @property
    def is_about_who(self) -> bool:
        return False

    def operands(self) -> Iterator[Operand]:
        if self.same is not None:
            yield self.same

    def terms(self) -> object:
        return ["after", self.name]

    def companions(self, widens: bool, where: str) -> Iterator[Attached]:
        for series in self._series(widens):
            values = _parse_source(series.path) if series.path else None
            rule = Remember(series, values, self.window, self.server is not None, where=where)
            for tool in self.tools:
                yield Attached(tool, rule)

    def steps(self, widens: bool) -> Iterator[Step]:
        series, place = self._series(widens), (self.name, widens)

        def want(check: Check) -> None:
            history = history_of(check)
            try:
                lookup = history.wanted[place] = self._lookup(check, series)
            except Unjudgeable as problem:  # it refuses the call only if it comes to be judged
                history.wanted[place] = problem
                return
            for keys in lookup:
                if keys is not None:
                    history.keys += keys

        yield Step(Stage.LOOK_BACK, want)
        yield RECALL
        if not widens:
            yield CHARGE

    def judge(self, subject: Subject, quantifier: Quantifier) -> bool:
        check, widens = cast(Check, subject), quantifier is all
        history = history_of(check)
        lookup: _Lookup | Unjudgeable = history.wanted[self.name, widens]
        if isinstance(lookup, Unjudgeable):
            raise lookup
        if not lookup:
            in_doubt = isinstance(self.same, Fact) and not self.optional
            return self.optional if widens else in_doubt
        if not widens:
            return self._narrows(check, history, lookup)
        return all(self._permits(history, keys) for keys in lookup)

    def advice(self, check: Check) -> str:
        """What to call first. It names no tool that this caller is not listed."""
        route = Route(check.route.connection, server=self.server or check.server)
        offer = check.engine.offer
        listed = [tool for tool in self.tools if offer(tool, {}, check.caller, route) is not None]
        first = printable(" or ".join(f"'{tool}'" for tool in listed), 300) or "another tool"
        same = "" if self.same is None else f" for this {self.same}"
        return f"It needs a recent call to {first} that succeeded{same}"

    def _series(self, widens: bool) -> list[Series]:
        return [Series(widens, path, self.scope) for path in self.same_from or [""]]

    def _lookup(self, check: Check, series: list[Series]) -> _Lookup:
        if self.same is None:
            return [[series[0].key(check)]]
        if isinstance(self.same, Path):
            values = self.same.values(check.arguments)
        else:
            values = self.same.values(check) or []
        if len(values) > MAX_VALUES:
            raise Unjudgeable(f"{self.same} must hold at most {MAX_VALUES:,} values")
        lookup: _Lookup = []
        for value in values:
            spelt = series[0].spelt(value)
            lookup.append(None if value is None else [each.key(check, spelt) for each in series])
        if not series[0].widens and any(lookup):
            # These are marked by calls whose values could not be read.
            lookup.append([each.key(check) for each in series])
        return lookup

    def _permits(self, history: History, keys: list[str] | None) -> bool:
        if keys is None:
            return self.optional
        for key in keys:
            for source, age in history.seen[key].items():
                if age < self.window and _is_named(self.tools, self.server, source):
                    return True
        return False

    def _narrows(self, check: Check, history: History, lookup: _Lookup) -> bool:
        trail, tests = check.outermost.trail, []
        for keys in lookup:
            for key in keys or ():
                seen = history.seen[key]
                ages = trail.without_own(key, seen) if isinstance(trail, Trail) else seen
                harmless = []
                for source, age in ages.items():
                    if _is_named(self.tools, self.server, source) is False:
                        harmless.append(source)
                    elif age < self.window:
                        return True
                # Where it has left a mark of its own, it has seen all that were admitted before it.
                if ages is seen:
                    unmarked = _unmarked(self.window, *harmless)
                    tests.append(Charge(key, unmarked, 1, _Overtaken(check)))
        history.tests += tests
        return False


@functools.lru_cache(maxsize=1_024)
def _unmarked(window: int, *harmless: str) -> Unmarked:
    return Unmarked(window, frozenset(harmless))


@functools.lru_cache(maxsize=4_096)
def _is_named(tools: tuple[str, ...], server: str | None, written: str) -> bool | None:
    """Whether a mark's source is one of these tools on this server. None if it may be."""
    source = read_source(written)
    if source is None:
        return None
    if not any(matcher(tool)(name) for tool in tools for name in source.names):
        return False
    if server is None:
        return True
    return None if source.server is None else source.server == server


@dataclass(slots=True)
class _Overtaken:
    """Another call has left a mark since this one looked."""

    check: Check

    def refusal(self, wait: int | None) -> Exception:
        return Afresh(dataclasses.replace(self.check.settled, started=self.check.started))


def earlier(written: After, expand: Callable[[str], Sequence[str]] | None = None) -> Earlier:
    """`expand` gives the members of a file's groups."""
    names = [_parsed("after", words.name, name) for name in _several(written.after, "after")]
    if expand is None and any(name.startswith("@") for name in names):
        raise PolicyError("groups are for files; give After a list of the tools")
    tools = tuple(dict.fromkeys(t for name in names for t in (expand(name) if expand else [name])))
    if not isinstance(written.optional, bool):
        raise PolicyError("optional must be true or false")
    if written.same is None and (written.same_from is not None or written.optional):
        raise PolicyError("'same_from' and 'optional' need 'same', a path in this call")
    if isinstance(written.same, list | tuple):
        raise PolicyError("'same' is one path; write a condition for each")

    same = None if written.same is None else _parsed("same", parse_operand, written.same)
    sources = written.same if written.same_from is None else written.same_from
    paths = [] if sources is None else _several(sources, "same_from")
    same_from = tuple(dict.fromkeys(str(_parsed("same_from", _parse_source, p)) for p in paths))
    window = round(_parsed("window", words.window, written.window) * 1e6)
    scope = _parsed("scope", words.scope, written.scope)
    server = None if written.server is None else _parsed("server", words.name, written.server)
    name = digest(
        sorted(names), window, str(same), sorted(same_from), scope, server, written.optional
    )
    return Earlier(tools, window, same, same_from, scope, server, written.optional, name)


def _parsed(key: str, parse: Callable[[object], T], value: object) -> T:
    try:
        return parse(value)
    except PolicyError as error:
        raise PolicyError(f"{key}: {error}") from None


def _several(value: object, key: str) -> Sequence[object]:
    several = value if isinstance(value, list | tuple) else [value]
    if not several:
        raise PolicyError(f"'{key}' must not be an empty list")
    return several


def _parse_source(text: object) -> Operand | InResult:
    if isinstance(text, str) and text.strip().partition(".")[0] == "result":
        return InResult(steps_in(text)[1:])
    if isinstance(text, str) and text.strip().lower().startswith(("result", "output")):
        raise PolicyError(f"{text!r} must start with 'result.' or 'args.'")
    return parse_operand(text)
