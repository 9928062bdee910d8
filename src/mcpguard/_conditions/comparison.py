"""What an operator makes of a rule's value: a test for one value of an argument or a fact."""

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple

from .._values import PolicyError
from .arguments import json_type
from .facts import Location


class Effect(enum.Enum):
    """What a condition does by holding: in `require` it permits, and in `deny_if` it restricts."""

    PERMITS = enum.auto()
    RESTRICTS = enum.auto()

    __hash__ = object.__hash__  # an Enum's own is written in Python, and calls use this as a key

    @property
    def opposite(self) -> "Effect":
        return RESTRICTS if self is PERMITS else PERMITS

    def cautious(self, answers: Iterable[bool]) -> bool:
        """Join the answers for several values, or for several ways to read one, so that the call
        runs only if it would run for each."""
        return all(answers) if self is PERMITS else any(answers)


PERMITS, RESTRICTS = Effect.PERMITS, Effect.RESTRICTS

Test = Callable[[object, Effect, Location], bool | None]
"""Judges one value. It answers None for a value that it cannot judge, such as one of another JSON
type than the rule's, which the server might convert after the guard has looked."""


class Comparison(NamedTuple):
    test: Test
    types: tuple[str, ...]
    """The JSON types that the test can judge."""
    expects: str
    """The same, in words for the model."""


def of_same_type(test: Test, value: object) -> Comparison:
    """A comparison that judges values of the same JSON type as this one."""
    kind = type_to_compare(value)
    return Comparison(test, (kind,), f"a JSON {kind}")


def type_to_compare(value: object) -> str:
    kind = json_type(value)
    if kind is None:
        raise PolicyError("needs a JSON value other than null; use 'exists' to test for absence")
    return kind
