"""Adds up logged calls by tool, by caller and by rule, in memory that does not grow with the log.

The result is JSON data. Its names are as the log had them, and not yet safe for a terminal.
"""

import contextlib
import itertools
import sqlite3
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

from .logs import LoggedCall

MAX_ROWS = 10_000
"""In each table. Callers choose the names of tools, so there may be as many as there are calls."""

_BATCH = 10_000
_MINUTES_IN = {"busiest_minute": 1, "busiest_day": 24 * 60}

# SQLite takes `start` from the row that has the maximum.
_BUSIEST = """
    SELECT row, start, max(calls) FROM (
        SELECT {column} AS row, minute / :length * :length AS start, sum(calls) AS calls
        FROM minutes GROUP BY 1, 2
    ) GROUP BY row
"""

Row = dict[str, Any]


@dataclass(slots=True)
class _Tally:
    number: int = 0
    """Its place in its table."""
    calls: int = 0
    ran: int = 0
    failed: int = 0
    approved: int = 0
    refused: int = 0
    would_refuse: int = 0

    def add(self, call: LoggedCall, times: int) -> None:
        self.calls += times
        if call.ran:
            self.ran += times
            if call.outcome in ("tool_error", "exception"):
                self.failed += times
        if call.approved:
            self.approved += times
        if call.code not in (None, "allowed"):
            if call.shadow:
                self.would_refuse += times
            else:
                self.refused += times

    def as_row(self) -> Row:
        names = "calls", "ran", "failed", "approved", "refused", "would_refuse"
        return {name: getattr(self, name) for name in names}


class _Table:
    """A tally for each combination of some fields. When it is full, further ones share a row."""

    def __init__(self, *fields: str) -> None:
        self._fields, self._key_of = fields, attrgetter(*fields)
        self._tallies: dict[tuple[str | None, ...], _Tally] = {}
        self._others = _Tally(MAX_ROWS)

    def add(self, call: LoggedCall, times: int) -> int:
        """Count a call, and return the number of its row."""
        key = self._key_of(call)
        tally = self._tallies.get(key)
        if tally is None:
            tally = self._others
            if len(self._tallies) < MAX_ROWS:
                tally = self._tallies[key] = _Tally(len(self._tallies))
        tally.add(call, times)
        return tally.number

    def rows(self) -> list[Row]:
        """The rows, in the order of their numbers."""
        rows = [
            dict(zip(self._fields, key, strict=True)) | tally.as_row()
            for key, tally in self._tallies.items()
        ]
        if self._others.calls:
            rows.append(dict.fromkeys(self._fields) | self._others.as_row() | {"others": True})
        return rows


def summarise(calls: Iterable[LoggedCall]) -> Row:
    """The totals, and the tables `tools`, `callers` and `rules` with their busiest rows first."""
    total, remaining = _Tally(), iter(calls)
    tools = _Table("server", "kind", "tool")
    callers = _Table("caller", "server", "kind", "tool")
    rules = _Table("rule", "code", "caller", "server", "kind", "tool")
    # The logs of several workers overlap, so no minute is complete until all have been read. A
    # database with no name keeps the minutes in a temporary file, which it deletes.
    with contextlib.closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE minutes (tool, caller, minute, calls)")
        while batch := Counter(itertools.islice(remaining, _BATCH)):
            minutes = []
            for call, times in batch.items():
                total.add(call, times)
                if call.code not in (None, "allowed"):
                    rules.add(call, times)
                numbers = tools.add(call, times), callers.add(call, times)
                minutes.append((*numbers, call.minute, times))
            database.executemany("INSERT INTO minutes VALUES (?, ?, ?, ?)", minutes)
        first, last = database.execute("SELECT min(minute), max(minute) FROM minutes").fetchone()
        tables = {
            "tools": _with_busiest_times(tools.rows(), database, "tool"),
            "callers": _with_busiest_times(callers.rows(), database, "caller"),
            "rules": rules.rows(),
        }
    for rows in tables.values():
        rows.sort(key=lambda row: -row["calls"])
    return {**total.as_row(), "first": _as_text(first), "last": _as_text(last), **tables}


def _with_busiest_times(rows: list[Row], database: sqlite3.Connection, column: str) -> list[Row]:
    for name, length in _MINUTES_IN.items():
        busiest = database.execute(_BUSIEST.format(column=column), {"length": length})
        for number, start, calls in busiest:
            rows[number][name] = {"calls": calls, "start": _as_text(start)}
    return rows


def _as_text(minute: int | None) -> str | None:
    return None if minute is None else datetime.fromtimestamp(minute * 60, UTC).isoformat()
