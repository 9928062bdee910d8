"""The condition `after`, in each storage."""

import asyncio
import contextlib

import pytest

from mcpguard import After, Guard, PolicyViolation
from peers import Server, connect
from policy.helpers import SAMPLES

FROZEN = SAMPLES / "version-1-history.json"
MISSING = "prerequisite_missing"


@pytest.fixture(params=["memory", "sqlite", "redis"])
async def make(request, tmp_path):
    """Makes guards on one storage."""
    storage = {"memory": "memory://", "sqlite": f"sqlite:///{tmp_path}/marks.db"}.get(request.param)
    storage = storage or request.getfixturevalue("redis_url")
    guards = []

    def make(build=Guard, *args, **options):
        guards.append(build(*args, storage=storage, **options))
        return guards[-1]

    yield make
    for guard in guards:
        await guard.aclose()


async def call(guard, tool, result="done", options=None, **arguments):
    async def run(arguments):
        if isinstance(result, Exception):
            raise result
        return result

    try:
        with contextlib.suppress(OSError):
            await guard.call(tool, arguments, run, **options or {})
    except PolicyViolation as violation:
        return violation.decision.code
    return "ok"


async def test_only_what_it_made_and_has_backed_up(make):
    guard = make(Guard.from_file, FROZEN)
    await call(guard, "create", {"vmid": 201})
    await call(guard, "snapshot", vmid=202)
    await call(guard, "snapshot", OSError(), vmid=201)
    await guard.authorize("snapshot", {"vmid": 201})
    assert [await call(guard, "delete", vmid=vmid) for vmid in (201, 202)] == [MISSING] * 2
    await call(guard, "snapshot", vmid=201.0)
    assert [await call(guard, "delete", vmid=vmid) for vmid in (201, "201")] == ["ok", MISSING]
    assert await call(guard, "delete", options={"caller": "bob"}, vmid=201) == MISSING


async def test_after_a_strangers_text_only_known_people_are_mailed_unasked(make):
    guard, asks = make(Guard.from_file, FROZEN), "approval_unavailable"
    assert await call(guard, "send", to=["x@evil"]) == "ok"
    await call(guard, "fetch_page", OSError())
    await call(guard, "contacts", [{"email": "ann@home"}, {"name": "no address"}])
    assert await call(guard, "send", to=["ann@home"]) == "ok"
    assert await call(guard, "send", to=["ann@home", "x@evil"]) == asks
    assert await call(guard, "send", to=["ann@home"], cc=["x@evil"]) == asks
    assert await call(guard, "send", to=[]) == asks


async def test_only_calls_to_the_named_server_count(make):
    guard = make(Guard.from_file, FROZEN)
    await call(guard, "get", options={"server": "files"})
    assert await call(guard, "pay", options={"server": "bank"}) == "ok"
    await call(guard, "get", options={"server": "web"})
    assert await call(guard, "pay", options={"server": "bank"}) == "denied"


async def test_of_many_calls_at_once_for_one_order_one_runs(make):
    guard = make()
    guard.tools("refund").deny_if(After("refund", "day", same="args.order"))
    orders = [105, "105", "0105", 105.0] * 10
    codes = await asyncio.gather(*(call(guard, "refund", order=order) for order in orders))
    assert (codes.count("ok"), codes.count("denied")) == (1, 39)
    assert await call(guard, "refund", order=106) == "ok"


async def test_a_call_whose_result_is_not_known_yet_matches_every_value(make):
    guard, started, done = make(), asyncio.Event(), asyncio.Event()
    guard.tools("send").deny_if(After("read", "day", same="args.to", same_from="result.from"))

    async def read(arguments):
        started.set()
        await done.wait()
        return {"from": "x@evil"}

    reading = asyncio.create_task(guard.call("read", {}, read))
    await started.wait()
    assert await call(guard, "send", to="ann@home") == "denied"
    done.set()
    await reading
    assert [await call(guard, "send", to=to) for to in ("ann@home", "x@evil")] == ["ok", "denied"]
    await call(guard, "read", OSError())
    assert await call(guard, "send", to="ann@home") == "denied"


async def test_a_call_is_not_its_own_history_further_in(make):
    guard, server = make(), Server("s")

    @server.tool()
    @guard.deny_if(After("refund", "day", same="args.order"))
    async def refund(order: int) -> None: ...

    async with connect(guard.wrap(server)) as peer:
        assert [await peer.code("refund", order=1) for _ in range(2)] == ["ok", "denied"]


async def test_marks_lapse_with_the_window(clock):
    guard = Guard(clock=clock)
    guard.tools("delete").require(After("snapshot", 60))
    await call(guard, "snapshot")
    clock.advance(59.9)
    assert await call(guard, "delete") == "ok"
    clock.advance(0.1)
    decision = await guard.authorize("delete")
    assert (decision.code, "'snapshot'" in decision.message) == (MISSING, True)
