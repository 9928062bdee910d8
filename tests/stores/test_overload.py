"""A healthy Redis, and a process that is too busy for it. That is never an outage."""

import asyncio
import time

import pytest
from limits.aio.storage import RedisStorage

YES = "allowed"


@pytest.fixture(params=["redis_url", "cluster_url"])
def url(request, redis_program):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("mode", ["allow", "local"])
@pytest.mark.slow
async def test_a_flood_admits_no_more_than_the_quota(url, make_guard, codes, logged, mode):
    guard = make_guard(url, on_storage_error=mode, storage_timeout=0.5)
    guard.tools("reboot").quota(100, "day")

    async def slow_caller():
        time.sleep(0.001)
        return await guard.authorize("reboot")

    admitted = (await codes(guard, 50)).count(YES)
    admitted += sum(map(bool, await asyncio.gather(*(slow_caller() for _ in range(700)))))
    assert admitted <= 100
    assert not logged("storage_unavailable")


@pytest.mark.parametrize("connected", [False, True])
async def test_a_blocked_loop_lets_no_call_through(url, make_guard, codes, logged, connected):
    patient = make_guard(url)
    guard = make_guard(url, on_storage_error="allow", storage_timeout=0.5)
    for each in patient, guard:
        each.tools("reboot").quota(1, "day", scope="global")
    assert await patient.authorize("reboot")
    if connected:
        assert not await guard.authorize("reboot")
    calls = [asyncio.create_task(guard.authorize("reboot")) for _ in range(5)]
    await asyncio.sleep(0)
    time.sleep(0.6)
    assert not any(await asyncio.gather(*calls))
    assert YES not in await codes(guard, 5)
    assert not logged("storage_unavailable")


async def test_a_long_queue_behind_a_slow_server_is_refused(
    redis_server, make_guard, codes, jump, logged
):
    guard = make_guard(redis_server.url, on_storage_error="allow")
    guard.tools("reboot").quota(2, "day")
    assert await guard.authorize("reboot")
    with redis_server.stopped():
        calls = asyncio.create_task(codes(guard, 300))
        await jump(29)
    assert await calls == [YES] + ["storage_unavailable"] * 299
    assert not logged("storage_unavailable")


async def test_a_pool_with_no_free_connection_is_no_outage(redis_url, make_guard, logged):
    storage = RedisStorage(redis_url, implementation="redispy", max_connections=1)
    guard = make_guard(storage, on_storage_error="allow")
    guard.tools("reboot").quota(2, "day")
    client = storage.bridge.get_connection()
    await client.connection_pool.get_connection()
    assert (await guard.authorize("reboot")).code == "storage_unavailable"
    assert not logged("storage_unavailable")
    await client.connection_pool.aclose()
