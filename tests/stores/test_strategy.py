"""The token bucket as a `limits` strategy, on every store."""

import time

import pytest
from limits import parse
from limits.aio.strategies import RateLimiter

from mcpguard._stores.token_bucket import TokenBucket


@pytest.fixture
def limiter(store):
    return TokenBucket(store)


async def test_it_is_a_limits_strategy(limiter):
    assert isinstance(limiter, RateLimiter)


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
