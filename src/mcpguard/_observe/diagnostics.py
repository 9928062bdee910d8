"""Makes a diagnostic line with structlog, and hands it to the program's log handlers.

The processors are our own, so `structlog.configure` changes nothing here. Its default would print
to stdout, which a stdio server needs for the protocol.

Many hosts start a stdio server and never read its stderr, and a write to a full pipe blocks. So
what a handler would write there goes through a spool. No handler or logger is changed for that.
"""

import contextlib
import json
import logging
import traceback
from collections.abc import Iterator
from typing import Any

import structlog
from structlog.typing import EventDict

from .._masking import masked
from .spool import Spool, write_all

_STDERR = 2

# The fields that a reader trusts to be the guard's, also on a line that does not have them.
_OUR_FIELDS = frozenset(
    {"event", "exception", "cause", "returned", "count", "version", "time", "id", "tool", "kind"}
    | {"caller", "server", "code", "rule", "outcome", "duration_ms", "argument_names"}
    | {"arguments", "shadow", "policy", "counted", "truncated", "approved"}
)


def write(
    logger: logging.Logger,
    level: int,
    event: str,
    fields: dict[str, object],
    error: BaseException | None,
) -> None:
    """Write one line to this standard logger."""
    if error is not None:
        # Not by structlog's processor, whose text depends on its version and on what is installed.
        fields["exception"] = "".join(traceback.format_exception(error)).rstrip()
    bound = structlog.BoundLogger(_Handlers(logger, level), _PROCESSORS, fields)
    bound.msg(event)


def _add_bound_context(logger: object, method: str, line: EventDict) -> EventDict:
    """Add what the program has bound. A name that is one of ours gets the prefix `context_`."""
    bound = structlog.contextvars.get_contextvars()
    if not bound:
        return line
    # The program's own processors, which might have hidden a secret, do not see this line.
    context = masked({name: _as_json(value) for name, value in bound.items()})
    for name in sorted(context):
        key = name
        while key in line or key in _OUR_FIELDS:
            key = f"context_{key}"
        line[key] = context[name]
    return line


def _as_json(value: object) -> object:
    """A bound value as JSON data. One that cannot be shown must not cost the whole line."""
    if type(value) is str:
        return value
    try:
        return json.loads(json.dumps(value, default=str))
    except Exception:
        return f"<{type(value).__name__}>"


_PROCESSORS = (_add_bound_context, structlog.processors.JSONRenderer(default=repr))


class _Handlers:
    """Where structlog sends a finished line: to the handlers of a standard logger."""

    def __init__(self, logger: logging.Logger, level: int) -> None:
        self._logger, self._level = logger, level

    def msg(self, line: str) -> None:
        logger = self._logger
        handlers = list(_handlers_of(logger))  # each time, since logging can be set up at any time
        if not handlers and logging.lastResort is not None:
            handlers = [logging.lastResort]
        if any(map(_writes_to_stderr, handlers)):
            # A logger for this line alone, which the logging module does not register.
            logger = logging.Logger(logger.name)
            logger.filters = self._logger.filters
            logger.handlers = [_Spooled(h) if _writes_to_stderr(h) else h for h in handlers]
        logger.handle(logger.makeRecord(logger.name, self._level, __file__, 0, line, (), None))


def _handlers_of(logger: logging.Logger) -> Iterator[logging.Handler]:
    yield from logger.handlers
    if logger.propagate and logger.parent is not None:
        yield from _handlers_of(logger.parent)


class _Spooled(logging.Handler):
    """Stands in for a handler that writes to stderr, with its level, filters and format."""

    def __init__(self, handler: logging.Handler) -> None:
        # `Handler.__init__` is left out, since it enters each handler in a list of the process.
        self._handler, self.level = handler, handler.level

    def handle(self, record: logging.LogRecord) -> bool:
        passed: Any = self._handler.filter(record)
        if passed:
            # Since Python 3.12, a filter may return another record to use.
            text = self._handler.format(passed if isinstance(passed, logging.LogRecord) else record)
            _stderr.put(f"{text}\n".encode(errors="backslashreplace"))
        return bool(passed)


def _writes_to_stderr(handler: logging.Handler) -> bool:
    """Whether the handler only writes to stderr. One with an `emit` of its own may do anything."""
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


def _report_dropped(count: int) -> None:
    logger = logging.getLogger("mcpguard")
    if logger.isEnabledFor(logging.ERROR):
        with contextlib.suppress(Exception):  # a handler's error would end the spool's thread
            write(logger, logging.ERROR, "lines_dropped", {"count": count}, None)


_stderr = Spool(_write_to_stderr, _report_dropped)
