"""Locks that a forked child can take, though a thread of its parent held them at the fork."""

import os
import threading
import weakref

_locks: "weakref.WeakSet[threading.RLock]" = weakref.WeakSet()


def fork_safe_lock() -> threading.RLock:
    """A reentrant lock. The child finds the data as the holder left it, so write that data in an
    order that is sound at every step."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_in_child() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):
            lock.release()
        else:  # Its holder did not come along. `logging` frees its locks by the same method.
            lock._at_fork_reinit()  # type: ignore[attr-defined]


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(after_in_child=_free_in_child)
