"""Which count a call draws on. Stored counts are found by these keys, so their recipe is part of
the storage format."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from .._conditions.arguments import json_type
from .._conditions.facts import Fact, Operand, single_operand
from .._conditions.numerals import as_number
from .._conditions.paths import Path, Unjudgeable, declared_types, for_last_schema
from .._engine.arguments import NEED_SCHEMA
from .._engine.charging import CHARGE
from .._engine.check import Check
from .._engine.steps import Step
from .._refusal import Refusal
from .._text import digest
from .._values import PolicyError
from .wait import Patient

LONGEST_PLAIN_CALLER = 64

Per = Operand | Literal["args"]
"""What has a count for each of its values: an argument, a fact, or all the arguments together."""

_SINGLE = ("string", "number", "boolean")


@dataclass(frozen=True, kw_only=True)
class Counted(Patient):
    """What limits and caps share: the terms that say whose calls draw on one count."""

    scope: str
    counter: str | None
    per: Per | None

    def operands(self) -> Iterator[Operand]:
        if isinstance(self.per, Path | Fact):
            yield self.per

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

    def counting_steps(self) -> Iterator[Step]:
        """Those that it needs beside its own, which adds to `check.charges`."""
        if isinstance(self.per, Path):
            yield NEED_SCHEMA
        yield from self.waiting_steps()
        yield CHARGE


def parse_per(text: object) -> Per:
    if text == "args":
        return "args"
    operand = single_operand(text)
    if isinstance(operand, Fact) and operand.json_type not in (None, *_SINGLE):
        raise PolicyError(f"{operand} is a list, and 'per' needs one value")
    return operand


def uncountable(fact: Fact, where: str) -> Refusal:
    """Other arguments would not help, so this is a denial."""
    return Refusal("denied", f"Its limit needs {fact}, which is not known", where)


def key_of(
    name: str, scope: str, per: Per | None, where: str, *, text: bool = False
) -> Callable[[Check], str]:
    """A function that gives the key of a call's count. It raises Unjudgeable for a bad `per`.

    With `text`, a string is read as if the schema declared one.
    """
    value_of: Callable[[Check], object] | None = None
    if isinstance(per, Path):
        value_of = _argument(per, text)
    elif isinstance(per, Fact):
        value_of = _fact(per, where)
    elif per is not None:
        value_of = _all_arguments
    prefix = f"{name}:"

    def key(check: Check) -> str:
        value = None if value_of is None else value_of(check)
        if scope == "session":
            session = check.route.connection.session()
            if session is not None:
                return f"{name}@{session}" if value is None else f"{name}@#{digest(session, value)}"
        holder = "" if scope == "global" else check.caller
        if value is not None:
            return f"{name}#{digest(holder, value)}"
        if len(holder) > LONGEST_PLAIN_CALLER:
            return f"{name}#{digest(holder)}"
        return prefix + holder

    return key


def _argument(path: Path, text: bool) -> Callable[[Check], object]:
    """The value that picks the count, spelt one way: 105, 105.0 and "0105" may be one VM."""
    types_in = for_last_schema(lambda schema: declared_types(path.declared(schema)))

    def value_of(check: Check) -> object:
        (value,) = path.values(check.arguments) or [None]
        kind = json_type(value)
        types = set() if check.schema is None else types_in(check.schema)
        whole = kind == "number" and value == int(value)
        fits = not types or kind in types or (whole and "integer" in types)
        if kind not in _SINGLE or not fits:
            wanted = " or ".join(sorted(types)) or "string, number or boolean"
            raise Unjudgeable(f"{path} must be sent as a JSON {wanted}")
        if kind == "string":
            return value if text or types == {"string"} else as_number(value)
        return int(value) if whole or kind == "boolean" else value

    return value_of


def _all_arguments(check: Check) -> object:
    return canonical(check.arguments)


def _fact(fact: Fact, where: str) -> Callable[[Check], object]:
    def value_of(check: Check) -> object:
        (value,) = fact.values(check) or [None]
        if json_type(value) not in _SINGLE:
            raise uncountable(fact, where)
        return canonical(value)

    return value_of


def canonical(value: object) -> object:
    """One spelling for each JSON value. The digest puts keys in order."""
    if isinstance(value, dict):
        return {key: canonical(item) for key, item in value.items()}
    if isinstance(value, list):
        return [canonical(item) for item in value]
    if value is not None and json_type(value) is None:
        raise Unjudgeable("The arguments must be plain JSON, with finite numbers")
    return int(value) if isinstance(value, float) and value.is_integer() else value
