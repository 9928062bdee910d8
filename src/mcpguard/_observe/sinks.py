"""Where audit events go: a file, a named pipe, a structlog logger or a function."""

import copy
import inspect
import json
import os
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Protocol, cast

import pydantic_core

from .log import log
from .spool import Spool, write_all

Event = dict[str, Any]

_APPEND = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Logger(Protocol):
    def bind(self, **values: Any) -> Any: ...

    def info(self, event: str, **fields: Any) -> Any: ...


Sink = str | os.PathLike[str] | Logger | Callable[[Event], object]
Sinks = Sink | Sequence[Sink]


def open_sinks(sinks: Sinks | None) -> Callable[[Event], object]:
    """One sink that fails, or changes its event, does not affect the others."""
    if not isinstance(sinks, list | tuple):
        return open_sink(cast(Sink | None, sinks))
    if not sinks or any(sink is None for sink in sinks):
        raise TypeError("a list for audit holds one or more sinks; for none, leave audit out")
    writers = [open_sink(sink) for sink in sinks]

    def write_to_each(event: Event) -> None:
        for write in writers:
            try:
                write(_copy_of(event))
            except Exception:
                log.exception("audit_failed")

    return write_to_each


def _copy_of(event: Event) -> Event:
    names, values = list(event["argument_names"]), copy.deepcopy(event["arguments"])
    return {**event, "argument_names": names, "arguments": values}


def open_sink(sink: Sink | None) -> Callable[[Event], object]:
    """The function that takes each event. Raises if the sink cannot work."""
    if sink is None:
        return lambda event: log.warning("tool_call", **event)
    if isinstance(sink, str | os.PathLike):
        path = os.path.abspath(sink)
        is_stream = os.path.exists(path) and not os.path.isfile(path)
        return _Pipe(path).write if is_stream else _File(path).write
    if hasattr(sink, "bind"):
        logger: Any = sink
        return lambda event: logger.info("tool_call", **event)
    if not callable(sink) or inspect.iscoroutinefunction(sink):
        raise TypeError("audit is a path, a structlog logger, or a function that is not async")
    return sink


class _File:
    """Appends each event in one write, so that processes do not interleave. Opening the file each
    time follows log rotation, and leaves nothing to close."""

    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        with open(self._open(), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            os.chmod(path, 0o600)
            file.seek(max(size - 1, 0))
            tail = file.read(2)
        # chmod has waited for any write under way. If more follows the last byte, that was one.
        self._ends_mid_line = len(tail) == 1 and tail != b"\n"

    def write(self, event: Event) -> None:
        line = b"\n" + _line(event) if self._ends_mid_line else _line(event)
        descriptor = self._open()
        try:
            self._ends_mid_line = os.write(descriptor, line) != len(line)
        finally:
            os.close(descriptor)
        if self._ends_mid_line:
            raise OSError("only a part of the event was written")

    def _open(self) -> int:
        return os.open(self._path, _APPEND | os.O_CREAT, 0o600)


class _Pipe:
    """A named pipe or a device, whose reader may be slow, late or gone for a while.

    A pipe forgets what it holds when its last end is closed, so one is always kept open. It is
    open for reading too, so that neither opening nor writing needs a reader.
    """

    def __init__(self, path: str) -> None:
        self._path = path
        self._descriptor = os.open(path, _APPEND)
        weakref.finalize(self, os.close, self._descriptor).atexit = False
        self._spool = Spool(self._send, lambda count: log.error("events_dropped", count=count))

    def write(self, event: Event) -> None:
        if not self._spool.put(_line(event)):
            raise OSError("nobody reads the pipe, and its backlog is full")

    def _send(self, lines: bytes) -> None:
        try:
            # The reader may have made the pipe anew.
            descriptor = os.open(self._path, _APPEND)
            os.dup2(descriptor, self._descriptor, inheritable=False)
            os.close(descriptor)
            write_all(self._descriptor, lines)
        except OSError:
            log.exception("audit_failed")


def _line(event: Event) -> bytes:
    event["event"] = "tool_call"
    try:
        return pydantic_core.to_json(event, ensure_ascii=True) + b"\n"
    except ValueError:  # a lone surrogate, which only the slower encoder can escape
        return json.dumps(event, separators=(",", ":")).encode() + b"\n"
