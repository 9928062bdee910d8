"""Version 1 of stored marks, as a Guard writes them. The sample is frozen: what users have stored
depends on it, so a change that fails these tests needs a new version."""

import contextlib
import json
import sqlite3
import types
from pathlib import Path

import pytest

from mcpguard import After, PolicyViolation

SAMPLE = Path(__file__).parent / "samples" / "marks-1.json"


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def storage(request):
    """Its URL and clock, and the marks in it as hexadecimal text by their hashes."""
    clock = request.getfixturevalue(f"{request.param}_clock")
    url = request.getfixturevalue(f"{request.param}_url")
    if request.param == "redis":
        client, prefix = request.getfixturevalue("redis_server").client, "mcpguard:1:default:"

        def read():
            return {key.decode(): client.get(key) for key in client.keys("mcpguard:*")}

        def write(key, state):
            client.set(key, state)
            client.hset("expiries", key, 10**15)

    else:
        file, prefix = request.getfixturevalue("sqlite_file"), "default:"

        def run(*statement):
            with contextlib.closing(sqlite3.connect(file, timeout=30)) as database, database:
                return database.execute(*statement).fetchall()

        def read():
            return dict(run("SELECT key, state FROM states"))

        def write(key, state):
            row = key, state, 2**53, 2**53
            run("INSERT INTO states (key, state, idle_at, due) VALUES (?, ?, ?, ?)", row)

    return types.SimpleNamespace(
        url=url,
        clock=clock,
        read=lambda: {key.removeprefix(prefix): state.hex() for key, state in read().items()},
        write=lambda key, text: write(prefix + key, bytes.fromhex(text)),
    )


@pytest.fixture
def guard(storage, make_guard):
    guard = make_guard(storage.url)
    guard.tools("delete").require(After("create", "day", same="args.vm", same_from="result.vm"))
    guard.tools("refund").deny_if(After("pay", "hour", same="args.order", scope="global"))
    guard.tools("send").deny_if(After("read", "day", server="web"))
    return guard


async def code(guard, tool, **arguments):
    async def run(arguments):
        return {"vm": {"node": "é", "id": 105}}

    try:
        await guard.call(tool, arguments, run, caller="ann", server="web")
    except PolicyViolation as violation:
        return violation.decision.code
    return "ok"


async def test_marks_are_written(storage, guard):
    for tool in "create", "pay", "read", "read":
        assert await code(guard, tool, order="007") == "ok"
        storage.clock.advance(1)
    assert storage.read() == json.loads(SAMPLE.read_text())


async def test_marks_are_read(storage, guard):
    assert await code(guard, "refund", order=7) == "ok"
    for key, state in json.loads(SAMPLE.read_text()).items():
        storage.write(key, state)
    storage.clock.advance(3_600)
    assert await code(guard, "delete", vm={"id": 105.0, "node": "é"}) == "ok"
    assert [await code(guard, tool, order=7) for tool in ("refund", "send")] == ["denied"] * 2
    storage.clock.advance(1)
    assert await code(guard, "refund", order=7) == "ok"
