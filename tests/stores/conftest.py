import asyncio
import types

import pytest

from mcpguard import Guard
from mcpguard._stores.redis import scripts
from mcpguard._stores.sqlite import tables
from mcpguard._stores.token_bucket import open_store
from stores.driver import StoreDriver

# The real scripts run on a real server, but TIME and expiry follow a clock that the test sets.
_ON_THE_TEST_CLOCK = b"""
local real = redis
local micros = tonumber(real.call('GET', 'clock'))
local commands = {
  TIME = function() return {math.floor(micros / 1e6), math.fmod(micros, 1e6)} end,
  GET = function(key)
    return math.floor(micros / 1000) <= tonumber(real.call('HGET', 'expiries', key) or 0)
      and real.call('GET', key)
  end,
  SET = function(key, value, _, life)
    assert(string.match(life, '^[1-9][0-9]*$'))
    real.call('HSET', 'expiries', key, string.format('%.0f', math.floor(micros / 1000) + life))
    return real.call('SET', key, value)
  end,
  PEXPIRE = function(key, life) return real.call('PEXPIRE', key, life) end,
}
local redis = {call = function(name, ...) return commands[name](...) end}
"""


class WallClock:
    """Whole microseconds, at a date as large as the real one."""

    def __init__(self, publish):
        self._publish, self._micros = publish, 1_800_000_000_000_000
        self.advance(0)

    def __call__(self):
        return self._micros / 1e6

    def advance(self, seconds):
        self._micros += round(seconds * 1e6)
        self._publish(self._micros)


@pytest.fixture
def redis_clock(redis_server, monkeypatch):
    for name in "CHARGE", "GIVE_BACK", "READ", "CLEAR":
        source = _ON_THE_TEST_CLOCK + getattr(scripts, name).source
        monkeypatch.setattr(scripts, name, scripts.Script(source))
    return WallClock(lambda micros: redis_server.client.set("clock", micros))


@pytest.fixture
def sqlite_clock(monkeypatch):
    wall = types.SimpleNamespace()
    monkeypatch.setattr(tables, "time", wall)
    return WallClock(lambda micros: setattr(wall, "time_ns", lambda: micros * 1_000))


@pytest.fixture
def sqlite_file(tmp_path):
    return tmp_path / "counts.db"


@pytest.fixture
def sqlite_url(sqlite_file):
    return f"sqlite:///{sqlite_file}"


@pytest.fixture
async def make_guard():
    """Guards that are closed afterwards, and whose time-out a busy machine does not reach."""
    guards = []

    def make(storage="memory://", policy=None, **options):
        options = {"storage": storage, "storage_timeout": 30, **options}
        guards.append(Guard.from_file(policy, **options) if policy else Guard(**options))
        return guards[-1]

    yield make
    for guard in guards:
        await guard.aclose()


@pytest.fixture(params=["memory", "sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def anywhere(request, clock):
    """A storage, and the clock that moves its counts."""
    if request.param == "memory":
        return "memory://", clock
    return tuple(request.getfixturevalue(f"{request.param}_{part}") for part in ("url", "clock"))


@pytest.fixture
async def make_store(clock):
    stores = []

    def make(storage, **options):
        usual = {"name": "n", "shadow": False, "timeout": 30, "on_error": "deny"}
        stores.append(
            open_store(storage, **usual | {"clock": clock, "max_counts": 10**6} | options)
        )
        return stores[-1]

    yield make
    for store in stores:
        await store.aclose()


@pytest.fixture
def store(make_store, anywhere):
    """Its leases outlast any test, on either clock."""
    return make_store(anywhere[0], clock=anywhere[1], lease=86_400)


@pytest.fixture
def time(anywhere):
    return anywhere[1]


@pytest.fixture
def driver(store):
    return StoreDriver(store)


@pytest.fixture
def codes():
    """Makes so many calls at once, and returns their codes."""

    async def fire(guard, calls, tool="reboot", arguments=None, **options):
        work = (guard.authorize(tool, arguments, **options) for _ in range(calls))
        return [decision.code for decision in await asyncio.gather(*work)]

    return fire


@pytest.fixture
def promptly():
    """Awaits a call that must not wait for any time-out."""
    return lambda call: asyncio.wait_for(call, 10)
