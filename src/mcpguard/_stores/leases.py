"""Keeps this process's slots in shared storage for as long as their calls run.

A slot there lapses unless it is renewed, so a process that dies gives it up. A thread renews, and
not a task: that needs no nursery under trio, and goes on while a tool blocks the event loop.
"""

import os
import threading
from collections.abc import Callable, Iterable

import anyio.to_thread

from .._observe.log import log
from .forks import fork_safe_lock
from .meters import Slots
from .returns import Return

LEASE_SECONDS = 20.0
_RENEWALS_PER_LEASE = 4


class Leases:
    def __init__(self, seconds: float, renew: Callable[[dict[int, bytes]], None]) -> None:
        """`renew` is called in the thread, with the stored key of each holder."""
        self.life = round(seconds * 1e6)
        self._interval, self._renew = seconds / _RENEWALS_PER_LEASE, renew
        self._lock = fork_safe_lock()
        self._keys: dict[int, bytes] = {}
        self._process = os.getpid()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()

    def keep(self, holder: int, key: bytes) -> None:
        with self._lock:
            self._leave_parent()
            if self._thread is None:
                self._stop = threading.Event()
                thread = threading.Thread(
                    target=self._run, args=(self._stop,), name="mcpguard leases", daemon=True
                )
                thread.start()
                self._thread = thread
            self._keys[holder] = key

    def drop(self, returns: Iterable[Return]) -> None:
        with self._lock:
            for each in returns:
                if isinstance(each.meter, Slots):
                    self._keys.pop(each.receipt, None)

    async def aclose(self) -> None:
        """End the thread now, unless a call that is still running needs it."""
        with self._lock:
            self._leave_parent()
            if self._keys or self._thread is None:
                return
            thread, self._thread = self._thread, None
            self._stop.set()
        await anyio.to_thread.run_sync(thread.join)

    def _leave_parent(self) -> None:
        """A forked child has no thread, and must not keep its parent's slots alive."""
        if self._process != os.getpid():
            self._process, self._keys, self._thread = os.getpid(), {}, None

    def _run(self, stop: threading.Event) -> None:
        while not stop.wait(self._interval):
            with self._lock:
                if stop.is_set():
                    return
                keys = dict(self._keys)
                if not keys:
                    self._thread = None
                    return
            try:
                self._renew(keys)
            except Exception as error:  # the next turn may succeed, before the leases lapse
                log.warning("slots_not_renewed", cause=type(error).__name__)
