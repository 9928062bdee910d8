"""The rows of one guard's name, as one transaction sees them at one time."""

import math
import sqlite3
import time
from typing import Any

from ..meters import FOREVER, State, idle_at
from ..packing import hashed, pack, unpack
from ..protocol import MAX_TICKETS, TICKETS_PER_CALLER, Claim

_HOUR = 3_600_000_000


class Tables:
    def __init__(self, connection: sqlite3.Connection, name: str) -> None:
        self._execute, self._name = connection.execute, name
        self.now = time.time_ns() // 1_000

    def read(self, key: bytes, kind: str) -> Any:
        """The state, in the shape of that kind of meter, or None."""
        row = self._execute("SELECT state FROM states WHERE key = ?", (key.decode(),)).fetchone()
        return unpack(kind, row[0]) if row else None

    def write(self, key: bytes, state: State | None) -> None:
        if state is None or idle_at(state) <= self.now:
            self.delete(key)
        else:
            # An existing row keeps its `due`, so that a charge writes one page and no index.
            self._execute(
                "INSERT INTO states VALUES (:key, :state, :idle_at, :idle_at)"
                " ON CONFLICT (key) DO UPDATE SET state = :state, idle_at = :idle_at",
                {"key": key.decode(), "state": pack(state), "idle_at": idle_at(state)},
            )

    def read_record(self, key: bytes) -> str | None:
        live = "SELECT state FROM states WHERE key = ? AND idle_at > ?"
        row = self._execute(live, (key.decode(), self.now)).fetchone()
        return row[0].decode() if row else None

    def write_record(self, key: bytes, text: str | None, seconds: float) -> None:
        if text is None:
            self.delete(key)
        else:
            expiry = math.ceil(min(self.now + seconds * 1e6, FOREVER))
            row = key.decode(), text.encode(), expiry, expiry
            self._execute("INSERT OR REPLACE INTO states VALUES (?, ?, ?, ?)", row)

    def delete(self, key: bytes) -> bool:
        """Delete a state, and say whether there was one."""
        return self._execute("DELETE FROM states WHERE key = ?", (key.decode(),)).rowcount > 0

    def sweep(self, most: int) -> None:
        """Delete the states that are due, of any guard, or put off those charged since."""
        due = "SELECT key, idle_at FROM states WHERE due <= ? LIMIT ?"
        for key, idle in self._execute(due, (self.now, most)).fetchall():
            if idle <= self.now:
                self._execute("DELETE FROM states WHERE key = ?", (key,))
            else:
                self._execute("UPDATE states SET due = idle_at WHERE key = ?", (key,))

    def issue(self, ticket: str, seconds: float, caller: str) -> None:
        name, owner = self._name, hashed(caller).decode()
        # An hour more, so that a late answer can be told from a forged one.
        self._execute(
            "DELETE FROM tickets WHERE name = ? AND deadline < ?", (name, self.now - _HOUR)
        )
        if caller:
            self._trim_tickets("name = ? AND caller = ?", (name, owner), TICKETS_PER_CALLER - 1)
        self._trim_tickets("name = ?", (name,), MAX_TICKETS - 1)
        row = name, hashed(ticket).decode(), owner, self.now + round(seconds * 1e6)
        self._execute("INSERT OR REPLACE INTO tickets VALUES (?, ?, ?, ?)", row)

    def claim(self, ticket: str) -> Claim:
        key = self._name, hashed(ticket).decode()
        found = self._execute("SELECT deadline FROM tickets WHERE name = ? AND ticket = ?", key)
        row = found.fetchone()
        if row is None:
            return "unknown"
        self._execute("DELETE FROM tickets WHERE name = ? AND ticket = ?", key)
        return "valid" if self.now < row[0] else "expired"

    def _trim_tickets(self, where: str, values: tuple[str, ...], keep: int) -> None:
        self._execute(
            "DELETE FROM tickets WHERE name = ? AND ticket IN"
            f" (SELECT ticket FROM tickets WHERE {where} ORDER BY deadline DESC LIMIT -1 OFFSET ?)",
            (self._name, *values, keep),
        )
