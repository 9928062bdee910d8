import asyncio
import json

import pytest

from mcpguard import Guard
from mcpguard._stores.opening import open_store
from mcpguard._stores.redis import link

# The real script runs on a real server, but TIME and expiry follow a clock that the test sets.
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
}
local redis = {call = function(name, ...) return commands[name](...) end}
"""


class RedisClock:
    """Whole microseconds, at a date as large as the real one."""

    def __init__(self, client):
        self._client, self._micros = client, 1_800_000_000_000_000
        self.advance(0)

    def __call__(self):
        return self._micros / 1e6

    def advance(self, seconds):
        self._micros += round(seconds * 1e6)
        self._client.set("clock", self._micros)


@pytest.fixture
def redis_clock(redis_server, monkeypatch):
    monkeypatch.setattr(link, "CHARGE", link.Script(_ON_THE_TEST_CLOCK + link.CHARGE.source))
    return RedisClock(redis_server.client)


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


@pytest.fixture(params=["memory", pytest.param("redis", marks=pytest.mark.redis)])
def anywhere(request, clock):
    """A storage, and the clock that moves its counts."""
    if request.param == "memory":
        return "memory://", clock
    return request.getfixturevalue("redis_url"), request.getfixturevalue("redis_clock")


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
    return make_store(anywhere[0], clock=anywhere[1])


@pytest.fixture
def logged(caplog):
    """The events of one name that the standard logger has had so far."""

    def events(name):
        lines = [record.getMessage() for record in caplog.records if record.name == "mcpguard"]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    return events


@pytest.fixture
def codes():
    """Makes so many calls at once, and returns their codes."""

    async def fire(guard, calls, tool="reboot", arguments=None, **options):
        work = (guard.authorize(tool, arguments, **options) for _ in range(calls))
        return [decision.code for decision in await asyncio.gather(*work)]

    return fire


@pytest.fixture
async def jump(monkeypatch):
    """Moves the event loop's clock forward, so that a time-out passes without a wait."""
    loop, jumps = asyncio.get_running_loop(), []
    real = loop.time
    monkeypatch.setattr(loop, "time", lambda: real() + sum(jumps))

    async def forward(seconds):
        await asyncio.sleep(0.01)
        jumps.append(seconds)
        await asyncio.sleep(0.01)

    return forward


@pytest.fixture
def promptly():
    """Awaits a call that must not wait for any time-out."""
    return lambda call: asyncio.wait_for(call, 10)
