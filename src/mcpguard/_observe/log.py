"""Diagnostics, as JSON, on the standard logger `mcpguard`.

Many hosts start a stdio server and never read its stderr, and a write to a full pipe blocks. So
what a handler would write there goes through a spool. Every other handler is called as usual.
"""

import contextlib
import json
import logging
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

from .spool import Spool, write_all

_STDERR = 2


class Log:
    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger

    def shows_warnings(self) -> bool:
        return self._logger.isEnabledFor(logging.WARNING)

    def warning(self, event: str, /, **fields: object) -> None:
        self._write(logging.WARNING, event, fields, None)

    def error(
        self, event: str, /, *, exc_info: BaseException | None = None, **fields: object
    ) -> None:
        """An error, with the traceback of `exc_info` if that is given."""
        self._write(logging.ERROR, event, fields, exc_info)

    def exception(self, event: str, /, **fields: object) -> None:
        """An error, with the traceback of the exception that is being handled."""
        self._write(logging.ERROR, event, fields, sys.exception())

    def _write(
        self, level: int, event: str, fields: dict[str, object], error: BaseException | None
    ) -> None:
        if not self._logger.isEnabledFor(level):
            return
        fields["event"] = event
        if error is not None:
            fields["exception"] = "".join(traceback.format_exception(error)).rstrip()
        # A handler that fails must not change a verdict, and there is nowhere to report it.
        with contextlib.suppress(Exception):
            for handler in self._handlers():  # each time, since logging can be set up at any time
                if _writes_to_stderr(handler):
                    handler.addFilter(_Divert(handler, self._logger.name))
            self._logger.log(level, json.dumps(fields, default=repr))

    def _handlers(self) -> Iterator[logging.Handler]:
        logger: logging.Logger | None = self._logger
        while logger is not None:
            yield from logger.handlers
            logger = logger.parent
        if logging.lastResort is not None:
            yield logging.lastResort


@dataclass(frozen=True)
class _Divert:
    """A handler's filter that sends our records, as the handler formats them, to the spool."""

    handler: logging.Handler
    logger_name: str

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name != self.logger_name or not _writes_to_stderr(self.handler):
            return True
        _stderr.put(f"{self.handler.format(record)}\n".encode(errors="backslashreplace"))
        return False


def _writes_to_stderr(handler: logging.Handler) -> bool:
    """Whether that is all it does. A subclass with an `emit` of its own may do anything."""
    emit = type(handler).emit
    try:
        if emit is logging.StreamHandler.emit and isinstance(handler, logging.StreamHandler):
            return bool(handler.stream.fileno() == _STDERR)
        if emit.__module__ == "rich.logging":  # the MCP SDK's servers install one by themselves
            return bool(vars(handler)["console"].file.fileno() == _STDERR)
    except (AttributeError, OSError, ValueError):  # a stream in memory, or a closed one
        pass
    return False


def _write_to_stderr(lines: bytes) -> None:
    # Not through `sys.stderr`, whose lock a blocked thread would keep from everyone else.
    with contextlib.suppress(OSError):
        write_all(_STDERR, lines)


log = Log(logging.getLogger("mcpguard"))
_stderr = Spool(_write_to_stderr, lambda count: log.error("lines_dropped", count=count))
