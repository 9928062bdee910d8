"""`wait`, on a limit or a cap: a call that does not fit waits for room, and holds nothing."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import anyio

from .._conditions import words
from .._engine import charging
from .._engine.check import Check
from .._engine.engine import Afresh
from .._engine.rule import Rule
from .._engine.steps import Stage, Step
from .._stores.protocol import Charge, Shortfall

# No store says when a slot is freed, nor a clock when it is set, so a call looks. It does so less
# often as time goes on, and thereby adds at most a tenth to its wait.
_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.25


@dataclass(frozen=True, kw_only=True)
class Patient(Rule):
    """A rule whose charges may be waited for."""

    wait: float | None = None

    def waiting_steps(self) -> Iterator[Step]:
        if self.wait is not None:
            yield Step(Stage.PRICE, _allow_to_wait)


def wait_of(value: object) -> float | None:
    return None if value is None else words.seconds(value)


def _allow_to_wait(check: Check) -> None:
    if not (check.engine.shadow or check.route.dry_run):
        check.on_shortfall = _wait_for_room


async def _wait_for_room(check: Check, charges: Sequence[Charge], shortfall: Shortfall) -> None:
    engine, settled = check.engine, check.settled
    left = await _patience(check, charges, shortfall) - settled.waited
    needed = None if shortfall.wait is None else shortfall.wait / 1e6
    if left <= 0 or (needed or 0) > left or not engine.waiting.take(check.caller):
        raise charging.refusal_for(shortfall)
    elapsed = _stopwatch(engine.clock)
    until = left if needed is None else needed
    try:
        while (waited := elapsed()) < until:
            pause = min(waited / 10, _LONGEST_PAUSE, until - waited)
            await engine.sleep(max(pause, _SHORTEST_PAUSE))
            if needed is None and not await _lacks_a_slot(check, charges):
                break
    finally:
        engine.waiting.give_back(check.caller)
    waited = settled.waited + elapsed()
    raise Afresh(dataclasses.replace(settled, waited=waited, started=check.started))


async def _patience(check: Check, charges: Sequence[Charge], shortfall: Shortfall) -> float:
    """The least `wait` among the rules that are short, of which the store has named only one."""
    least = _wait_on(check, shortfall.charge)
    for charge in charges:
        if isinstance(charge.label, Patient):
            wait = _wait_on(check, charge)
            if wait < least and await charging.ask(check, [charge]) is not None:
                least = wait
    return least


def _wait_on(check: Check, charge: Charge) -> float:
    """Several rules may draw on one count."""
    if not isinstance(charge.label, Patient):
        return 0
    rules = [other.label for other in check.charges if other.key == charge.key]
    return min(rule.wait or 0 for rule in rules if isinstance(rule, Patient))


async def _lacks_a_slot(check: Check, charges: Sequence[Charge]) -> bool:
    shortfall = await charging.ask(check, charges)
    return shortfall is not None and shortfall.wait is None


def _stopwatch(clock: Callable[[], float]) -> Callable[[], float]:
    """By the guard's clock or the event loop's, whichever has gone further: a test may move the
    first, but that moves no count in shared storage."""
    by_guard, by_loop = clock(), anyio.current_time()
    return lambda: max(round(clock() - by_guard, 6), anyio.current_time() - by_loop)
