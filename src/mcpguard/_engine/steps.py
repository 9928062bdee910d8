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
    """Refusals by the tool's name alone."""
    MISTAKES = enum.auto()
    """Refusals for a rule that cannot work as it is written."""
    PREPARE = enum.auto()
    """The arguments are copied. No earlier step may read them, or wait."""
    DEFINITION = enum.auto()
    """The tool's entry in the server's list is checked."""
    LOOK_BACK = enum.auto()
    """Conditions say what they need from the storage."""
    RECALL = enum.auto()
    """All of that is read, in one round trip."""
    SECTIONS = enum.auto()
    """The sections that depend on the call are judged."""
    DENY_IF = enum.auto()
    """Conditions that forbid. Here and at the next stage, a step may `Check.hold` its refusal."""
    REQUIRE = enum.auto()
    """Conditions that must hold."""
    INVALID = enum.auto()
    """Nothing has denied the call, so invalid arguments that were held now refuse it."""
    VALIDATE = enum.auto()
    """Other checks of the arguments, which raise their refusals at once."""
    PRICE = enum.auto()
    """Limits add their charges to `Check.charges`."""
    CONSULT = enum.auto()
    """The user's own functions are called, with arguments that have passed all of the above."""
    WATCH = enum.auto()
    """Rules ask for what they will do while the tool runs, or after it."""
    MATCH_APPROVAL = enum.auto()
    """Rules say whether they want a person's approval."""
    PREREQUISITE = enum.auto()
    """A call that needed an earlier one is refused."""
    CONFIRM = enum.auto()
    """Confirm flags are checked."""
    AFFORD = enum.auto()
    """A cost that could never fit its limit is refused."""
    ASK = enum.auto()
    """A person is asked."""
    CHARGE = enum.auto()
    """All the charges are made, or none."""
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


def step_on_result(
    key: Hashable, where: str, order: End, run: RunAtEnd, *, alters: bool = False
) -> Step:
    """The step that leaves `run` for after the tool, once for each key. If it `alters` the result,
    shadow mode leaves it out."""
    step = EndStep(order, run, where)

    def watch(check: Check) -> None:
        if need_end(check, where):
            check.at_end(key, step)

    def only_need_end(check: Check) -> None:
        need_end(check, where)

    return Step(Stage.WATCH, watch, in_shadow=only_need_end if alters else None)
