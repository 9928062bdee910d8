"""`wait`, on a limit: a call that does not fit waits for room, and holds nothing meanwhile."""

import bisect
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import anyio

from ..._engine.check import Check
from ..._engine.rule import Services
from ..._stores.memory import fork_safe_lock
from ..._stores.protocol import Charge, Shortfall
from ..concurrency import MAX_WAITING, CallSoon, FairSemaphore, call_soon_here

# Nothing says when another process frees a slot, or when a test sets the clock, so a call also
# looks for itself. It does so less often as time goes on, which adds at most a tenth to its wait.
_SHORTEST_PAUSE = 0.002
_LONGEST_PAUSE = 0.25


class _Waited:
    """How long one call has waited for room, in all."""

    seconds = 0.0


class _Waiter(NamedTuple):
    started: float
    woken: anyio.Event
    call_soon: CallSoon


class WaitingRoom:
    """The calls of one guard that wait for room."""

    def __init__(self) -> None:
        self._places = FairSemaphore(MAX_WAITING)
        self._lock = fork_safe_lock()
        self._queues: dict[str, list[_Waiter]] = {}
        """Those that wait for a slot, by its key, the oldest call first."""

    async def wait(
        self,
        services: Services,
        check: Check,
        charges: Sequence[Charge],
        shortfall: Shortfall,
        patience: float,
    ) -> bool:
        """Wait until the call may fit. Return False at once if its patience would not last."""
        total = check.call.state(_Waited)
        left = patience - total.seconds
        needed = None if shortfall.wait is None else shortfall.wait / 1e6
        if left <= 0 or (needed or 0) > left or not self._places.take(check.caller):
            return False
        elapsed = stopwatch(services.clock)
        try:
            if needed is None:
                pauses = _pauses(elapsed, left, total.seconds)
                await self._for_a_slot(services, check, charges, shortfall.charge.key, pauses)
            else:
                for pause in _pauses(elapsed, needed, 0):
                    await (services.sleep or anyio.sleep)(pause)
        finally:
            self._places.give_back(check.caller)
        total.seconds += elapsed()
        return True

    def wake(self, key: str) -> None:
        """Tell the oldest call that waits for this slot that one has been freed."""
        if key in self._queues:
            with self._lock:
                for waiter in self._queues.get(key, [])[:1]:
                    self._leave(key, waiter)
                    waiter.call_soon(waiter.woken.set)

    async def _for_a_slot(
        self,
        services: Services,
        check: Check,
        charges: Sequence[Charge],
        key: str,
        pauses: Iterator[float],
    ) -> None:
        waiter = _Waiter(check.call.started, anyio.Event(), call_soon_here())
        with self._lock:
            bisect.insort(self._queues.setdefault(key, []), waiter, key=lambda each: each.started)
        try:
            for pause in pauses:
                with anyio.move_on_after(pause):
                    return await waiter.woken.wait()
                shortfall = await services.charger.ask(check, charges)
                if shortfall is None or shortfall.wait is not None:
                    return None
        finally:
            with self._lock:
                self._leave(key, waiter)
        return None

    def _leave(self, key: str, waiter: _Waiter) -> None:
        queue = self._queues.get(key, [])
        if waiter in queue:
            queue.remove(waiter)
            if not queue:
                del self._queues[key]


def _pauses(elapsed: Callable[[], float], until: float, waited_before: float) -> Iterator[float]:
    while (waited := elapsed()) < until:
        pause = min((waited_before + waited) / 10, _LONGEST_PAUSE, until - waited)
        yield max(pause, _SHORTEST_PAUSE)


def stopwatch(clock: Callable[[], float]) -> Callable[[], float]:
    """Measure by the guard's clock or the event loop's, whichever has gone further. A test may move
    the first, but that moves no count in a shared storage."""
    by_guard, by_loop = clock(), anyio.current_time()
    return lambda: max(round(clock() - by_guard, 6), anyio.current_time() - by_loop)
