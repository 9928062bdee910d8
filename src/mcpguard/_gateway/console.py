"""The gateway's stderr: one safe line for each thing said. Many hosts never read it, so it is
written from a thread."""

import contextlib
import logging
import re

from .._observe.spool import Spool, write_all
from .target import Target, describe

_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class Console(logging.Handler):
    """Also the handler for all logs: libraries log tracebacks, with the server's text in them."""

    def __init__(self, target: Target) -> None:
        super().__init__(logging.WARNING)
        self._target = target
        self._spool = Spool(_write, lambda count: self.say(f"{count} lines were dropped"))

    def say(self, text: str) -> None:
        self._put(self._target.safe(text))

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        text = f"{record.getMessage()}: {describe(error)}" if error else record.getMessage()
        if record.name == "mcpguard":  # JSON, which a cut or a masked number would break
            self._put(_JSON_STRING.sub(lambda string: self._target.safe(string[0], None), text))
        else:
            self.say(text)

    def _put(self, line: str) -> None:
        self._spool.put(f"mcpguard: {line}\n".encode(errors="backslashreplace"))


def _write(lines: bytes) -> None:
    with contextlib.suppress(OSError):
        write_all(2, lines)
