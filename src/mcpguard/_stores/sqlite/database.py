"""The file: making it, knowing it for ours, and one transaction on it. Nothing here waits."""

import contextlib
import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"mcpg")
VERSION = 1

_LONGEST_LOG = 4 << 20
_WRITES_PER_LOOK = 16

_SCHEMA = (
    "CREATE TABLE states (key TEXT PRIMARY KEY, state BLOB NOT NULL, idle_at INTEGER NOT NULL,"
    " due INTEGER NOT NULL) WITHOUT ROWID",
    "CREATE INDEX states_by_due ON states (due)",
    "CREATE TABLE tickets (name TEXT, ticket TEXT, caller TEXT, deadline INTEGER NOT NULL,"
    " PRIMARY KEY (name, ticket)) WITHOUT ROWID",
    "CREATE INDEX tickets_by_deadline ON tickets (name, deadline)",
    "CREATE INDEX tickets_by_caller ON tickets (name, caller, deadline)",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {VERSION}",
)


class Locked(Exception):
    """Another connection is writing. Nothing was changed, so the work can be tried again."""


def path_of(uri: str) -> Path:
    """The rest of the URI is a path as it is typed, with no percent-encoding and no options."""
    rest = uri.strip().partition("://")[2]
    name = rest.removeprefix("/")
    if name in (rest, "", ":memory:") or name.endswith("/") or "?" in name or "\0" in name:
        raise ValueError(
            "a SQLite URI names a file and takes no options: sqlite:///counts.db, "
            "sqlite:///~/counts.db or, for an absolute path, sqlite:////var/lib/counts.db"
        )
    return Path(name).expanduser().absolute()


class Database:
    """One connection, which threads take in turn."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._log_path = f"{path.resolve()}-wal"
        self.lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._writes = 0
        _databases.add(self)

    def transact(self, work: Callable[[sqlite3.Connection], T], *, lock_first: bool) -> T:
        """Run `work` in one transaction. Raises Locked if another connection is in the way.

        Without `lock_first`, the file is locked only once `work` writes, and that fails if another
        connection has written since it began.
        """
        with self.lock:
            try:
                connection = self._connection = self._connection or _connect(self._path)
                changes = connection.total_changes
                with connection:  # commits, or rolls back
                    connection.execute("BEGIN IMMEDIATE" if lock_first else "BEGIN")
                    _check_version(connection)
                    result = work(connection)
                if connection.total_changes > changes:
                    self._checkpoint_if_due(connection)
                return result
            except Exception as error:
                if _primary_code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
                    raise Locked from None
                self.close()  # so that the file is checked afresh before anything is written
                if _primary_code(error) == sqlite3.SQLITE_CORRUPT:
                    raise sqlite3.DatabaseError(f"the file is damaged: {error}") from None
                raise

    def revision(self) -> int | None:
        """Changes when another connection commits."""
        with self.lock, contextlib.suppress(sqlite3.Error):
            if self._connection is not None:
                return _pragma(self._connection, "data_version")
        return None

    def close(self) -> None:
        with self.lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()

    def _checkpoint_if_due(self, connection: sqlite3.Connection) -> None:
        """Copy a long log into the file, so that the next writer can start the log afresh.

        SQLite up to 3.51.2 can corrupt the file if a commit restarts the log just as another
        connection begins a checkpoint (sqlite.org/wal.html#walresetbug). So automatic checkpoints
        are off, and ours runs on a second connection while the first holds the write lock.
        `wal_checkpoint(RESTART)` would not do: if it cannot get that lock, it goes on without it.
        """
        due, self._writes = self._writes % _WRITES_PER_LOOK == 0, self._writes + 1
        # The work is committed, so a failure here must not be taken for its own.
        with contextlib.suppress(OSError, sqlite3.Error):
            if due and os.path.getsize(self._log_path) > _LONGEST_LOG:
                uri = f"{self._path.as_uri()}?mode=rw"
                with (
                    connection,
                    contextlib.closing(sqlite3.connect(uri, timeout=0, uri=True)) as second,
                ):
                    connection.execute("BEGIN IMMEDIATE")
                    second.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def _connect(path: Path) -> sqlite3.Connection:
    if not path.parent.is_dir():
        raise sqlite3.DatabaseError("the file's folder does not exist")
    with contextlib.suppress(FileExistsError):
        # Never open a file that exists: closing it would drop this process's locks on it.
        os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    if not path.is_file():
        raise sqlite3.DatabaseError("it is not a file")
    if not os.access(path, os.W_OK):
        raise sqlite3.DatabaseError("the file is read-only")
    if path.stat().st_size:
        _check_header(path)
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        _prepare(connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _check_header(path: Path) -> None:
    """An ordinary connection would roll back or fold in another program's journal."""
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as reader:
        # This overlooks a header that is ahead of the file, as it is while another process writes.
        reader.execute("PRAGMA writable_schema = ON")
        if _pragma(reader, "application_id") != APPLICATION_ID:
            raise sqlite3.DatabaseError("the file is another program's")
        _check_version(reader)


def _prepare(connection: sqlite3.Connection) -> None:
    # The tables are made before the log is turned on, so that the header is in the file itself.
    if not _pragma(connection, "page_count"):
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            if not _pragma(connection, "schema_version"):  # or another process was quicker
                for statement in _SCHEMA:
                    connection.execute(statement)
    if connection.execute("PRAGMA quick_check(1)").fetchall() != [("ok",)]:
        raise sqlite3.DatabaseError("the file is damaged")
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("PRAGMA wal_autocheckpoint = 0")  # see `_checkpoint_if_due`
    # A commit then reaches the operating system, but does not wait for the disk.
    connection.execute("PRAGMA synchronous = NORMAL")
    connection.execute("PRAGMA cache_size = -16384")  # KiB, which hold 100,000 counts
    connection.execute(f"PRAGMA journal_size_limit = {_LONGEST_LOG}")


def _check_version(connection: sqlite3.Connection) -> None:
    version = _pragma(connection, "user_version")
    if version != VERSION:
        raise sqlite3.DatabaseError(f"the file has format {version}; this release reads {VERSION}")


def _pragma(connection: sqlite3.Connection, name: str) -> int:
    return int(connection.execute(f"PRAGMA {name}").fetchone()[0])


def _primary_code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


# SQLite keeps a record of its locks that a child would inherit without the locks, even for a new
# connection. So no connection is open at a fork.
_databases: "weakref.WeakSet[Database]" = weakref.WeakSet()
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = held = contextlib.ExitStack()
    for database in sorted(_databases, key=id):  # in one order, for two threads that fork at once
        held.enter_context(database.lock)
        database.close()


def _after_fork() -> None:
    _forking.held.close()


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork
    )
