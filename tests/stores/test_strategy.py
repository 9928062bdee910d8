"""The limiter as a `limits` strategy, and its tickets, in memory and in Redis."""

import asyncio
import time

import pytest
from limits import parse
from limits.aio.storage import Storage
from limits.aio.strategies import RateLimiter

from mcpguard._stores.memory import MemoryCounts
from mcpguard._stores.outage import StorageDown
from mcpguard._stores.shared import SharedTokenBucket
from mcpguard._stores.strategy import TokenBucket
from mcpguard._stores.tickets import MAX_TICKETS


def shared(uri, clock, on_error="deny"):
    memory = MemoryCounts(clock, 100)
    return SharedTokenBucket(uri, memory, name="n", shadow=False, timeout=30, on_error=on_error)


@pytest.fixture
async def limiter(anywhere):
    uri, clock = anywhere
    limiter = TokenBucket(MemoryCounts(clock, 100)) if uri == "memory://" else shared(uri, clock)
    yield limiter
    await limiter.aclose()


async def test_it_is_a_limits_strategy_on_a_limits_storage(limiter):
    assert isinstance(limiter, RateLimiter)
    assert isinstance(limiter.storage, Storage)


async def test_hit_spends_and_test_asks(limiter, anywhere):
    item = parse("3/minute")
    assert await limiter.test(item, "ann", cost=3)
    assert [await limiter.hit(item, "ann") for _ in range(4)] == [True, True, True, False]
    assert not await limiter.test(item, "ann")
    assert not await limiter.hit(parse("3/minute"), "ann")
    assert await limiter.hit(parse("4/minute"), "ann")
    anywhere[1].advance(20)
    assert [await limiter.hit(item, "ann") for _ in range(2)] == [True, False]


async def test_costs_outside_the_bucket_spend_nothing(limiter):
    item = parse("3/minute")
    assert not await limiter.hit(item, "ann", cost=4)
    for cost in 0, -100:
        with pytest.raises(ValueError, match="at least 1"):
            await limiter.hit(item, "ann", cost=cost)
    assert [await limiter.hit(item, "ann", cost=3) for _ in range(2)] == [True, False]


async def test_identifiers_do_not_run_together(limiter):
    item, spellings = parse("1/day"), [("a/b", "c"), ("a", "b/c"), ("a/b/c",), (), ("",)]
    for expected in True, False:
        assert [await limiter.hit(item, *who) for who in spellings] == [expected] * 5


async def test_window_stats_count_whole_tokens(limiter):
    item = parse("7/minute")
    for remaining in range(7, -1, -1):
        before = time.time()
        stats = await limiter.get_window_stats(item, "ann")
        assert stats.remaining == remaining
        until_full = (7 - remaining) * 60 / 7
        assert before - 0.001 <= stats.reset_time - until_full <= time.time() + 0.001
        await limiter.hit(item, "ann")


async def test_clear_refills_one_bucket(limiter):
    item = parse("1/day")
    await limiter.clear(item, "nobody")
    assert await limiter.hit(item, "ann")
    assert await limiter.hit(item, "bob")
    await limiter.clear(item, "ann")
    assert [await limiter.hit(item, who) for who in ("ann", "ann", "bob")] == [True, False, False]


async def test_a_ticket_is_claimed_once(limiter):
    await limiter.issue("t", 300)
    claims = await asyncio.gather(*(limiter.claim("t") for _ in range(40)))
    assert sorted(claims) == ["unknown"] * 39 + ["valid"]
    assert await limiter.claim("forged") == "unknown"


async def test_a_late_ticket_is_told_from_a_forged_one(limiter):
    await limiter.issue("t", 0)
    assert [await limiter.claim("t"), await limiter.claim("t")] == ["expired", "unknown"]


async def test_memory_drops_the_oldest_ticket_when_full(clock):
    limiter = TokenBucket(MemoryCounts(clock, 1))
    for number in range(MAX_TICKETS + 1):
        await limiter.issue(str(number), 300)
    assert [await limiter.claim("0"), await limiter.claim("1")] == ["unknown", "valid"]


async def test_redis_bounds_its_tickets_and_expires_them(redis_server, clock):
    limiter, key = shared(redis_server.url, clock), "mcpguard:1:n:tickets"
    redis_server.client.zadd(key, {str(number): 10**13 + number for number in range(MAX_TICKETS)})
    await limiter.issue("new", 300)
    assert redis_server.client.zcard(key) == MAX_TICKETS
    assert 300 < redis_server.client.ttl(key) <= 3_900
    assert [await limiter.claim(each) for each in ("0", "1", "new")] == [
        "unknown",
        "valid",
        "valid",
    ]
    await limiter.aclose()


@pytest.mark.parametrize("mode", ["deny", "allow", "local"])
async def test_no_outage_mode_makes_a_ticket_valid(start_redis, clock, logged, mode):
    server = start_redis()
    limiter = shared(server.url, clock, mode)
    await limiter.issue("t", 300)
    server.kill()
    for _ in range(2):
        with pytest.raises(StorageDown):
            await limiter.claim("t")
    server.start()
    clock.advance(1)
    assert await limiter.claim("t") == "unknown"
    assert len(logged("storage_recovered")) == 1
    await limiter.aclose()
