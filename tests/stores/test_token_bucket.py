"""The token bucket as a `limits` strategy, on every store."""

import asyncio
import gc
import time
import weakref

import pytest
import trio
from limits import RateLimitItemPerMinute, parse
from limits.aio.storage import MemoryStorage, RedisStorage
from limits.aio.strategies import RateLimiter
from limits.errors import StorageError
from limits.storage import storage_from_string

from mcpguard import Guard, PolicyError, TokenBucket
from stores.calls import admitted
from support import modules_loaded_by


@pytest.fixture
async def limiter(anywhere):
    async with TokenBucket(anywhere[0], clock=anywhere[1], storage_timeout=30) as limiter:
        yield limiter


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


async def test_identifiers_are_read_as_limits_reads_them(limiter):
    item = parse("1/day")
    assert [await limiter.hit(item, who) for who in (7, "7", b"7")] == [True, False, False]
    assert [await limiter.hit(item, "a", who) for who in (7, "7")] == [True, False]


async def test_a_rate_of_nothing_admits_nothing_and_namespaces_count_apart(limiter):
    assert not await limiter.hit(parse("0/day"))
    assert (await limiter.get_window_stats(parse("0/day"))).remaining == 0
    await limiter.clear(parse("0/day"))
    for namespace in "ab":
        assert await limiter.hit(RateLimitItemPerMinute(1, namespace=namespace))


async def test_it_takes_a_limits_redis_storage(redis_url):
    storage = RedisStorage(redis_url, implementation="redispy")
    limiters = [TokenBucket(storage, name=name, storage_timeout=30) for name in "aab"]
    assert [await each.hit(parse("1/day")) for each in limiters] == [True, False, True]
    assert limiters[0].storage is storage
    await storage.bridge.get_connection().aclose()


@pytest.mark.parametrize("method", ["hit", "test", "get_window_stats", "clear"])
async def test_a_failing_storage_raises_the_error_of_limits(tmp_path, logged, method):
    limiter = TokenBucket(f"sqlite:///{tmp_path}/no/such/folder.db")
    with pytest.raises(StorageError):
        await getattr(limiter, method)(parse("1/day"))
    assert logged("storage_unavailable")


@pytest.mark.parametrize("option", ["name", "storage_timeout", "max_counts"])
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=option):
        TokenBucket(**{option: -1})


async def test_one_memory_storage_and_name_is_one_set_of_counts():
    def guard(storage, **options):
        made = Guard(storage=storage, **options)
        made.tools("reboot").quota(2, "day")
        return made

    storage = storage_from_string("async+memory://")
    assert await admitted(guard(storage, shadow=True), 2) == 2
    assert [await admitted(guard(storage), calls) for calls in (1, 5)] == [1, 1]
    assert await admitted(guard(storage, name="other")) == 2
    assert await admitted(guard(MemoryStorage())) == 2
    assert [await TokenBucket(storage).hit(parse("1/day")) for _ in range(2)] == [True, False]


async def test_a_memory_storage_is_given_nothing_to_sweep_and_is_not_kept_alive():
    storage, tasks = MemoryStorage(), asyncio.all_tasks()
    assert await TokenBucket(storage).hit(parse("1/day"))
    assert (storage.expirations, storage.events, asyncio.all_tasks()) == ({}, {}, tasks)
    storage = weakref.ref(storage)
    gc.collect()
    assert storage() is None


def test_a_memory_storage_works_on_trio():
    limiter = TokenBucket(MemoryStorage())
    assert [trio.run(limiter.hit, parse("1/day")) for _ in range(2)] == [True, False]


async def test_rate_limit_takes_an_item(clock):
    guard = Guard(clock=clock)
    guard.tools("reboot").rate_limit(parse("2 per 5 minutes"), burst=3)
    assert await admitted(guard) == 3
    assert (await guard.authorize("reboot", caller="ann")).retry_after == 150
    with pytest.raises(PolicyError, match="from 1"):
        guard.rate_limit(parse("0/day"))


def test_a_guard_in_memory_loads_no_other_store():
    script = """
import asyncio, mcpguard
guard = mcpguard.Guard()
guard.tools("a").rate_limit("1/day")
asyncio.run(guard.authorize("a"))
"""
    stores = "mcpguard._stores.", "redis", "sqlite"
    loaded = sorted(name for name in modules_loaded_by(script) if name.startswith(stores))
    expected = "memory", "meters", "protocol", "token_bucket"
    assert loaded == [f"mcpguard._stores.{name}" for name in expected]
