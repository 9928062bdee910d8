"""Version 1 of what is stored in Redis and SQLite. The literals and samples here are frozen:
users' data depends on them, so a change that fails these tests needs a new version."""

import contextlib
import json
import shutil
import sqlite3
import struct
from pathlib import Path

import pytest

from mcpguard._stores.meters import Mark, Quota, Slots
from stores.driver import SECOND, StoreDriver

YES, NO = "allowed", "rate_limited"
SAMPLES = Path(__file__).parent / "samples"

KEYS = {
    "bucket": (
        lambda g: g.tools("reboot").rate_limit("7/minute", burst=3),
        "a29f81012db00c269a51d79e1248d23c",
    ),
    "quota": (lambda g: g.tools("reboot").quota(3, "minute"), "231fd78b6c216c19ec837ba536ac0a4e"),
    "all tools": (lambda g: g.all_tools.quota(3, "minute"), "33ddcd7f2e88ef648d5cdb26739376c8"),
    "global": (
        lambda g: g.tools("reboot").quota(3, "minute", scope="global"),
        "0685b097c54de5462686edf84015285c",
    ),
    "session": (
        lambda g: g.tools("reboot").quota(3, "minute", scope="session"),
        "6b50caface273764d0f350d523d896c7",
    ),
    "counter": (
        lambda g: g.tools("reboot").quota(3, "minute", counter="c"),
        "ccd6800c89b7f3cb963db5fd252cfd62",
    ),
    "per": (
        lambda g: g.tools("reboot").quota(3, "minute", per="args.vm.id"),
        "2d78104f6f363592839f9fd3ce0c5205",
    ),
    "cost": (
        lambda g: g.tools("reboot").quota(3, 60, cost="args.n", default_cost=2),
        "ea0aae23e411f03931edf9e2f9bed7f7",
    ),
}

# One charge at 1,800,000,000 s on the Redis clock and, for the quota, another a second later.
STORED = {
    "bucket": "4319945ca46d2890 4010000000000000 401c000000000000",
    "quota": "4000000000000000 4319945cb0b01c00 3ff0000000000000 4319945cb0ed2500 3ff0000000000000",
}


# The second key of each count, which does not depend on its amount. A named count needs none.
SECOND_KEYS = {
    "bucket": "f8278d4a2a03959b3e71b279124816bb",
    "quota": "db7bdacb4ece9e3f0aba93ef53d210e9",
    "all tools": "f002984ade3ab116a032db533ee2c6da",
    "global": "1549b2591be97547ce1697c9f4c1512f",
    "session": "93faa34073d88cd1ca538882b99bef2c",
    "per": "3bc6dfd4831587506ee8b9ec4c9ee432",
    "cost": "c8a4076b0245fe166078ed3edd023327",
}


def names_of(case):
    return {KEYS[case][1], *([f"{SECOND_KEYS[case]}.count1"] if case in SECOND_KEYS else [])}


def key_of(case):
    return f"mcpguard:1:default:{KEYS[case][1]}".encode()


@pytest.mark.parametrize("case", KEYS)
async def test_keys_are_named_as_in_version_1(redis_server, make_guard, case):
    guard = make_guard(redis_server.url)
    KEYS[case][0](guard)
    assert await guard.authorize("reboot", {"vm": {"id": 105}}, caller="ann")
    keys = {f"mcpguard:1:default:{name}".encode() for name in names_of(case)}
    assert set(redis_server.client.keys()) == keys


async def test_the_key_of_a_long_caller_in_a_named_shadow(redis_server, make_guard):
    guard = make_guard(redis_server.url, name="é {x}:", shadow=True)
    guard.tools("reboot").quota(3, "minute")
    assert await guard.authorize("reboot", caller="é" * 10_000)
    assert sorted(redis_server.client.keys()) == [
        b"mcpguard:1:%C3%A9%20%7Bx%7D%3A+shadow:0d7ca7e66c4559d144cc8f14a2522868.count1",
        b"mcpguard:1:%C3%A9%20%7Bx%7D%3A+shadow:348998c15ba3d388b72609b01afa8792",
    ]


@pytest.mark.parametrize(("case", "tag"), [("quota", "d51c0c13"), ("global", "41c42765")])
async def test_keys_on_a_cluster(cluster_url, cluster_nodes, make_guard, case, tag):
    guard = make_guard(cluster_url)
    KEYS[case][0](guard)
    assert await guard.authorize("reboot", caller="ann")
    keys = [key.decode() for node in cluster_nodes for key in node.client.keys("*")]
    assert set(keys) == {f"mcpguard:1:default:{{{tag}}}:{name}" for name in names_of(case)}


