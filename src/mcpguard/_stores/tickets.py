"""Single-use tickets in this process. `tickets.lua` is the same in Redis."""

import threading
from collections.abc import Callable
from typing import Literal

MAX_TICKETS = 10_000

Claim = Literal["valid", "expired", "unknown"]


class MemoryTickets:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._deadlines: dict[str, float] = {}

    def issue(self, ticket: str, seconds: float) -> None:
        with self._lock:
            if len(self._deadlines) >= MAX_TICKETS:  # safe: a lost ticket admits nothing
                del self._deadlines[next(iter(self._deadlines))]
            self._deadlines[ticket] = self._clock() + seconds

    def claim(self, ticket: str) -> Claim:
        with self._lock:
            deadline = self._deadlines.pop(ticket, None)
        return "unknown" if deadline is None else "valid" if self._clock() < deadline else "expired"
