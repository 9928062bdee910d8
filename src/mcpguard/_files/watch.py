"""Reloads a policy file before the first request that follows an edit. It has no thread and no
task: each request looks at the file, and at those that it pins."""

import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple
from zoneinfo import ZoneInfo

import anyio

from .._engine.policy import FileRules
from .._observe.log import log
from .._stores.memory import fork_safe_lock
from .._values import PolicyError
from .loading import load_file

STILL_SECONDS = 0.2


class _Stamp(NamedTuple):
    modified: int
    changed: int
    size: int
    inode: int


_Stamps = dict[Path, _Stamp | None]


class Watch:
    def __init__(self, path: Path, timezone: ZoneInfo | None) -> None:
        """Made before the file is first read, so that it sees an edit made meanwhile."""
        self.path, self._timezone = path, timezone
        self.report: Callable[[PolicyError | None], None] = self._log
        """Told once of each edit, with the error if the old policy stays."""
        stamp = _stamp(path)
        self._seen: _Stamps = {path: stamp}
        # A file that was written a moment ago may be in the middle of a pause.
        age = time.time() - stamp.modified / 1e9 if stamp else 0
        self._stood_still = age > STILL_SECONDS
        self._applying = fork_safe_lock()

    def include(self, path: Path) -> None:
        """A file that the policy names, before it is first read."""
        self._seen[path.absolute()] = _stamp(path)

    async def catch_up(self, apply: Callable[[FileRules], None]) -> None:
        """Returns once the policy in force is that of the files, or they are known to be bad."""
        while (stamps := _stamps(self._seen)) != self._seen or not self._stood_still:
            await anyio.sleep(STILL_SECONDS)
            with self._applying:  # requests on other threads may have waited too
                is_due = stamps != self._seen or not self._stood_still
                if is_due and _stamps(self._seen) == stamps:
                    self._load(stamps, apply)

    def _load(self, stamps: _Stamps, apply: Callable[[FileRules], None]) -> None:
        # A named file that is missing is watched too, so that the policy loads once it is there.
        read = {self.path: stamps[self.path]}

        def opening(path: Path) -> None:
            read[path] = _stamp(path)

        problem = None
        try:
            loaded = load_file(self.path, self._timezone, opening)
            if _stamps(read) != read:  # written to while we read
                return
            apply(loaded)
        except PolicyError as error:
            problem = error
        if stamps != self._seen:
            self.report(problem)
        self._seen, self._stood_still = read, True

    def _log(self, problem: PolicyError | None) -> None:
        if problem is not None:
            log.error("policy_not_reloaded", path=str(self.path), cause=str(problem))


def _stamps(paths: Iterable[Path]) -> _Stamps:
    return {path: _stamp(path) for path in paths}


def _stamp(path: Path) -> _Stamp | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return _Stamp(status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino)
