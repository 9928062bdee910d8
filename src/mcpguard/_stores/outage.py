"""Remembers that the storage is down, so that calls do not each wait for it or each log it."""

import re
from typing import Any

from .._observe.log import log
from .clock import Clock
from .protocol import StorageDown

PAUSE = 1.0
"""Seconds between one failed attempt and the next."""

_REPORT_EVERY = 30.0

# An error can go on to quote a client's repr or a rejected command, and either may hold the login.
_QUOTATION = re.compile(r"<.*|with args.*", re.DOTALL)


class Outage:
    def __init__(self, clock: Clock, timeout: float, mode: str) -> None:
        self._clock, self._timeout, self._mode = clock, timeout, mode
        self.failures = 0
        self._known = self._trying = False
        self._failed_at = self._reported_at = 0.0

    def take_turn(self) -> bool:
        """During an outage, let one attempt through when the pause is over, and fail the others.
        Returns whether this is such an attempt, whose success ends the outage."""
        if not self._known:
            return False
        age = self._clock() - self._failed_at
        # After a quiet spell the failure is old news, and no reason to fail anyone.
        if age < PAUSE or (self._trying and age < 2 * PAUSE + self._timeout):
            raise StorageDown
        self._trying = True
        return True

    def failed(self, error: Exception, **where: Any) -> StorageDown:
        now = self._failed_at = self._clock()
        if not self._known or now >= self._reported_at + _REPORT_EVERY:
            self._reported_at = now
            cause = f"{type(error).__name__}: {_QUOTATION.sub('', str(error)):.300}".rstrip(":, ")
            log.error("storage_unavailable", cause=cause, on_storage_error=self._mode, **where)
        self._known, self._trying = True, False
        self.failures += 1
        return StorageDown()

    def ended(self) -> None:
        if self._known:
            self._known = False
            log.warning("storage_recovered")
