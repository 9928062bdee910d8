"""Writes audit events as JSON Lines, to a file or a named pipe."""

import json
import os
import sys
import weakref
from collections.abc import Callable
from typing import Any

import pydantic_core

from .log import log
from .spool import Spool, write_all

_APPEND = os.O_RDWR | os.O_APPEND | getattr(os, "O_BINARY", 0)
_APPEND_OR_CREATE = _APPEND | os.O_CREAT

if sys.platform == "win32":
    import msvcrt

    import pywintypes
    import win32con
    import win32file

    def _append(descriptor: int, line: bytes) -> int:
        """Windows appends by a seek and then a write, so writers must take turns. They lock a byte
        far beyond the end, since a lock on the content would also keep readers out."""
        handle, place = msvcrt.get_osfhandle(descriptor), pywintypes.OVERLAPPED()
        place.OffsetHigh = 2**30
        win32file.LockFileEx(handle, win32con.LOCKFILE_EXCLUSIVE_LOCK, 1, 0, place)
        try:
            return os.write(descriptor, line)
        finally:
            win32file.UnlockFileEx(handle, 1, 0, place)

else:
    _append = os.write


def open_path(path: str | os.PathLike[str]) -> Callable[[dict[str, Any]], None]:
    """Return the function that writes an event there. Raises OSError if nothing can be written."""
    path = os.path.abspath(path)
    is_stream = os.path.exists(path) and not os.path.isfile(path)
    return _Pipe(path).write if is_stream else _File(path).write


class _File:
    """A regular file. Each event is one appending write, so processes do not mix their lines.

    The file is opened for each event, which follows log rotation and leaves nothing to close.
    """

    def __init__(self, path: str) -> None:
        self._path = os.fsencode(path)
        with open(os.open(self._path, _APPEND_OR_CREATE, 0o600), "rb", buffering=0) as file:
            size = os.fstat(file.fileno()).st_size
            os.chmod(path, 0o600)
            file.seek(max(size - 1, 0))
            tail = file.read(2)
        # A last line with no end was either torn, or still being written by another process.
        # chmod has waited for such a write, so in that case more bytes follow the last one.
        self._ends_mid_line = len(tail) == 1 and tail != b"\n"

    def write(self, event: dict[str, Any]) -> None:
        line = b"\n" + _line(event) if self._ends_mid_line else _line(event)
        descriptor = os.open(self._path, _APPEND_OR_CREATE, 0o600)
        try:
            self._ends_mid_line = _append(descriptor, line) != len(line)
        finally:
            os.close(descriptor)
        if self._ends_mid_line:
            raise OSError("only a part of the event was written")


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

    def write(self, event: dict[str, Any]) -> None:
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


def _line(event: dict[str, Any]) -> bytes:
    """The event as one line of ASCII, so that no reader finds a line break inside it."""
    event["event"] = "tool_call"
    try:
        line = pydantic_core.to_json(event)
        # To escape is slow, and most events have nothing that needs it.
        return (line if line.isascii() else pydantic_core.to_json(event, ensure_ascii=True)) + b"\n"
    except ValueError:  # a lone surrogate, which only the slower encoder can escape
        return json.dumps(event, separators=(",", ":")).encode() + b"\n"
