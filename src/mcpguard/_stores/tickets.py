"""Single-use tickets in this process, and the bounds on them that every store keeps.

A store may always drop a ticket, since a lost ticket admits nothing.
"""

from .clock import Clock
from .forks import fork_safe_lock
from .protocol import Claim

MAX_TICKETS = 10_000
TICKETS_PER_CALLER = 1_000


class MemoryTickets:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = fork_safe_lock()
        self._owners: dict[str, str] = {}
        """The caller of each ticket, oldest first."""
        self._deadlines: dict[str, dict[str, float]] = {}
        """By caller and then by ticket, oldest first."""

    def issue(self, ticket: str, seconds: float, caller: str) -> None:
        with self._lock:
            self._remove(ticket)
            own = self._deadlines.get(caller, {})
            if caller and len(own) >= TICKETS_PER_CALLER:
                self._remove(next(iter(own)))
            elif len(self._owners) >= MAX_TICKETS:
                self._remove(next(iter(self._owners)))
            self._owners[ticket] = caller
            self._deadlines.setdefault(caller, {})[ticket] = self._clock() + seconds

    def claim(self, ticket: str) -> Claim:
        with self._lock:
            deadline = self._remove(ticket)
        if deadline is None:
            return "unknown"
        return "valid" if self._clock() < deadline else "expired"

    def _remove(self, ticket: str) -> float | None:
        if ticket not in self._owners:
            return None
        caller = self._owners[ticket]
        own = self._deadlines.get(caller, {})
        deadline = own.pop(ticket, None)
        if not own:
            self._deadlines.pop(caller, None)
        del self._owners[ticket]
        return deadline
