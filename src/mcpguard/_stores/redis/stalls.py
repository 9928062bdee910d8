"""Measures for how long an event loop is too busy, or blocked, to hear an answer."""

import asyncio
import time


class Stalls:
    """Within `with`, a timer ticks, and its lateness adds up. One timer serves every round trip."""

    def __init__(self, interval: float) -> None:
        self._loop, self._interval = asyncio.get_running_loop(), interval
        self.watchers = 0
        self._due: float | None = None
        self._late = 0.0

    def __enter__(self) -> float:
        """The total so far."""
        self.watchers += 1
        if self._due is None:
            self._set_timer()
        return self.total()

    def __exit__(self, *exc_info: object) -> None:
        self.watchers -= 1

    def total(self) -> float:
        if self._due is None:
            return self._late
        return self._late + max(0.0, time.monotonic() - self._due)

    def _set_timer(self) -> None:
        self._due = time.monotonic() + self._interval
        self._loop.call_later(self._interval, self._tick)

    def _tick(self) -> None:
        self._late, self._due = self.total(), None
        if self.watchers:
            self._set_timer()
