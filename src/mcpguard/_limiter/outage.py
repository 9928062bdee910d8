"""Remembers that the storage is down, so that calls do not each wait for it or each log it."""

from collections.abc import Callable

from .._log import log

PAUSE = 1.0
"""Seconds between one failed attempt and the next."""

_REPORT_EVERY = 30.0


class StorageDown(Exception):
    """The storage gave no answer. A charge that was sent may still have been made."""


class Outage:
    def __init__(self, clock: Callable[[], float], timeout: float, mode: str) -> None:
        self._clock, self._timeout, self._mode = clock, timeout, mode
        self.cause: str | None = None
        self._next_try = self._next_report = float("-inf")
        self._reported = False

    def take_turn(self) -> None:
        """Let one attempt through when the pause is over, and fail the others."""
        if (now := self._clock()) < self._next_try:
            raise StorageDown
        self._next_try = now + self._timeout + PAUSE

    def failed(self, error: Exception) -> StorageDown:
        now = self._clock()
        self._next_try = now + PAUSE
        # A server's error can quote the command that it rejects, and that may be the login.
        quotes = "args beginning" in str(error) or "AUTH" in str(error).replace("NOAUTH", "")
        self.cause = type(error).__name__ + ("" if quotes else f": {error!s:.200}".rstrip(": "))
        if now >= self._next_report:
            self._next_report, self._reported = now + _REPORT_EVERY, True
            log.error("storage_unavailable", cause=self.cause, on_storage_error=self._mode)
        return StorageDown()

    def ended(self) -> None:
        if self._reported:
            log.warning("storage_recovered")
        self.cause, self._reported = None, False
