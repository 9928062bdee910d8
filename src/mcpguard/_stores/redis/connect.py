"""Opens a stock `limits` Redis storage, and reaches the redis-py client inside it.

This is the one use of `storage.bridge`, which `limits` does not document.
"""

import importlib.util
import re
from typing import Any
from urllib.parse import unquote, urlsplit

from limits.aio.storage import RedisClusterStorage, RedisSentinelStorage, RedisStorage
from limits.errors import ConfigurationError

# Each scheme and its path. The libraries pass over a path that they cannot read.
_SCHEMES = {
    "redis": "(/[0-9]*)?",
    "rediss": "(/[0-9]*)?",
    "redis+unix": "/.+",
    "redis+sentinel": "/[^/]+/?",
    "redis+cluster": "(/0?)?",
}
_USE = (
    "use 'memory://', 'sqlite:///counts.db', a URI that starts with "
    + ", ".join(f"{scheme}://" for scheme in _SCHEMES)
    + " (or the same with valkey), or a limits.aio.storage.RedisStorage with "
    "implementation='redispy', or a limits.aio.storage.MemoryStorage"
)


def open_storage(uri: str, timeout: float) -> RedisStorage:
    """Nothing connects until first use. No message quotes the URI, which may hold a password."""
    scheme, separator, rest = uri.strip().partition("://")
    scheme = scheme.lower().removeprefix("async+").replace("valkey", "redis")
    if not separator or scheme not in _SCHEMES:
        raise ValueError(f"unknown storage scheme; {_USE}")
    if importlib.util.find_spec("redis") is None:
        raise ImportError("Redis storage needs redis-py: install this package's 'redis' extra")
    try:
        return _open(scheme, rest, timeout)
    except (ValueError, TypeError, ConfigurationError):
        pass  # raised below, so that the error with the URI in it is not even the context
    raise ValueError(
        f"cannot read this {scheme}:// URI; check its hosts, ports, options and database or "
        "service name, and percent-encode the password"
    )


def _open(scheme: str, rest: str, timeout: float) -> RedisStorage:
    parts = urlsplit(f"//{rest}")
    if "@" in rest.removeprefix(parts.netloc) or not re.fullmatch(_SCHEMES[scheme], parts.path):
        raise ValueError("part of the password may have been read as the address")
    if scheme in ("redis", "rediss", "redis+unix"):
        return _standalone(f"{scheme.removeprefix('redis+')}://{rest}")
    if parts.query or not parts.hostname:
        raise ValueError("options that limits would pass over")
    login = {"username": parts.username, "password": parts.password}
    options: dict[str, Any] = {key: unquote(value) for key, value in login.items() if value}
    uri = f"async+{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    # redis-py turns to another node or Sentinel only after a time-out of its own, which must
    # therefore come before ours.
    if scheme == "redis+cluster":
        # The bound is in link.py: redis-py 7 counts each failed connection against its own.
        options |= {"max_connections": 2**31, **_patience(timeout / 2)}
        return RedisClusterStorage(uri, implementation="redispy", **options)
    options |= {"socket_timeout": None, "sentinel_kwargs": _patience(timeout / 3)}
    return RedisSentinelStorage(uri, implementation="redispy", **options)


def _standalone(url: str) -> RedisStorage:
    from redis.asyncio import ConnectionPool

    # Each call has one deadline of ours. redis-py's own would add a timer to every read.
    pool: Any = ConnectionPool.from_url(url, socket_timeout=None)
    pool.connection_class(**pool.connection_kwargs)  # an unknown option fails here, not later
    return RedisStorage("async+redis://", implementation="redispy", connection_pool=pool)


def _patience(seconds: float) -> dict[str, float]:
    return {"socket_timeout": seconds, "socket_connect_timeout": seconds}


def clients_of(storage: object) -> list[Any]:
    """The storage's client, then its Sentinels. Retries are turned off on all of them: after a lost
    reply, a retry would charge twice."""
    if not isinstance(storage, RedisStorage):
        raise TypeError(f"{type(storage).__name__} is not a supported storage; {_USE}")
    bridge: Any = storage.bridge
    client = bridge.get_connection()
    if not type(client).__module__.startswith("redis."):
        raise TypeError(f"this storage does not use redis-py; {_USE}")
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    clients = [client, *(bridge.sentinel.sentinels if storage.MODE == "SENTINEL" else ())]
    for each in clients:
        each.set_retry(Retry(NoBackoff(), 0))
    return clients
