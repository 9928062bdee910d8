"""The steps that rules compile to, and the one order in which they run before the tool."""

import enum
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

from .._refusal import Refusal
from .check import Check, End, EndStep, RunAtEnd


class Stage(enum.IntEnum):
    """The order of the steps before the tool. It decides which code a refusal has, so that the
    order in which rules were written does not."""

    DENY = enum.auto()
    MISTAKES = enum.auto()
    PREPARE = enum.auto()
    DEFINITION = enum.auto()
    LOOK_BACK = enum.auto()
    RECALL = enum.auto()
    SECTIONS = enum.auto()
    DENY_IF = enum.auto()
    REQUIRE = enum.auto()
    INVALID = enum.auto()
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
    """These steps are no part of a call. They name its counts, for `Guard.usage`."""


SURVEY_STAGES = {Stage.PREPARE, Stage.LOOK_BACK, Stage.RECALL, Stage.SECTIONS, Stage.SURVEY}
"""A survey finds the rules that apply to a call, as usual, but does not judge it."""

Run = Callable[[Check], Awaitable[None] | None]
"""Refuses the call by raising a Refusal. Only a step that must wait returns something to await."""


@dataclass(frozen=True, slots=True)
class Step:
    stage: Stage
    run: Run
    shared: bool = False
    """Whether it acts on what other steps have gathered, as the one that charges does. Such a step
    runs once however many rules give it, and whether or not their sections apply."""
    in_shadow: Run | None = None
    """What to run in its place in shadow mode, if it would do more than give a verdict."""


class JudgeAgain(Exception):
    """Raised by a step that has waited. The policy, and whatever its rules look at, may have
    changed meanwhile, so the steps start again."""


def _raise_if_invalid(check: Check) -> None:
    if check.held is not None and check.held.code == "invalid_arguments":
        raise check.held


def _raise_held(check: Check) -> None:
    if check.held is not None:
        raise check.held


RAISE_INVALID = Step(Stage.INVALID, _raise_if_invalid, shared=True)
"""Every rule that calls `Check.hold` gives this step."""
RAISE_PREREQUISITE = Step(Stage.PREREQUISITE, _raise_held, shared=True)
"""A rule that may hold a refusal with any other code gives this one too."""


def need_end(check: Check, where: str) -> bool:
    """Refuse the call unless its end will be seen. Return False in a dry run, which has no end."""
    if check.route.dry_run:
        return False
    if not check.route.sees_end:
        reason = "A rule on it must see how it ends, and that cannot be seen from here"
        raise Refusal("guard_error", reason, where)
    check.call.needs_end = True
    return True


def at_end(key: Hashable, where: str, order: End, run: RunAtEnd, *, alters: bool = False) -> Step:
    """The step that leaves `run` for after the tool, once for each key. If it `alters` the result,
    shadow mode leaves it out."""
    step = EndStep(order, run, where)

    def watch(check: Check) -> None:
        if need_end(check, where):
            check.at_end(key, step)

    def only_need_end(check: Check) -> None:
        need_end(check, where)

    return Step(Stage.WATCH, watch, in_shadow=only_need_end if alters else None)
