"""One timer for all of an event loop's round trips, which ticks while any is in flight.

It measures for how long the loop is too busy, or blocked, to hear an answer. And it sets the
deadlines of the trips that it finds, so that most, which are over before a tick, need no timer.
"""

import asyncio
import time


class Ticker:
    def __init__(self, interval: float) -> None:
        self._loop, self._interval = asyncio.get_running_loop(), interval
        self.trips: dict[asyncio.Timeout, float] = {}
        self._due: float | None = None
        self._late = 0.0

    def watch(self, trip: asyncio.Timeout, deadline: float) -> None:
        """Until it is deleted from `trips`."""
        self.trips[trip] = deadline
        if self._due is None:
            self._set_timer()

    def stalled(self) -> float:
        """The seconds by which all ticks so far have been late."""
        if self._due is None:
            return self._late
        return self._late + max(0.0, time.monotonic() - self._due)

    def _set_timer(self) -> None:
        self._due = time.monotonic() + self._interval
        self._loop.call_later(self._interval, self._tick)

    def _tick(self) -> None:
        self._late, self._due = self.stalled(), None
        for trip, deadline in self.trips.items():
            if trip.when() is None:
                trip.reschedule(deadline)
        if self.trips:
            self._set_timer()
