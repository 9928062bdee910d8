"""Opens a stock `limits` Redis storage, and reaches the redis-py client inside it.

This is the one use of `storage.bridge`, which `limits` does not document.
"""

import importlib.util
from typing import Any
from urllib.parse import unquote, urlsplit

from limits.aio.storage import RedisClusterStorage, RedisSentinelStorage, RedisStorage
from limits.errors import ConfigurationError

MAX_CONNECTIONS = 16

_SCHEMES = ("redis", "rediss", "redis+unix", "redis+sentinel", "redis+cluster")
_USE = (
    "use 'memory://', a URI that starts with "
    + ", ".join(f"{scheme}://" for scheme in _SCHEMES)
    + " (or the same with valkey), or a limits.aio.storage.RedisStorage with "
    "implementation='redispy'"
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
        f"cannot read this {scheme}:// URI; check its hosts, ports, options and Sentinel service "
        "name, and percent-encode the password"
    )


def _open(scheme: str, rest: str, timeout: float) -> RedisStorage:
    import redis.asyncio

    # Each round trip has one deadline of ours. redis-py's own would add a timer to every read.
    options: dict[str, Any] = {"socket_timeout": None, "max_connections": MAX_CONNECTIONS}
    if scheme in ("redis", "rediss", "redis+unix"):
        url = f"{scheme.removeprefix('redis+')}://{rest}"
        pool: Any = redis.asyncio.ConnectionPool.from_url(url, **options)
        pool.connection_class(**pool.connection_kwargs)  # an unknown option fails here, not later
        return RedisStorage("async+redis://", implementation="redispy", connection_pool=pool)
    parts = urlsplit(f"//{rest}")
    if parts.query or not parts.netloc:
        raise ValueError("options that limits would pass over")
    login = {"username": parts.username, "password": parts.password}
    options |= {key: unquote(value) for key, value in login.items() if value}
    uri = f"async+{scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
    if scheme == "redis+cluster":
        return RedisClusterStorage(uri, implementation="redispy", **options)
    # A Sentinel that hangs must leave time to ask the next one.
    patience = {"socket_timeout": timeout / 3, "socket_connect_timeout": timeout / 3}
    return RedisSentinelStorage(
        uri, implementation="redispy", sentinel_kwargs={**patience}, **options
    )


def clients_of(storage: object) -> list[Any]:
    """The storage's client, then its Sentinels. Retries are turned off on all of them: after a lost
    reply, a retry would charge twice."""
    if not isinstance(storage, RedisStorage):
        raise TypeError(f"{type(storage).__name__} is not a supported storage; {_USE}")
    client: Any = storage.bridge.get_connection()
    if not type(client).__module__.startswith("redis."):
        raise TypeError(f"this storage does not use redis-py; {_USE}")
    from redis.asyncio.retry import Retry
    from redis.backoff import NoBackoff

    bridge: Any = storage.bridge
    clients = [client, *(bridge.sentinel.sentinels if storage.MODE == "SENTINEL" else ())]
    for each in clients:
        each.set_retry(Retry(NoBackoff(), 0))
    return clients
