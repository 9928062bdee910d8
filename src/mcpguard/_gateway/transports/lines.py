"""Cuts a stream of bytes into lines, and holds no more than one message's worth of any."""

from dataclasses import dataclass

from .messages import MAX_MESSAGE

CHUNK = 2**16

_KEPT = 512


@dataclass(frozen=True)
class Oversize:
    """The two ends of a line that was too long to keep."""

    start: bytes
    end: bytes


class Lines:
    def __init__(self, limit: int = MAX_MESSAGE) -> None:
        self._limit = limit
        self._line = bytearray()
        self._too_long = False

    def feed(self, chunk: bytes) -> list[bytes | Oversize]:
        """The lines that this chunk ends. An empty chunk is the end of the stream."""
        if not chunk:
            return [self._take()] if self._line else []
        *ends, rest = chunk.split(b"\n")
        lines = []
        for end in ends:
            self._add(end)
            lines.append(self._take())
        self._add(rest)
        return lines

    def _add(self, piece: bytes) -> None:
        self._line += piece
        self._too_long = self._too_long or len(self._line) > self._limit
        if self._too_long:
            del self._line[_KEPT:-_KEPT]

    def _take(self) -> bytes | Oversize:
        line, too_long = bytes(self._line), self._too_long
        self._line.clear()
        self._too_long = False
        return Oversize(line[:_KEPT], line[-_KEPT:]) if too_long else line