@pytest.mark.parametrize(("case", "calls"), [("bucket", 1), ("quota", 2)])
async def test_values_are_written(redis_server, redis_clock, make_guard, case, calls):
    guard = make_guard(redis_server.url)
    KEYS[case][0](guard)
    for _ in range(calls):
        assert await guard.authorize("reboot", caller="ann")
        redis_clock.advance(1)
    for name in names_of(case):
        assert redis_server.client.get(f"mcpguard:1:default:{name}").hex(" ", 8) == STORED[case]


@pytest.mark.parametrize(("case", "left", "wait"), [("bucket", 2, 6.571429), ("quota", 1, 58)])
async def test_values_are_read(redis_server, redis_clock, make_guard, codes, case, left, wait):
    redis_server.client.set(key_of(case), bytes.fromhex(STORED[case]))
    redis_server.client.hset("expiries", key_of(case), 10**15)
    redis_clock.advance(2)
    guard = make_guard(redis_server.url)
    KEYS[case][0](guard)
    assert await codes(guard, left + 1, caller="ann") == [YES] * left + [NO]
    assert (await guard.authorize("reboot", caller="ann")).retry_after == wait


async def test_every_key_expires_when_its_count_is_idle(redis_server, make_guard):
    guard, client = make_guard(redis_server.url), redis_server.client
    guard.tools("reboot").rate_limit("24/day").quota(5, "day")
    assert await guard.authorize("reboot")
    lives = sorted(map(client.ttl, client.keys()))
    for bucket, quota in zip(lives[:2], lives[2:], strict=True):
        assert (3_300 < bucket <= 3_600, 86_000 < quota <= 86_400) == (True, True)


async def test_a_large_budget_is_stored_in_little_space(redis_server, redis_clock, make_guard):
    guard, sizes = make_guard(redis_server.url), []
    guard.tools("reboot").quota(10**9, "minute", cost=10**6)
    for _ in range(600):
        assert await guard.authorize("reboot")
        sizes += map(redis_server.client.strlen, redis_server.client.keys("mcpguard:*"))
        redis_clock.advance(0.125)
    assert 8 + 60 * 16 < max(sizes) <= 8 + 122 * 16


async def test_counts_that_the_first_release_wrote_go_on(
    redis_server, redis_clock, make_guard, codes
):
    """The sample is what 0.1.0 left in Redis after three calls of each of these tools."""
    sample = json.loads((SAMPLES / "redis-0.1.0.json").read_text())
    redis_clock.advance(sample["time"] - redis_clock())
    for key, value in sample["keys"].items():
        redis_server.client.set(key, bytes.fromhex(value))
        redis_server.client.hset("expiries", key, 10**15)
    guard = make_guard(redis_server.url)
    guard.tools("reboot").rate_limit("7/day", burst=4)
    guard.tools("stop").quota(4, "day", per="args.vmid", scope="global")
    guard.tools("create").quota(8, "day", counter="ram", cost="args.n")
    for tool in "reboot", "stop", "create":
        assert await codes(guard, 2, tool, {"vmid": 105, "n": 2}, caller="ann") == [YES, NO]


# Written at 1,800,000,000 s, under the keys "slots" and "mark", by `write_slot_and_mark`.
SLOT_KEY, MARK_KEY = "3b478a0a3fc655df9df052728812851b", "6201eb4dccc956cc4fa3a78dca0c2888"
SLOT = "401c000000000000 4319945ca726b400"
MARK = "4319945cb0b01c00 4319945ca2620000 0000000d 6d61696c253230254333254139"


@pytest.fixture
def holder_seven(monkeypatch):
    monkeypatch.setattr("mcpguard._stores.meters._holders.getrandbits", lambda bits: 7)


async def write_slot_and_mark(store):
    """Returns the slot's charge."""
    await StoreDriver(store).spend(Mark("mail é", 60 * SECOND), key="mark")
    return await StoreDriver(store).spend(Slots(1), key="slots")


async def check_slot_and_mark(store, clock):
    driver = StoreDriver(store)
    clock.advance(19)
    assert await driver.recall("mark") == [{"mail é": 19 * SECOND}]
    assert not await driver.spend(Slots(1), key="slots")
    clock.advance(1)
    charge = await driver.spend(Slots(1), key="slots")
    assert charge
    await driver.give_back(charge)


async def test_slots_and_marks_are_written(redis_server, redis_clock, make_store, holder_seven):
    store = make_store(redis_server.url)
    slot = await write_slot_and_mark(store)
    stored = redis_server.client.mget(f"mcpguard:1:n:{SLOT_KEY}", f"mcpguard:1:n:{MARK_KEY}")
    assert stored == [bytes.fromhex(SLOT), bytes.fromhex(MARK)]
    await StoreDriver(store).give_back(slot)


