"""Reloads a policy file before the first request that follows an edit. It has no thread and no
task: each request looks at the file."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import anyio

from .._engine.policy import Written
from .._observe.log import log
from .._stores.forks import fork_safe_lock
from .._values import PolicyError
from . import load_file

STILL_SECONDS = 0.2


class _Stamp(NamedTuple):
    modified: int
    changed: int
    size: int
    inode: int


class Watch:
    def __init__(self, path: Path, timezone: ZoneInfo | None) -> None:
        """Made before the file is first read, so that it sees an edit made meanwhile."""
        self.path, self._timezone = path, timezone
        self.report: Callable[[PolicyError | None], None] = self._log
        """Told once of each edit, with the error if the old policy stays."""
        self._seen = self._stamp()
        # A file that was written a moment ago may be in the middle of a pause.
        age = time.time() - self._seen.modified / 1e9 if self._seen else 0
        self._stood_still = age > STILL_SECONDS
        self._applying = fork_safe_lock()

    async def catch_up(self, apply: Callable[[Written], None]) -> None:
        """Returns once the policy in force is that of the file, or the file is known to be bad."""
        while (stamp := self._stamp()) != self._seen or not self._stood_still:
            await anyio.sleep(STILL_SECONDS)
            with self._applying:  # requests on other threads may have waited too
                if self._stamp() == stamp and (stamp != self._seen or not self._stood_still):
                    self._load(stamp, apply)

    def _load(self, stamp: _Stamp | None, apply: Callable[[Written], None]) -> None:
        problem = None
        try:
            loaded = load_file(self.path, self._timezone)
            if self._stamp() != stamp:  # written to while we read it
                return
            apply(loaded)
        except PolicyError as error:
            problem = error
        if stamp != self._seen:
            self.report(problem)
        self._seen, self._stood_still = stamp, True

    def _stamp(self) -> _Stamp | None:
        try:
            status = self.path.stat()
        except OSError:
            return None
        return _Stamp(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)

    def _log(self, problem: PolicyError | None) -> None:
        if problem is not None:
            log.error("policy_not_reloaded", path=str(self.path), cause=str(problem))
