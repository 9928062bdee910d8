"""Remembers that the storage is down, so that calls do not each wait for it or each log it."""

import re
from collections.abc import Callable

from .._observe.log import log

PAUSE = 1.0
"""Seconds between one failed attempt and the next."""

_REPORT_EVERY = 30.0

# An error can go on to quote a client's repr or a rejected command, and either may hold the login.
_QUOTATION = re.compile(r"<.*|with args.*", re.DOTALL)


class StorageDown(Exception):
    """The storage gave no answer. A charge that was sent may still have been made."""


class Outage:
    def __init__(self, clock: Callable[[], float], timeout: float, mode: str) -> None:
        self._clock, self._timeout, self._mode = clock, timeout, mode
        self.known = self._trying = False
        self._failed_at = self._reported_at = 0.0

    def take_turn(self) -> None:
        """Let one attempt through when the pause is over, and fail the others."""
        age = self._clock() - self._failed_at
        # After a quiet spell the failure is old news, and no reason to fail anyone.
        if age < PAUSE or (self._trying and age < 2 * PAUSE + self._timeout):
            raise StorageDown
        self._trying = True

    def failed(self, error: Exception) -> StorageDown:
        now = self._failed_at = self._clock()
        if not self.known or now >= self._reported_at + _REPORT_EVERY:
            self._reported_at = now
            cause = f"{type(error).__name__}: {_QUOTATION.sub('', str(error)):.300}".rstrip(":, ")
            log.error("storage_unavailable", cause=cause, on_storage_error=self._mode)
        self.known, self._trying = True, False
        return StorageDown()

    def ended(self) -> None:
        if self.known:
            self.known = False
            log.warning("storage_recovered")