async def test_slots_and_marks_are_read(redis_server, redis_clock, make_store):
    for key, value in (SLOT_KEY, SLOT), (MARK_KEY, MARK):
        redis_server.client.set(f"mcpguard:1:n:{key}", bytes.fromhex(value))
        redis_server.client.hset("expiries", f"mcpguard:1:n:{key}", 10**15)
    await check_slot_and_mark(make_store(redis_server.url), redis_clock)


def mark_bytes(expiry, *sources):
    entries = (struct.pack(">dI", time, len(name)) + name.encode() for name, time in sources)
    return struct.pack(">d", expiry) + b"".join(entries)


NOW = 1_800_000_000 * SECOND


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def shared(request, make_store):
    """A driver of a shared store, its clock, and functions that read and replace a stored value."""
    url, clock = (request.getfixturevalue(f"{request.param}_{part}") for part in ("url", "clock"))
    if request.param == "redis":
        client = request.getfixturevalue("redis_server").client
        return (
            StoreDriver(make_store(url)),
            clock,
            lambda key: client.get(f"mcpguard:1:n:{key}"),
            lambda key, value: client.set(f"mcpguard:1:n:{key}", value),
        )

    def run(*statement):
        path = request.getfixturevalue("sqlite_file")
        with contextlib.closing(sqlite3.connect(path, timeout=30)) as file, file:
            return file.execute(*statement).fetchone()

    return (
        StoreDriver(make_store(url)),
        clock,
        lambda key: run("SELECT state FROM states WHERE key = ?", (f"n:{key}",))[0],
        lambda key, value: run("UPDATE states SET state = ? WHERE key = ?", (value, f"n:{key}")),
    )


async def test_a_reset_is_written(shared):
    driver, _, read, _ = shared
    await driver.spend(meter := Quota(1, SECOND, 1), key="mark")
    await driver.store.clear({"mark": meter}, "ann")
    assert read(f"{MARK_KEY}.reset1") == mark_bytes(NOW + SECOND, ("reset", NOW))


@pytest.mark.parametrize(("written", "kept"), [(NOW, ["b"]), (NOW + 1, ["a", "b"])])
async def test_a_note_is_written_and_is_void_once_an_old_worker_writes_its_source(
    shared, written, kept
):
    driver, clock, read, replace = shared
    await driver.spend(Mark("a", SECOND), key="mark")
    await driver.spend(Mark("b", 9 * SECOND), key="mark")
    rest = ("b", NOW), (f"~note1.{NOW}.0.a", -NOW - SECOND)
    assert read(MARK_KEY) == mark_bytes(NOW + 9 * SECOND, ("a", NOW), *rest)
    replace(MARK_KEY, mark_bytes(NOW + 9 * SECOND, ("a", written), *rest))
    clock.advance(2)
    await driver.spend(Mark("b", SECOND), key="mark")
    assert list(*await driver.recall("mark")) == kept


def dump(path):
    with contextlib.closing(sqlite3.connect(f"{path.as_uri()}?immutable=1", uri=True)) as file:
        header = [
            file.execute(f"PRAGMA {n}").fetchone() for n in ("application_id", "user_version")
        ]
        return header, sorted(file.iterdump())


def limit_reboots(guard):
    for case in "bucket", "quota":
        KEYS[case][0](guard)
    return guard


async def test_a_sqlite_file_is_written(
    sqlite_url, sqlite_file, sqlite_clock, make_guard, make_store, holder_seven
):
    store = make_store(sqlite_url)
    async with limit_reboots(make_guard(sqlite_url)) as guard:
        assert await guard.authorize("reboot", caller="ann")
    await store.issue("t", 300, caller="ann")
    slot = await write_slot_and_mark(store)
    await store.aclose()
    header, rows = dump(SAMPLES / "version-1.sqlite")
    for case in "bucket", "quota":
        (row,) = [row for row in rows if KEYS[case][1] in row]
        rows.append(row.replace(KEYS[case][1], f"{SECOND_KEYS[case]}.count1"))
    assert dump(sqlite_file) == (header, sorted(rows))
    await StoreDriver(store).give_back(slot)


async def test_a_sqlite_file_is_read(
    sqlite_url, sqlite_file, sqlite_clock, make_guard, make_store, codes
):
    shutil.copyfile(SAMPLES / "version-1.sqlite", sqlite_file)
    guard, store = limit_reboots(make_guard(sqlite_url)), make_store(sqlite_url)
    assert [usage.remaining for usage in await guard.usage("reboot", caller="ann")] == [2, 2]
    assert await codes(guard, 3, caller="ann") == [YES, YES, NO]
    assert await store.claim("t") == "valid"
    await check_slot_and_mark(store, sqlite_clock)
