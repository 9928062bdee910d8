"""What an operator makes of a rule's value: a test for one value of an argument."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from .._values import PolicyError
from .arguments import json_type

Quantifier = Callable[[Iterable[bool]], bool]
"""The cautious answer for a value that servers read in more than one way: `all` where a
condition lets more run by holding, and `any` where it lets less run."""

Test = Callable[[object, Quantifier, bool], bool | None]
"""Takes the value, the quantifier, and whether the tool runs on this side.

It answers None for a value that it cannot judge, such as one of another JSON type than the
rule's: servers coerce after we look.
"""


@dataclass(frozen=True, slots=True)
class Comparison:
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
