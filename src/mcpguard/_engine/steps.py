"""What a rule compiles to, and the order in which those steps run."""

import enum
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .check import Check
    from .ending import Ending


class Stage(enum.IntEnum):
    """The order of the steps before the tool. It decides which code a refusal has, so that the
    order in which rules were written does not."""

    DENY = enum.auto()
    COPY = enum.auto()
    DEFINITION = enum.auto()
    SCHEMA = enum.auto()
    LOOK_BACK = enum.auto()
    RECALL = enum.auto()
    SECTIONS = enum.auto()
    DENY_IF = enum.auto()
    DOUBT = enum.auto()
    REQUIRE = enum.auto()
    VALIDATE = enum.auto()
    PRICE = enum.auto()
    CONSULT = enum.auto()
    WATCH = enum.auto()
    MATCH_APPROVAL = enum.auto()
    PREREQUISITE = enum.auto()
    CONFIRM = enum.auto()
    AFFORD = enum.auto()
    ASK = enum.auto()
    CHARGE = enum.auto()
    ADMITTED = enum.auto()
    """No step here may refuse or wait, since a slot would then never be given back."""
    SURVEY = enum.auto()
    """No part of a call: these steps name its counts, for `usage.py`."""


SURVEY_STAGES = {
    Stage.COPY,
    Stage.SCHEMA,
    Stage.LOOK_BACK,
    Stage.RECALL,
    Stage.SECTIONS,
    Stage.SURVEY,
}
"""A survey finds the rules that apply to a call, as usual, but does not judge it."""


Run = Callable[["Check"], Awaitable[None] | None]
"""Refuses the call by raising a Refusal. Only a step that must wait makes a coroutine."""


@dataclass(frozen=True, slots=True)
class Step:
    stage: Stage
    run: Run
    shared: bool = False
    """It acts on what other steps have gathered, as the one that charges does. It runs once however
    many rules give it, and whether or not their sections apply."""


Around = Callable[["Check", Awaitable[Any]], Awaitable[Any]]
"""Awaits the tool, whatever else it does, and gives its result."""


class During(enum.IntEnum):
    """The order of what stands round the tool while it runs, outermost first."""

    TIME_LIMIT = enum.auto()
    SLOTS = enum.auto()


class Later(enum.IntEnum):
    """The order of the steps after the tool."""

    IN_LINE = enum.auto()
    REFUND = enum.auto()
    CHECK_RESULT = enum.auto()
    RECORD = enum.auto()
    REDACT = enum.auto()
    MAX_RESULT = enum.auto()
    WRITE_HISTORY = enum.auto()


RunLater = Callable[["Check", "Ending"], Awaitable[None] | None]
"""Withholds the result by raising: a Refusal, or anything else. The other steps still run."""


@dataclass(frozen=True, slots=True)
class LaterStep:
    """A step after the tool. A step before the tool leaves it on the check, with what it needs."""

    order: Later
    run: RunLater
    where: str | None = None
    """The rule to name if the step fails."""
    spans_rounds: bool = False
    """Whether a later round of the call, in this process, runs it too."""
