"""The marks that one call reads and writes. What they mean is for the rules to say.

All that its conditions want is read in one round trip. Whatever was found missing, where that lets
the call through, is tested again in the atomic step that charges it and writes its own marks.
"""

from collections.abc import Awaitable, Hashable, Mapping
from typing import TYPE_CHECKING

from .._observe.log import log
from .._stores.meters import Mark
from .._stores.protocol import Charge, StorageDown, StorageFull, settled
from .ending import Ending
from .steps import Stage, Step

if TYPE_CHECKING:
    from .check import Check

Ages = Mapping[str, int]
"""For each source of a mark, how many microseconds ago it wrote."""


class Marks:
    """Marks to write in one step, which takes each key once."""

    def __init__(self) -> None:
        self.by_key: dict[str, Charge] = {}

    def add(self, key: str, source: str, life: int) -> Charge:
        charge = self.by_key.get(key)
        if charge is None:
            charge = self.by_key[key] = Charge(key, Mark(source, life), 1, chosen=True)
        elif isinstance(charge.meter, Mark) and charge.meter.life < life:
            charge.meter = Mark(charge.meter.source, life)
        return charge


class History:
    def __init__(self) -> None:
        self.wanted: dict[Hashable, object] = {}
        """What each condition is going to ask, in a form of its own."""
        self.keys: list[str] = []
        self.seen: dict[str, Ages] = {}
        self.tests: list[Charge] = []
        """That marks which were missing still are."""
        self.on_admission = Marks()
        self.closing: Closing | None = None

    def charges(self) -> list[Charge]:
        return [*self.tests, *self.on_admission.by_key.values()]


class Closing:
    """What a call writes when it has ended."""

    def __init__(self) -> None:
        self.if_succeeded: dict[Hashable, Marks] = {}
        self.in_any_case = Marks()
        self.withdrawn: list[Charge] = []
        """Marks that stood in for those of `in_any_case` until they were known."""

    async def write(self, check: "Check", ending: Ending) -> None:
        """A failure here withholds nothing: what is not written permits nothing, and what stood in
        for a mark that narrows stays."""
        if ending.outcome is None:
            return
        store = check.engine.limiter.store
        earned = Marks()
        if ending.succeeded and check.route.sees_end:
            for marks in self.if_succeeded.values():
                for key, charge in marks.by_key.items():
                    assert isinstance(charge.meter, Mark)
                    earned.add(key, charge.meter.source, charge.meter.life)
        charges = [*self.in_any_case.by_key.values(), *earned.by_key.values()]
        try:
            if charges:
                await settled(store.take(charges, check.caller, True))
        except (StorageDown, StorageFull) as error:
            log.warning("history_not_written", cause=str(error) or "the storage is failing")
            return
        if self.withdrawn:
            await settled(store.give_back(self.withdrawn, check.caller))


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
    history.seen = dict(zip(history.keys, answer, strict=True))
    return None


async def _hear(history: History, answer: Awaitable[list[Ages]]) -> None:
    history.seen = dict(zip(history.keys, await answer, strict=True))


RECALL = Step(Stage.RECALL, _recall, shared=True)
"""For a condition that adds to `History.keys`."""


def _tell_outermost(check: "Check") -> None:
    """A check yet further in must know these marks for the call's own too."""
    if check.settled.outer is None:
        return
    inner, outer = history_of(check), history_of(check.settled.outer)
    for key in inner.on_admission.by_key.keys() - outer.on_admission.by_key.keys():
        outer.on_admission.by_key[key] = inner.on_admission.by_key[key]
        if key in inner.seen:
            outer.seen[key] = inner.seen[key]


MARKED = Step(Stage.ADMITTED, _tell_outermost, shared=True)
"""For a rule that adds to `History.on_admission`."""
