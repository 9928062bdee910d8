"""Parses the small values of a policy, such as rates, windows and names, in the same way for files
and for code. Each parser returns the value or raises a PolicyError that says what to write."""

import json
import math
import re
from collections.abc import Callable, Collection
from typing import TypeVar
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from .._text import suggest
from .._values import PolicyError
from .arguments import json_type

T = TypeVar("T")

MAX_NAME = 512
# Redis scripts count in doubles. These two keep every amount and every time exact there.
MAX_AMOUNT = 10**15
MAX_SECONDS = 100 * 365 * 86_400

WINDOWS = {"second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}
SCOPES = ("caller", "grant", "session", "global")

_RATE = re.compile(r"([0-9]{1,16}) ?(?:/|per ) ?(?:([0-9]{1,10}(?:\.[0-9]{1,6})?) ?)?([a-z]+)")


def option(key: str, parse: Callable[..., T], *args: object) -> T:
    """Parse the value of an option, and name the option in any error."""
    try:
        return parse(*args)
    except PolicyError as error:
        raise PolicyError(f"{key}: {error}") from None


def keyword(value: object, valid: Collection[str]) -> str:
    if isinstance(value, str) and (word := value.strip().lower()) in valid:
        return word
    hint = suggest(value if isinstance(value, str) else "", valid)
    raise PolicyError(f"{shown(value)} is not valid here; {hint}")


def text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        hint = "; a decorator needs its parentheses" if callable(value) else ""
        raise PolicyError(f"expected some text, not {shown(value)}{hint}")
    return value


def reason(value: object) -> str:
    return text(value).strip()  # a YAML block ends in a line break


def name(value: object) -> str:
    """A tool name, a pattern, a counter or a flag."""
    word = text(value)
    if word != word.strip() or not word.isprintable():
        raise PolicyError(f"{shown(word)} has a stray space or an invisible character")
    if len(word) > MAX_NAME:
        raise PolicyError(f"a name has at most {MAX_NAME} characters")
    return word


def flag(value: object) -> str:
    word = name(value)
    if word.startswith("args."):
        meant = word.removeprefix("args.")
        raise PolicyError(f"a flag is an argument's name, not a path; write {shown(meant)}")
    return word


def number(value: object, low: float, high: float) -> float:
    if isinstance(value, int | float) and json_type(value) == "number" and low <= value <= high:
        return value
    quotes = ", without quotes" if isinstance(value, str) else ""
    raise PolicyError(f"expected a number from {low:,} to {high:,}{quotes}, not {shown(value)}")


def amount(value: object) -> int:
    count = number(value, 1, MAX_AMOUNT)
    if count != int(count):
        raise PolicyError(f"expected a whole number, not {count}")
    return int(count)


def cost(value: object) -> int:
    if isinstance(value, str) and value.startswith("args."):
        raise PolicyError("expected a number; a path belongs in 'increment_from', or `cost=`")
    return math.ceil(number(value, 0, MAX_AMOUNT))


def seconds(value: object) -> float:
    return number(value, 0.001, MAX_SECONDS)


def window(value: object) -> float:
    """A unit or a number, as seconds."""
    if not isinstance(value, str):
        return seconds(value)
    if any(map(str.isdigit, value)):  # the spelling nearest to "5 minutes" is another window
        units = ", ".join(WINDOWS)
        raise PolicyError(
            f"write {shown(value)} as seconds, without quotes, or use one of: {units}"
        )
    unit = value.strip().lower().removesuffix("s")
    return WINDOWS[unit if unit in WINDOWS else keyword(value, WINDOWS)]


def rate(value: object) -> tuple[int, float]:
    """`10/minute`, `10 per minute` or `10/30 seconds`, as an amount and seconds."""
    match = _RATE.fullmatch(" ".join(value.lower().split())) if isinstance(value, str) else None
    if match is None:
        raise PolicyError(f"{shown(value)} is not a rate; write one rate, such as '10/minute'")
    count, multiple, unit = match.groups()
    return amount(int(count)), seconds(float(multiple or 1) * window(unit))


def shown(value: object) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, str | float) or (isinstance(value, int) and value.bit_length() < 256):
        return f"{value!r:.80}"
    return f"a value of type {json_type(value) or type(value).__name__}"


def timezone(value: object) -> ZoneInfo:
    try:
        return ZoneInfo(name(value))
    except (ZoneInfoNotFoundError, ValueError, OSError):
        known = {zone.lower(): zone for zone in available_timezones()}
        meant = known.get(str(value).strip().lower())
        hint = f"did you mean {meant!r}?" if meant else "write its name, such as 'Europe/Berlin'"
        raise PolicyError(f"{shown(value)} is no time zone; {hint}") from None


def scope(value: object) -> str:
    return keyword(value, SCOPES).replace("grant", "caller")
