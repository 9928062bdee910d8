"""Writes lines from a thread, so that a reader who has stopped reading holds up no call."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable

MAX_BACKLOG = 8 * 2**20
"""Bytes that may wait for the reader."""

_ATOMIC_WRITE = 4096  # a pipe does not mix a write of this size with another process's
_PATIENCE = 1.0  # seconds that an idle thread stays, and that an exit waits for a stalled reader


class Spool:
    """A bounded queue of lines, which a thread hands to `write` in order.

    `write` may block for ever, so it must hold no lock that the interpreter needs to exit.
    Once the queue has emptied, `report_dropped` is told how many lines found no room in it.
    """

    def __init__(
        self, write: Callable[[bytes], None], report_dropped: Callable[[int], None]
    ) -> None:
        self._write = write
        self._report_dropped = report_dropped
        self._backlogs: dict[int, _Backlog] = {}

    def put(self, line: bytes) -> bool:
        """Queue the line, and return whether there was room for it."""
        # A forked child has none of its parent's threads, and must not repeat its lines or wait
        # for its lock. So each process has a backlog of its own.
        process = os.getpid()
        if process not in self._backlogs:
            self._backlogs.setdefault(process, _Backlog(self._write, self._report_dropped))
        return self._backlogs[process].put(line)


class _Backlog:
    def __init__(
        self, write: Callable[[bytes], None], report_dropped: Callable[[int], None]
    ) -> None:
        self._write = write
        self._report_dropped = report_dropped
        self._changed = threading.Condition()
        self._lines: deque[bytes] = deque()
        self._unwritten = 0  # bytes, with those that the thread is writing
        self._dropped = 0
        self._has_thread = False

    def put(self, line: bytes) -> bool:
        with self._changed:
            if self._unwritten + len(line) > MAX_BACKLOG:
                self._dropped += 1
                return False
            if not self._has_thread:
                self._start()
            self._lines.append(line)
            self._unwritten += len(line)
            self._changed.notify_all()
            return True

    def _start(self) -> None:
        # Unlike `atexit`, this also runs in a worker that `multiprocessing` has forked.
        from multiprocessing.util import Finalize

        at_exit = Finalize(None, self._drain, exitpriority=0)
        threading.Thread(target=self._run, args=[at_exit.cancel], daemon=True).start()
        self._has_thread = True

    def _run(self, when_idle: Callable[[], None]) -> None:
        while batch := self._take():
            self._write(batch)
            if dropped := self._take_dropped():
                self._report_dropped(dropped)
            with self._changed:
                self._unwritten -= len(batch)
                self._changed.notify_all()
        when_idle()

    def _take(self) -> bytes:
        """Wait for the next whole lines. If none comes, return nothing, which ends the thread."""
        with self._changed:
            if not self._changed.wait_for(lambda: self._lines, _PATIENCE):
                self._has_thread = False
                return b""
            batch = self._lines.popleft()
            while self._lines and len(batch) + len(self._lines[0]) <= _ATOMIC_WRITE:
                batch += self._lines.popleft()
            return batch

    def _take_dropped(self) -> int:
        with self._changed:
            if self._lines:  # the report itself might find no room yet
                return 0
            dropped, self._dropped = self._dropped, 0
            return dropped

    def _drain(self) -> None:
        """Wait for as long as the reader makes progress."""
        with self._changed:
            while self._unwritten and self._changed.wait(_PATIENCE):
                pass


def write_all(descriptor: int, data: bytes) -> None:
    """Write all of the data, however long the reader takes."""
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # a process that shares the descriptor made it non-blocking
            time.sleep(0.01)
