"""Reads audit logs as a stream of calls. It takes nothing in a log on trust, and passes over the
fields and accepts the verdicts that another release may have added."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import IO, Any, NamedTuple

import pydantic_core

from .._observe.audit import MAX_TEXT, VERSION

_LONGEST_LINE = 1 << 20  # bytes; an event is far shorter
_LINES_KEPT = 5
_LONGEST_EXCERPT = 80
_LAST_MINUTE = 253_402_300_799 // 60  # of the year 9999, after which no date can be shown


class LoggedCall(NamedTuple):
    caller: str
    server: str | None
    kind: str
    """One of "tool", "resource" and "prompt"."""
    tool: str | None
    code: str | None
    """None if the call was given up before it had a verdict."""
    rule: str | None
    outcome: str
    shadow: bool
    approved: bool
    minute: int
    """When it ended, in minutes since 1970."""

    @property
    def ran(self) -> bool:
        """A refused call has run too if it was only watched, or if its result was withheld."""
        return self.code is not None and self.outcome != "refused"


class UnreadableLine(NamedTuple):
    file: str
    line: int
    text: str


class UnreadableLog(Exception):
    """A file has lines, and none of them is an audit event."""


@dataclass
class LogReader:
    """Reads any number of logs, and keeps count of the lines that it could not read."""

    unreadable: int = 0
    first_unreadable: list[UnreadableLine] = field(default_factory=list)

    def calls(self, file: IO[bytes], name: str) -> Iterator[LoggedCall]:
        unreadable_before, has_calls = self.unreadable, False
        for number, line in enumerate(_lines(file), 1):
            if (call := _parse(line)) is not None:
                has_calls = True
                yield call
            elif line.strip():
                self.unreadable += 1
                if len(self.first_unreadable) < _LINES_KEPT:
                    text = line.strip()[:_LONGEST_EXCERPT].decode(errors="replace")
                    self.first_unreadable.append(UnreadableLine(name, number, text))
        if not has_calls and self.unreadable > unreadable_before:
            raise UnreadableLog(
                f"no line of it is an audit event of version {VERSION}; give the file as --audit "
                "or audit= wrote it: one JSON object on each line, in UTF-8, and not compressed"
            )


def _lines(file: IO[bytes]) -> Iterator[bytes]:
    """Of a line that is too long to hold in memory, this gives only the start."""
    while line := file.readline(_LONGEST_LINE):
        rest = line
        while len(rest) == _LONGEST_LINE and not rest.endswith(b"\n"):
            rest = file.readline(_LONGEST_LINE)
        yield line


def _from_json(line: bytes) -> Any:
    try:
        return pydantic_core.from_json(line)
    except ValueError:  # The faster parser rejects lone surrogates, which a caller can send.
        return json.loads(line)


def _parse(line: bytes) -> LoggedCall | None:
    try:
        event = _from_json(line)
        ended = datetime.fromisoformat(event["time"])
        call = LoggedCall(
            event["caller"],
            event.get("server"),
            event.get("kind") or "tool",
            event["tool"],
            event["code"],
            event.get("rule"),
            event["outcome"],
            event.get("shadow") is True,
            event.get("approved") is True,
            int(ended.timestamp() // 60),
        )
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError):
        return None
    if event.get("version") != VERSION or call.caller is None or call.outcome is None:
        return None
    if ended.tzinfo is None or not 0 <= call.minute <= _LAST_MINUTE:
        return None
    for text in call[:7]:
        if text is not None and (type(text) is not str or len(text) > MAX_TEXT):
            return None
    return call
