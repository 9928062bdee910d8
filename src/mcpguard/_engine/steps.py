"""What a rule compiles to, and the order in which those steps run."""

import enum
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._observe.audit import Outcome

if TYPE_CHECKING:
    from .check import Check


class Stage(enum.IntEnum):
    """The order of the steps before the tool. It decides which code a refusal has, so that the
    order in which rules were written does not."""

    DENY = enum.auto()
    COPY = enum.auto()
    SCHEMA = enum.auto()
    DENY_IF = enum.auto()
    DOUBT = enum.auto()
    SPELLING = enum.auto()
    REQUIRE = enum.auto()
    VALIDATE = enum.auto()
    PRICE = enum.auto()
    CONSULT = enum.auto()
    MATCH_APPROVAL = enum.auto()
    CONFIRM = enum.auto()
    AFFORD = enum.auto()
    ASK = enum.auto()
    CHARGE = enum.auto()


Run = Callable[["Check"], Awaitable[None] | None]
"""Refuses the call by raising a Refusal. Only a step that must wait makes a coroutine."""


@dataclass(frozen=True, slots=True)
class Step:
    """A step that several of a tool's rules give, such as the one that charges, runs once."""

    stage: Stage
    run: Run


@dataclass(slots=True)
class Ending:
    """How a call ended. A step after the tool may put another result in the place of this one."""

    outcome: Outcome | None
    """None for a round that asks for input: the call goes on in a later request."""
    result: object = None
    error: BaseException | None = None


@dataclass(frozen=True, slots=True)
class LaterStep:
    """A step after the tool. A step before the tool leaves it on the check, with what it needs."""

    order: int
    run: Callable[["Check", Ending], Awaitable[None] | None]
