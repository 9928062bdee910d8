"""The rules that decorators put on one function, as the policy keeps them."""

from collections.abc import Callable
from dataclasses import dataclass

from .rule import Rule


@dataclass(frozen=True, eq=False)
class Decorated:
    """It holds no reference to the function, so that the policy keeps none alive."""

    name: str
    rules: tuple[Rule, ...]
    named: bool = False
    """The user gave the name, so its rules follow the function under any other."""
    fitted: Callable[[Rule], Rule] = lambda rule: rule
    """Any rule on the tool, with its paths as they lead into this function's arguments."""


UNDECORATED = (Decorated("", ()),)
"""For a tool whose function is known, and shows no decorator."""
