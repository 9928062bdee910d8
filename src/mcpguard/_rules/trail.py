"""The marks that one call leaves, however often it is judged on its way in: those that it has
written so far, and those that it writes when it has ended."""

from collections.abc import Collection, Hashable, Iterable
from typing import NamedTuple

from .._engine.check import Check
from .._engine.ending import Ending
from .._engine.history import Ages
from .._engine.steps import Later, LaterStep
from .._observe.log import log
from .._stores.meters import Mark
from .._stores.protocol import Charge, StorageDown, StorageFull, settled
from .marks import Source, read_source


class Marks(NamedTuple):
    keys: Collection[str]
    mark: Mark


class Trail:
    def __init__(self) -> None:
        self.admitted: dict[Source, set[str]] = {}
        """The keys that it has marked under each of its names, further out or in earlier rounds."""
        self.if_succeeded: dict[Hashable, Marks] = {}
        self.in_any_case: list[Marks] = []
        self.stand_ins: list[Charge] = []
        """Marks that match every value, until those of `in_any_case` have taken their place."""

    def note(self, source: Source, keys: Iterable[str]) -> None:
        self.admitted.setdefault(source, set()).update(keys)

    def has_marked(self, source: Source, key: str) -> bool:
        return key in self.admitted.get(source, ())

    def without_own(self, key: str, ages: Ages) -> Ages:
        """A call is never its own history. A mark keeps each source's last two times, so to drop
        the latest leaves any other call of the same tool in view."""
        for source, keys in self.admitted.items():
            own = [name for name in ages if read_source(name) == source] if key in keys else ()
            if own:
                latest = min(own, key=ages.__getitem__)
                ages = {name: age for name, age in ages.items() if name != latest}
        return ages

    def write_at_end(self, check: Check) -> None:
        check.after_tool(self, LaterStep(Later.WRITE_HISTORY, self._write, spans_rounds=True))
        if check.route.sees_end:  # or a server may answer with a task, which is no success yet
            check.needs_end = True

    async def _write(self, check: Check, ending: Ending) -> None:
        """A failure here withholds nothing: what is not written permits nothing, and a stand-in
        for what narrows stays."""
        earned, self.if_succeeded = self.if_succeeded, {}  # each round says anew what it has done
        if ending.outcome is None or check.route.dry_run:
            return
        if _would_be_refused(check) and not (self.admitted or check.refusal.started):
            return
        marks = [*self.in_any_case, *(earned.values() if _succeeded(check, ending) else ())]
        store = check.engine.limiter.store
        try:
            for charges in _by_source(marks):
                await settled(store.take(charges, check.caller, True))
        except (StorageDown, StorageFull) as error:
            log.warning("history_not_written", cause=str(error) or "the storage is failing")
            return
        if self.stand_ins:
            await settled(store.give_back(self.stand_ins, check.caller))


def trail_of(check: Check) -> Trail:
    outermost = check.outermost
    if not isinstance(outermost.trail, Trail):
        outermost.trail = Trail()
    return outermost.trail


def add_marks(charges: dict[str, Charge], keys: Iterable[str], mark: Mark) -> None:
    """One step takes each key once. Of several rules that want it, the longest window wins."""
    for key in keys:
        charge = charges.get(key)
        if charge is None:
            charges[key] = Charge(key, mark, 1, chosen=True)
        elif isinstance(charge.meter, Mark) and charge.meter.life < mark.life:
            charge.meter = Mark(charge.meter.source, mark.life, charge.meter.keeps_previous)


def _by_source(marks: Iterable[Marks]) -> list[list[Charge]]:
    """There is one source, unless the call has passed several of this guard's servers."""
    steps: dict[str, dict[str, Charge]] = {}
    for keys, mark in marks:
        add_marks(steps.setdefault(mark.source, {}), keys, mark)
    return [list(charges.values()) for charges in steps.values() if charges]


def _succeeded(check: Check, ending: Ending) -> bool:
    # Middleware may make a plain result of a refusal further in.
    refused = check.inner_refusal is not None or _would_be_refused(check)
    return ending.succeeded and check.route.sees_end and not refused


def _would_be_refused(check: Check) -> bool:
    """Shadow mode keeps the history that enforcing would, if a person always said yes."""
    decision = check.decision
    return decision is not None and decision.shadow and decision.code != "approval_required"
