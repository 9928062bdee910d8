"""Passes on what a child process writes to stderr, line by line."""

import asyncio
from collections import deque

from .interfaces import Say
from .lines import CHUNK, Lines, Oversize

_HOLD_SECONDS = 5.0
_LONGEST_LINE = 4_096


class Stderr:
    """A server that cannot start is reported in one line, with its last words. So its first lines
    are held until it speaks, or has lived for a while."""

    def __init__(self, say: Say, speaker: str = "upstream") -> None:
        self._say, self._speaker = say, speaker
        self._held: deque[str] | None = deque(maxlen=1_000)
        self._timer = asyncio.get_running_loop().call_later(_HOLD_SECONDS, self.release)
        self._last = ""

    async def copy(self, stream: asyncio.StreamReader) -> None:
        self._last = ""
        lines = Lines(_LONGEST_LINE)
        while True:
            chunk = await stream.read(CHUNK)
            for line in lines.feed(chunk):
                self._note(line.start + b"..." if isinstance(line, Oversize) else line)
            if not chunk:
                return

    def release(self) -> None:
        held, self._held = self._held, None
        for text in held or ():
            self._say(f"{self._speaker}: {text}")

    def last_words(self) -> str:
        """The end of a sentence on why it stopped. Once it has run, its log is for the operator
        alone, and that sentence also goes to the client."""
        return f"; it last said: {self._last}" if self._last and self._held is not None else ""

    def close(self) -> None:
        self._timer.cancel()

    def _note(self, line: bytes) -> None:
        text = line.decode(errors="replace").rstrip()
        self._last = text or self._last
        if self._held is None:
            self._say(f"{self._speaker}: {text}")
        else:
            self._held.append(text)
