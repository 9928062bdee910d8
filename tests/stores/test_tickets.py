"""Single-use tickets, in every store."""

import asyncio

import pytest

from mcpguard._stores.protocol import MAX_TICKETS, TICKETS_PER_CALLER, StorageDown


async def test_a_ticket_is_claimed_once(store):
    await store.issue("t", 300, caller="ann")
    claims = await asyncio.gather(*(store.claim("t") for _ in range(40)))
    assert sorted(claims) == ["unknown"] * 39 + ["valid"]
    assert await store.claim("forged") == "unknown"


async def test_a_late_ticket_is_told_from_a_forged_one(store):
    await store.issue("t", 0)
    assert [await store.claim("t"), await store.claim("t")] == ["expired", "unknown"]


@pytest.mark.slow
async def test_the_oldest_ticket_is_dropped_when_there_are_too_many(store):
    for number in range(MAX_TICKETS + 1):
        await store.issue(str(number), 300 + number)
    assert [await store.claim("0"), await store.claim("1")] == ["unknown", "valid"]


async def test_a_caller_pushes_out_only_its_own_tickets(store):
    await store.issue("ann's", 300, caller="ann")
    for number in range(TICKETS_PER_CALLER + 1):
        await store.issue(str(number), 300 + number, caller="eve")
    assert await store.claim("5") == "valid"  # which makes room for one more
    await store.issue("last", 3_000, caller="eve")
    claims = [await store.claim(ticket) for ticket in ("0", "1", "last", "ann's")]
    assert claims == ["unknown", "valid", "valid", "valid"]


async def test_tickets_work_on_a_cluster(cluster_url, make_store):
    store = make_store(cluster_url)
    await store.issue("t", 300, caller="ann")
    assert await store.claim("t") == "valid"


async def test_redis_expires_its_tickets(redis_server, make_store):
    await make_store(redis_server.url).issue("t", 300, caller="ann")
    keys = sorted(redis_server.client.keys())
    assert keys[0] == b"mcpguard:1:n:tickets"
    assert [300 < redis_server.client.ttl(key) <= 3_900 for key in keys] == [True, True]


@pytest.mark.parametrize("mode", ["deny", "allow", "local"])
async def test_no_outage_mode_makes_a_ticket_valid(start_redis, make_store, clock, logged, mode):
    server = start_redis()
    store = make_store(server.url, on_error=mode)
    await store.issue("t", 300)
    server.kill()
    for _ in range(2):
        with pytest.raises(StorageDown):
            await store.claim("t")
    server.start()
    clock.advance(1)
    assert await store.claim("t") == "unknown"
    assert len(logged("storage_recovered")) == 1
