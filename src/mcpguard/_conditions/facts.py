"""Facts such as `caller.scopes` and `time.hour`: what is known of a call besides its arguments."""

import contextlib
import datetime
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from .._text import suggest
from .._values import PolicyError
from .paths import Path, follow, parse_path, steps_in

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")

_ROOTS = ("caller", "server", "time")
_CLAIMS = "caller.claims"


class Identity(str):
    """A caller's name, with what else is known of whoever bears it. It is a string so that counts,
    logs and tickets, which go by the name alone, need not know of it."""

    scopes: list[str] | None = None
    claims: Mapping[str, Any] | None = None


class Facts(Protocol):
    """Where facts are read from: a call, or a request for the list of tools."""

    @property
    def caller(self) -> str | None: ...

    @property
    def server(self) -> str | None: ...

    def local_time(self) -> datetime.datetime: ...


@dataclass(frozen=True, slots=True)
class _Kind:
    read: Callable[[Facts], object]
    json_type: str | None


def _name(facts: Facts) -> str | None:
    return None if facts.caller is None else str(facts.caller)


_KINDS = {
    "caller.name": _Kind(_name, "string"),
    "caller.scopes": _Kind(lambda facts: getattr(facts.caller, "scopes", None), "array"),
    _CLAIMS: _Kind(lambda facts: getattr(facts.caller, "claims", None), None),
    "server": _Kind(lambda facts: facts.server, "string"),
    "time.hour": _Kind(lambda facts: facts.local_time().hour, "number"),
    "time.weekday": _Kind(lambda facts: WEEKDAYS[facts.local_time().weekday()], "string"),
    "time.date": _Kind(lambda facts: facts.local_time().date().isoformat(), "string"),
}


@dataclass(frozen=True, slots=True)
class Fact:
    name: str
    steps: tuple[str, ...] = ()
    """The way on from there, into the claims or the scopes."""

    def __str__(self) -> str:
        return ".".join((self.name, *self.steps))

    @property
    def is_time(self) -> bool:
        return self.name.startswith("time.")

    @property
    def json_type(self) -> str | None:
        """None for a claim, which may be of any type."""
        if self.name == "caller.scopes" and self.steps:
            return "string"
        return _KINDS[self.name].json_type

    def values(self, facts: Facts) -> list[Any] | None:
        """Every value there, or None if the way leads through something of another shape."""
        value = _KINDS[self.name].read(facts)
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
