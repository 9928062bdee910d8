"""What all limits share: which count a call draws on, and what happens when that is used up.

Stored counts are found by the keys that are made here, so their recipe is part of the storage
format.
"""

import functools
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, TypeVar

from ..._conditions import parsing
from ..._conditions.arguments import as_number, canonical, json_type
from ..._conditions.facts import Fact, Operand, single_operand
from ..._conditions.paths import Path, Unjudgeable, cached_by_schema, declared_types
from ..._conditions.reading import reader
from ..._engine.check import Check
from ..._engine.rule import Context, Need, OwnCount, Rule, Services, Target, counted_for
from ..._engine.steps import JudgeAgain
from ..._refusal import Refusal
from ..._stores.meters import Bucket, Quota, Slots
from ..._stores.protocol import Charge, Shortfall
from ..._text import digest
from ..._values import PolicyError

M = TypeVar("M", bound=Bucket | Quota | Slots)

Per = Operand | Literal["args"]
"""What has a count for each of its values: an argument, a fact, or all the arguments together."""

LONGEST_PLAIN_CALLER = 64

_SINGLE = ("string", "number", "boolean")


@dataclass(frozen=True, kw_only=True)
class Counted(Rule):
    """A rule that draws on a count, with the terms that say whose calls share one."""

    scope: str
    counter: str | None
    per: Per | None
    wait: float | None

    def needs(self) -> Iterator[Need]:
        if isinstance(self.per, Path):
            yield Need((self.per,), "drop 'per'")

    def types_wanted(self) -> Iterator[tuple[Path, tuple[str, ...]]]:
        yield from super().types_wanted()
        if isinstance(self.per, Path):
            yield self.per, ("string", "number", "boolean")

    @property
    def reads_all(self) -> bool:
        return self.per == "args"

    @property
    def by_caller(self) -> bool:
        return self.scope == "caller"

    @property
    def is_chosen(self) -> bool:
        """Whether a caller can make new counts at will."""
        return self.per is not None or self.scope == "session"

    def refusal(self, wait: int | None) -> Refusal:
        """The refusal of a call that does not fit, and would after so many microseconds."""
        raise NotImplementedError

    def _terms(self, *more: str | None) -> Iterator[str]:
        """Its terms in words, with `more` in their place."""
        terms = f"scope {self.scope}", self.counter and f"counter {self.counter}", *more
        yield from filter(None, terms)
        if self.wait is not None:
            yield f"waits up to {self.wait:g} s"

    def _named(
        self, context: Context, meter: M, name_for: Callable[[Target], str]
    ) -> tuple[str, M]:
        """The name of its count for this tool, and the meter to charge. `name_for` gives the name
        in storage format 1, which holds the amounts of a count that has no `counter`."""
        tool = counted_for(context.tool, context.target)
        own: OwnCount | None = self.own_count(tool)
        if own is None:
            return name_for(tool), meter
        return digest(own.family, context.rank(own)), replace(meter, former_name=name_for(tool))


@dataclass(eq=False)
class Label:
    """A rule as it is compiled for one tool. Its charges carry this."""

    rule: Counted
    services: Services
    refunds: bool = False

    def fall_short(
        self, check: Check, charges: Sequence[Charge], shortfall: Shortfall
    ) -> Awaitable[None]:
        if self.rule.wait is None or self.services.sleep is None or check.route.dry_run:
            raise self.rule.refusal(shortfall.wait)
        return self._wait(check, charges, shortfall)

    async def _wait(self, check: Check, charges: Sequence[Charge], shortfall: Shortfall) -> None:
        from .waiting import WaitingRoom

        # The store names only one of the counts that are used up. The call waits only if all of
        # them have `wait`, and no longer than the smallest.
        patience = _wait_on(check, shortfall.charge)
        for charge in charges:
            wait = _wait_on(check, charge) if isinstance(charge.label, Label) else patience
            if wait < patience and await self.services.charger.ask(check, [charge]) is not None:
                patience = wait
        room = self.services.state(WaitingRoom)
        if await room.wait(self.services, check, charges, shortfall, patience):
            raise JudgeAgain
        raise self.rule.refusal(shortfall.wait)


