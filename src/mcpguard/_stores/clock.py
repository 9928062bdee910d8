"""The clock of counts in memory. It never goes back and, unlike `time.monotonic` on Linux and
macOS, runs on while the machine sleeps: a day's quota is back the next day on a laptop too."""

import functools
import sys
import time
from collections.abc import Callable

Clock = Callable[[], float]
"""Seconds since any fixed moment."""

if sys.platform == "linux":
    _nanoseconds = functools.partial(time.clock_gettime_ns, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    _nanoseconds = functools.partial(time.clock_gettime_ns, time.CLOCK_MONOTONIC)
else:
    _nanoseconds = time.monotonic_ns


def default_clock() -> float:
    return _nanoseconds() / 1e9


def in_nanoseconds(clock: Clock) -> Callable[[], int]:
    """The same clock in integers. A float is good for whole microseconds, so it is rounded."""
    if clock is default_clock:
        return _nanoseconds
    return lambda: round(clock() * 1e6) * 1_000
