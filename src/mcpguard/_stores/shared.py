"""What the SQLite and Redis stores both need, because their storage is outside this process.

That is whether the storage is failing, the blocks as they were last seen, and leases that free a
dead process's slots.
"""

import math
import os
import re
import threading
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any

import anyio
import anyio.to_thread

from .._observe.log import log
from .memory import Clock, default_clock, fork_safe_lock
from .meters import Balance, Meter, Slots
from .protocol import BLOCKS, Reading, Return, StorageDown, StorageFull, Write

_RENEWALS_PER_LEASE = 4

PAUSE = 1.0
"""Seconds between one failed attempt and the next."""

_REPORT_EVERY = 30.0

# A block must hold everywhere within a second, so a reading of the blocks serves for a little less.
# It is renewed well before that, so that a busy guard's calls never wait for it.
_RENEW_AFTER = 0.4
_SERVES_FOR = 0.9

# An error can go on to quote a client's repr or a rejected command, and either may hold the login.
_QUOTATION = re.compile(r"<.*|with args.*", re.DOTALL)


SlotKeys = dict[int, tuple[bytes, ...]]
"""The stored keys of each holder's slot."""


class Outage:
    """Remembers that the storage is down, so that calls do not each wait for it or each log it."""

    def __init__(self, clock: Clock, timeout: float, mode: str) -> None:
        self.clock, self._mode = clock, mode
        self.old_after = 2 * PAUSE + timeout
        """Seconds after which a failure says nothing about the storage any more."""
        self.failures = 0
        self.known = self._trying = False
        self._failed_at = self._reported_at = 0.0

    def take_turn(self) -> bool:
        """During an outage, let one attempt through when the pause is over, and fail the others.

        Returns whether this is such an attempt, whose success ends the outage.
        """
        if not self.known:
            return False
        age = self.clock() - self._failed_at
        # After a quiet spell the failure is old news, and no reason to fail anyone.
        if age < PAUSE or (self._trying and age < self.old_after):
            raise StorageDown
        self._trying = True
        return True

    @property
    def is_recent(self) -> bool:
        return self.known and self.clock() - self._failed_at < self.old_after

    def failed(self, error: Exception, **where: Any) -> StorageDown:
        now = self._failed_at = self.clock()
        if not self.known or now >= self._reported_at + _REPORT_EVERY:
            self._reported_at = now
            cause = f"{type(error).__name__}: {_QUOTATION.sub('', str(error)):.300}".rstrip(":, ")
            log.error("storage_unavailable", cause=cause, on_storage_error=self._mode, **where)
        self.known, self._trying = True, False
        self.failures += 1
        return StorageDown()

    def ended(self) -> None:
        if self.known:
            self.known = False
            log.warning("storage_recovered")


class LastBlocks:
    """The blocks as this process last saw them in a shared storage, and how long ago that was."""

    def __init__(self, outage: Outage) -> None:
        self._outage, guards_clock = outage, outage.clock
        # A test may hold the guard's clock still, or move it in place of sleeping.
        self.clock: Clock = default_clock
        if guards_clock is not default_clock:
            self.clock = lambda: default_clock() + guards_clock()
        self._lock = fork_safe_lock()
        self._text: str | None = None
        self._ahead = 0.0
        """How far the storage's clock is ahead of ours."""
        self._as_of = self._tried_at = -math.inf
        self.is_failing = False

    def reading(self) -> Reading | None:
        text = self._text
        return None if text is None else Reading(default_clock() + self._ahead, {BLOCKS: text})

    @property
    def is_due(self) -> bool:
        return self.clock() - self._tried_at >= _RENEW_AFTER

    def is_too_old(self, called_at: float) -> bool:
        """Whether a call must wait for a new reading. In an outage it would only wait in vain."""
        serves_for = self._outage.old_after if self.is_failing else _SERVES_FOR
        return called_at - self._tried_at >= serves_for and not self._outage.is_recent

    def was_read(self, reading: Reading, asked_at: float) -> None:
        """`asked_at` is by `clock`. An answer that a write of ours has overtaken is not taken."""
        with self._lock:
            if asked_at >= self._as_of:
                self._text, self._as_of = reading.texts[BLOCKS], asked_at
                self._ahead = reading.now - default_clock()
            self._tried_at, self.is_failing = max(self._tried_at, asked_at), False

    def was_not_read(self, error: Exception) -> None:
        if not self.is_failing:
            log.warning("blocks_not_read", cause=type(error).__name__)
        self._tried_at, self.is_failing = self.clock(), True

    def was_swapped(self, seen: Reading, writes: Mapping[str, Write]) -> None:
        """Take note of our own write, so that it holds at once."""
        if BLOCKS in writes:
            with self._lock:
                self._text, self._as_of = writes[BLOCKS].text, self.clock()
                self._ahead = seen.now - default_clock()


class Leases:
    """Keeps this process's slots in the storage for as long as their calls run.

    A slot lapses unless it is renewed, so a process that dies gives it up. A thread renews them,
    because a task would need a nursery under trio, and would stop while a tool blocks the loop.
    """

    def __init__(self, seconds: float, renew: Callable[[SlotKeys, bool], None]) -> None:
        """`renew` is called in the thread. If its second argument is true, the slots may have
        lapsed, and it must take them again even if there is no room: their calls still run."""
        self.life = round(seconds * 1e6)
        self._interval, self._renew = seconds / _RENEWALS_PER_LEASE, renew
        self._lock = fork_safe_lock()
        self._keys: SlotKeys = {}
        self._process = os.getpid()
        self._thread: threading.Thread | None = None
        self._stop = threading.Event()

    def keep(self, holder: int, keys: tuple[bytes, ...]) -> None:
        with self._lock:
            self._leave_parent()
            if self._thread is None:
                self._stop = threading.Event()
                thread = threading.Thread(
                    target=self._run, args=(self._stop,), name="mcpguard leases", daemon=True
                )
                thread.start()
                self._thread = thread
            self._keys[holder] = keys

    def holds(self, holder: int) -> bool:
        return holder in self._keys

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
        renewed_at = default_clock()
        while not stop.wait(self._interval):
            with self._lock:
                if stop.is_set():
                    return
                keys = dict(self._keys)
                if not keys:
                    self._thread = None
                    return
            # Only a late renewal takes slots again, since it may take one that has just been freed.
            now = default_clock()
            try:
                self._renew(keys, now - renewed_at > self.life / 1e6 - self._interval)
                renewed_at = now
            except Exception as error:  # the next turn may succeed, before the leases lapse
                log.warning("slots_not_renewed", cause=type(error).__name__)


def balance_of(meter: Meter, states: Sequence[Any], now: int) -> Balance:
    """What is left of a count, given the state under each of its stored keys."""
    balances = [meter.balance(state, now) for state in states]
    return Balance(min(b.remaining for b in balances), max(b.until_full for b in balances))


async def finish_quietly(giving_back: Awaitable[None]) -> None:
    """Give charges back even if the call is cancelled, and log a failure instead of raising it."""
    with anyio.CancelScope(shield=True):
        try:
            await giving_back
        except (StorageDown, StorageFull) as error:
            log_loss(error)


def log_loss(error: StorageDown | StorageFull) -> None:
    """Log that a charge was not given back. It stays spent, and a slot lapses with its lease."""
    log.warning("not_given_back", cause=str(error) or "the storage is failing")