def labels_on(check: Check, charge: Charge) -> list[Label]:
    """Those of all the rules that draw on this charge's count in this check."""
    labels = (other.label for other in check.charges if other.key == charge.key)
    return [label for label in labels if isinstance(label, Label)]


def _wait_on(check: Check, charge: Charge) -> float:
    return min(label.rule.wait or 0 for label in labels_on(check, charge))


def parse_per(text: object) -> Per:
    if text == "args":
        return "args"
    operand = single_operand(text)
    if isinstance(operand, Fact) and operand.json_type not in (None, *_SINGLE):
        raise PolicyError(f"{operand} is a list, and 'per' needs one value")
    return operand


def parse_wait(value: object) -> float | None:
    return None if value is None else parsing.seconds(value)


def uncountable(fact: Fact, where: str) -> Refusal:
    """Refuse a call whose limit needs a fact that is absent. Other arguments would not help."""
    return Refusal("denied", f"Its limit needs {fact}, which is not known", where)


def key_of(name: str, rule: Counted, *, as_text: bool = False) -> Callable[[Check], str]:
    """Compile a function that gives the key of a call's count, or refuses the call for a `per` that
    cannot pick one. With `as_text`, a string is read as if the schema declared one."""
    value_of: Callable[[Check], object] | None = None
    if isinstance(rule.per, Path):
        value_of = _argument(rule.per, as_text)
    elif isinstance(rule.per, Fact):
        value_of = _fact(rule.per, rule.where)
    elif rule.per is not None:
        value_of = _all_arguments
    prefix, by_session, is_global = f"{name}:", rule.scope == "session", rule.scope == "global"

    def key(check: Check) -> str:
        try:
            value = None if value_of is None else value_of(check)
        except Unjudgeable as problem:
            raise Refusal("invalid_arguments", str(problem), rule.where) from None
        if by_session and (session := check.route.connection.session()) is not None:
            return f"{name}@{session}" if value is None else f"{name}@#{digest(session, value)}"
        holder = "" if is_global else check.caller
        if len(holder) > LONGEST_PLAIN_CALLER:
            return f"{name}#{digest(holder) if value is None else digest(holder, value)}"
        if value is None:
            return prefix + holder
        is_small = type(value) is int or (type(value) is str and len(value) <= LONGEST_PLAIN_CALLER)
        return f"{name}#{_cached_digest(str(holder), value) if is_small else digest(holder, value)}"

    def callers_key(check: Check) -> str:
        return prefix + check.caller if len(check.caller) <= LONGEST_PLAIN_CALLER else key(check)

    return callers_key if rule.scope == "caller" and value_of is None else key


_cached_digest = functools.lru_cache(maxsize=1_024)(digest)


def _argument(path: Path, as_text: bool) -> Callable[[Check], object]:
    """The value that picks the count, spelt in one way: 105, 105.0 and "0105" may be one VM."""
    read = reader(path)
    types_in = cached_by_schema(lambda schema: declared_types(path.declared(schema)))

    def value_of(check: Check) -> object:
        (value,) = read(check.arguments, check.schema) or [None]
        types = _ANY_TYPE if check.schema is None else types_in(check.schema)
        if type(value) is int and "integer" in types:  # the usual id, which has one spelling
            return value
        kind = json_type(value)
        is_whole = kind == "number" and value == int(value)
        if kind not in _SINGLE or not (
            not types or kind in types or (is_whole and "integer" in types)
        ):
            wanted = " or ".join(sorted(types)) or "string, number or boolean"
            raise Unjudgeable(f"{path} must be sent as a JSON {wanted}")
        if kind == "string":
            return value if as_text or types == {"string"} else as_number(value)
        return int(value) if is_whole or kind == "boolean" else value

    return value_of


_ANY_TYPE: set[str] = set()


def _all_arguments(check: Check) -> object:
    return canonical(check.arguments)


def _fact(fact: Fact, where: str) -> Callable[[Check], object]:
    def value_of(check: Check) -> object:
        (value,) = fact.values(check) or [None]
        if json_type(value) not in _SINGLE:
            raise uncountable(fact, where)
        return canonical(value)

    return value_of
