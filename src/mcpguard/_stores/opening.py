"""Picks the store that a guard's `storage` option names."""

from limits.aio.storage import RedisStorage

from .clock import Clock
from .leases import LEASE_SECONDS
from .memory import MemoryStore
from .outage import Outage
from .protocol import Store
from .redis.store import RedisStore


def open_store(
    storage: str | RedisStorage,
    *,
    name: str,
    shadow: bool,
    timeout: float,
    clock: Clock,
    max_counts: int,
    on_error: str,
    lease: float = LEASE_SECONDS,
) -> Store:
    """Nothing is opened until first use. `on_error` is only for the log line of an outage."""
    if storage in ("memory://", "async+memory://"):
        return MemoryStore(clock, max_counts)
    outage = Outage(clock, timeout, on_error)
    if isinstance(storage, str) and storage.strip().lower().startswith("sqlite:"):
        from .sqlite.store import SqliteStore  # some builds of Python have no sqlite3

        return SqliteStore(
            storage, name=name, shadow=shadow, timeout=timeout, outage=outage, lease=lease
        )
    return RedisStore(
        storage, name=name, shadow=shadow, timeout=timeout, outage=outage, lease=lease
    )
