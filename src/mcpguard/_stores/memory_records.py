"""The records of the store in memory."""

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

from .protocol import BLOCKS, Reading, StorageFull, Write

_FEW_RECORDS = 1_000


class _Owner(Protocol):
    may_block: bool


class MemoryRecords:
    def __init__(
        self, store: _Owner, clock: Callable[[], float], lock: threading.RLock, most: int
    ) -> None:
        self._store, self._clock, self._most = store, clock, most
        self._started = time.time(), clock()
        self._lock = lock
        self._held: dict[str, tuple[str, float]] = {}
        """The text of each record, and when it expires."""
        self._sweep_at = _FEW_RECORDS

    async def read(self, keys: Sequence[str]) -> Reading:
        with self._lock:
            now = self._now()
            return Reading(now, {key: self._text(key, now) for key in keys})

    async def swap(self, seen: Reading, writes: Mapping[str, Write]) -> bool:
        with self._lock:
            now = self._now()
            if any(self._text(key, now) != text for key, text in seen.texts.items()):
                return False
            if BLOCKS not in writes:  # lack of room must not keep anyone from being blocked
                self._make_room(sum(key not in self._held for key in writes), now)
            for key, (text, seconds) in writes.items():
                if text is None:
                    self._held.pop(key, None)
                else:
                    self._held[key] = text, seen.now + seconds
            self._store.may_block = BLOCKS in self._held
            return True

    def recent_blocks(self) -> Reading | None:
        with self._lock:
            now = self._now()
            text = self._text(BLOCKS, now)
            self._store.may_block = text is not None
            return None if text is None else Reading(now, {BLOCKS: text})

    def _now(self) -> float:
        """It starts at the time of day, and then follows the guard's clock."""
        time_of_day, by_clock = self._started
        return time_of_day + (self._clock() - by_clock)

    def _text(self, key: str, now: float) -> str | None:
        text, expiry = self._held.get(key, (None, now))
        return text if now < expiry else None

    def _make_room(self, new: int, now: float) -> None:
        if new and len(self._held) + new > min(self._sweep_at, self._most):
            self._held = {key: held for key, held in self._held.items() if now < held[1]}
            self._sweep_at = max(2 * len(self._held), _FEW_RECORDS)
            if len(self._held) + new > self._most:
                raise StorageFull(f"{self._most:,} live records")
