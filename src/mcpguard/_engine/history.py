"""The marks that one call reads, and writes as it is admitted. What they mean is for the rules.

All that its conditions want is read in one round trip. Whatever was found missing, where that lets
the call through, is tested again in the atomic step that charges it and writes its own marks.
"""

from collections.abc import Awaitable, Hashable, Mapping
from typing import TYPE_CHECKING, Any

from .._stores.protocol import Charge
from .steps import Stage, Step

if TYPE_CHECKING:
    from .check import Check

Ages = Mapping[str, int]
"""For each source of a mark, how many microseconds ago it wrote."""


class History:
    __slots__ = ("keys", "marks", "seen", "tests", "wanted")

    def __init__(self) -> None:
        self.wanted: dict[Hashable, Any] = {}
        """What each condition is going to ask, in a form of its own."""
        self.keys: list[str] = []
        self.seen: dict[str, Ages] = {}
        self.tests: list[Charge] = []
        """That marks which were missing still are."""
        self.marks: dict[str, Charge] = {}
        """What to write if the call is admitted, by key."""

    def charges(self) -> list[Charge]:
        return [*self.tests, *self.marks.values()]


def history_of(check: "Check") -> History:
    if check.history is None:
        check.history = History()
    return check.history


def _recall(check: "Check") -> Awaitable[None] | None:
    """An outage here refuses the call, whatever `on_storage_error` says."""
    history = history_of(check)
    if not history.keys:
        return None
    answer = check.engine.limiter.store.recall(history.keys, check.caller)
    if not isinstance(answer, list):
        return _hear(history, answer)
    _note(history, answer)
    return None


async def _hear(history: History, answer: Awaitable[list[Ages]]) -> None:
    _note(history, await answer)


def _note(history: History, marks: list[Ages]) -> None:
    for place, key in enumerate(history.keys):
        history.seen[key] = marks[place]


RECALL = Step(Stage.RECALL, _recall, shared=True)
"""For a condition that adds to `History.keys`."""
