"""A call as a condition sees it, and facts such as `caller.scopes` and `time.hour`, which are what
is known of a call besides its arguments."""

import contextlib
import datetime
import enum
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from .._refusal import Refusal
from .._text import suggest
from .._values import Caller, PolicyError
from .arguments import Arguments, snapshot
from .paths import Path, Schema, follow, parse_path, steps_in

T = TypeVar("T")

ANONYMOUS = "anonymous"
WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

_ROOTS = ("caller", "server", "time")
_CLAIMS = "caller.claims"


class Identity(str):
    """A caller's name, with its scopes and claims. It is a string so that counts, logs and
    tickets, which go by the name alone, need not know of it."""

    scopes: list[str] | None = None
    claims: Mapping[str, Any] | None = None


UNIDENTIFIED = Identity(ANONYMOUS)
"""Stands for a caller who has a name that cannot be told. The engine refuses its calls."""


def identify(caller: object) -> str | None:
    """Turn what a program names a caller with into a name, or into None if it names nobody."""
    if isinstance(caller, str):
        return caller or None
    if not isinstance(caller, Caller):
        return None
    identity = Identity(caller.name)
    identity.scopes = list(caller.scopes)
    try:
        identity.claims = snapshot(dict(caller.claims))
    except Refusal:
        raise TypeError("a caller's claims must be JSON data of a modest size") from None
    return identity


class Location(enum.Enum):
    """Where the tool runs, as seen from the guard."""

    IN_PROCESS = enum.auto()
    THIS_MACHINE = enum.auto()
    UNKNOWN = enum.auto()
    """In a server that may be on this machine or on another."""
    ELSEWHERE = enum.auto()


class HasState:
    """Lets each feature keep state of its own on an object, which then needs no field for it."""

    _states: dict[type, Any] | None = None

    def state(self, kind: type[T]) -> T:
        """This object's one instance of the class. It is made when it is first asked for."""
        states = self._states
        if states is None:
            states = self._states = {}
        found: T = states[kind] if kind in states else states.setdefault(kind, kind())
        return found


class Subject(HasState):
    """What conditions are judged on: a call, or a request for the list of tools."""

    caller: str
    server: str | None
    location: Location
    arguments: Arguments
    schema: Schema | None
    """The tool's input schema, if one can be had."""
    with_defaults: Sequence[Arguments] = ()
    """The arguments with the defaults that the server will fill in, if any of those matter. There
    are several readings if an object fits several alternatives of a union."""
    time: datetime.datetime
    """The time in the policy's zone. It is set only if a rule reads it."""


class _Kind(NamedTuple):
    read: Callable[[Subject], object]
    json_type: str | None


_KINDS = {
    "caller.name": _Kind(lambda subject: str(subject.caller), "string"),
    "caller.scopes": _Kind(lambda subject: getattr(subject.caller, "scopes", None), "array"),
    _CLAIMS: _Kind(lambda subject: getattr(subject.caller, "claims", None), None),
    "server": _Kind(lambda subject: subject.server, "string"),
    "time.hour": _Kind(lambda subject: subject.time.hour, "number"),
    "time.weekday": _Kind(lambda subject: WEEKDAYS[subject.time.weekday()], "string"),
    "time.date": _Kind(lambda subject: subject.time.date().isoformat(), "string"),
}


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    steps: tuple[str, ...] = ()
    """The path on from there, into the claims or the scopes."""

    def __str__(self) -> str:
        return ".".join((self.name, *self.steps))

    @property
    def is_time(self) -> bool:
        return self.name.startswith("time.")

    @property
    def json_type(self) -> str | None:
        """The type of its values, or None for a claim, which may be of any type."""
        if self.name == "caller.scopes" and self.steps:
            return "string"
        return _KINDS[self.name].json_type

    def values(self, subject: Subject) -> list[Any] | None:
        """Every value of the fact, or None if its path leads through something of another shape."""
        value = _KINDS[self.name].read(subject)
        if not self.steps:
            return [] if value is None else [value]
        found, complete = follow(value, self.steps)
        return found if complete else None

    def check_value(self, value: object) -> None:
        """Raise if the fact can never have this value, so that a rule on it would mislead."""
        if self.name == "time.hour" and value not in range(24):
            raise PolicyError(f"time.hour is a whole number from 0 to 23, and never {value!r}")
        if self.name == "time.weekday" and value not in WEEKDAYS:
            hint = suggest(str(value)[:3], WEEKDAYS)
            raise PolicyError(f"time.weekday is never {value!r:.80}; {hint}")
        if self.name == "time.date" and not _is_date(value):
            raise PolicyError(f"time.date is written as in '2026-12-25', and never {value!r:.80}")


Operand = Path | Fact


def parse_operand(text: object) -> Operand:
    """A path into the arguments, or a fact."""
    if not isinstance(text, str) or text.strip().partition(".")[0] not in _ROOTS:
        return parse_path(text)
    written = text.strip()
    if written.startswith(f"{_CLAIMS}."):
        return Fact(_CLAIMS, steps_in(written)[2:])
    if written == "caller.scopes.*":
        return Fact("caller.scopes", ("*",))
    if written == _CLAIMS:
        raise PolicyError("name one claim, as in 'caller.claims.team'")
    if written not in _KINDS:
        known = ", ".join(_KINDS).replace(_CLAIMS, f"{_CLAIMS}.NAME")
        raise PolicyError(f"{written!r:.80} is no fact; the facts are {known}")
    return Fact(written)


def single_operand(text: object) -> Operand:
    operand = parse_operand(text)
    if "*" in operand.steps:
        raise PolicyError(f"the path {text!r} must name one value, so it cannot hold '*'")
    return operand


def _is_date(value: object) -> bool:
    if isinstance(value, str) and re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", value):
        with contextlib.suppress(ValueError):
            return bool(datetime.date.fromisoformat(value))
    return False
