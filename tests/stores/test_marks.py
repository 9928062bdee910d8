"""Marks, on every store."""

import asyncio

import pytest
from limits.aio.storage import RedisStorage

from mcpguard._stores.memory import MemoryStore
from mcpguard._stores.meters import ANY_SOURCE, MAX_SOURCES, Mark, Quota, Slots, Unmarked
from mcpguard._stores.protocol import Charge, Shortfall, StorageFull
from stores.driver import SECOND, StoreDriver

MINUTE = 60 * SECOND


def unmarked(*known, key="k", window=MINUTE):
    return Charge(key, Unmarked(window, frozenset(known)), 1)


async def test_a_mark_has_each_sources_age_until_its_longest_life_is_over(driver, time):
    for source, life in ("read", 10), ("fetch", 60), ("read", 10):
        assert await driver.spend(Mark(source, life * SECOND))
        time.advance(1)
    assert await driver.recall("other", "k") == [{}, {"read": SECOND, "fetch": 2 * SECOND}]
    time.advance(57.999999)
    assert list(*await driver.recall("k")) == ["read", "fetch"]
    time.advance(0.000001)
    assert await driver.recall("k") == [{}]
    await driver.spend(Mark("new", SECOND))
    assert await driver.recall("k") == [{"new": 0}]
    assert await driver.recall() == []


async def test_sources_past_the_most_are_kept_as_any(driver, time):
    for number in range(MAX_SOURCES + 2):
        await driver.spend(Mark(str(number), MINUTE))
    time.advance(1)
    await driver.spend(Mark("0", MINUTE))
    named = {str(number): SECOND for number in range(MAX_SOURCES)}
    assert await driver.recall("k") == [named | {"0": 0, ANY_SOURCE: SECOND}]
    assert await driver.take(unmarked(*named))


@pytest.mark.parametrize("source", ["", 'a"b\\', "a\0b", "é\ud800", "%41", "x" * 2_000])
async def test_a_source_is_kept_as_it_is_spelt(driver, source):
    await driver.spend(Mark(source, MINUTE))
    assert await driver.recall("k") == [{source: 0}]
    assert await driver.take(unmarked(source)) is None
    assert await driver.take(unmarked("A"))


async def test_unmarked_falls_short_on_a_young_source_that_is_not_known(driver, time):
    assert await driver.take(unmarked()) is None
    assert await driver.recall("k") == [{}]
    await driver.spend(Mark("read", 10 * MINUTE))
    time.advance(59.999999)
    test = unmarked("fetch")
    assert await driver.take(test) == Shortfall(test, 0)
    assert await driver.take(unmarked("read")) is None
    time.advance(0.000001)
    assert await driver.take(test) is None


@pytest.mark.parametrize("order", [1, -1])
async def test_of_calls_that_test_and_write_one_mark_at_once_one_fits(driver, order):
    calls = [[unmarked(), Charge("k", Mark("refund", MINUTE), 1)][::order] for _ in range(50)]
    assert (await asyncio.gather(*(driver.take(*call) for call in calls))).count(None) == 1


async def test_marks_and_limits_are_taken_all_or_none(driver):
    limit, mark = Charge("limit", Quota(1, MINUTE, 1), 1), Charge("k", Mark("read", MINUTE), 1)
    assert await driver.take(mark, spend=False) is None
    assert await driver.take(limit) is None
    assert (await driver.take(mark, limit)).charge is limit
    assert await driver.recall("k") == [{}]
    assert await driver.take(mark) is None
    assert (await driver.take(limit, unmarked())).wait == 0


async def test_a_source_can_be_taken_off_a_mark(driver):
    one, two = Charge("k", Mark("one", MINUTE), 1), Charge("k", Mark("two", MINUTE), 1)
    assert [await driver.take(mark) for mark in (one, two)] == [None, None]
    await driver.give_back(one)
    assert [list(sources) for sources in await driver.recall("k")] == [["two"]]
    await driver.give_back(two)
    assert await driver.take(unmarked()) is None


async def test_one_call_tests_and_writes_ten_thousand(driver):
    keys = [str(number) for number in range(10_000)]
    marks = [Charge(key, Mark("search", MINUTE), 1, chosen=True) for key in keys]
    assert await driver.take(*(unmarked(key=key) for key in keys), *marks) is None
    assert await driver.recall(*keys, *keys, "other") == [{"search": 0}] * 20_000 + [{}]


async def test_full_memory_evicts_no_mark_and_takes_back_expired_ones(clock):
    driver = StoreDriver(MemoryStore(clock, 100))

    def marks(start):
        return [Charge(str(start + n), Mark("read", MINUTE), 1, chosen=True) for n in range(50)]

    assert await driver.take(*marks(0)) is None
    with pytest.raises(StorageFull, match="share"):
        await driver.take(*marks(1))
    assert await driver.take(*(unmarked(key=f"new {n}") for n in range(200))) is None
    assert await driver.recall("0", "50") == [{"read": 0}, {}]
    clock.advance(60)
    assert await driver.take(*marks(100)) is None


async def test_marks_and_slots_work_on_a_cluster(cluster_url, make_store):
    store = make_store(cluster_url)
    for driver in StoreDriver(store, "ann"), StoreDriver(store, "bob"):
        charges = [Charge(key, Mark("read", MINUTE), 1) for key in "abc"]
        slot = Charge("k", Slots(1), 1)
        assert await driver.take(*charges, slot) is None
        assert list(map(list, await driver.recall(*"abcd"))) == [["read"]] * 3 + [[]]
        await driver.give_back(slot)
        assert await driver.take(slot, spend=False) is None


async def test_a_client_that_decodes_replies_can_recall(redis_url, make_store):
    storage = RedisStorage(redis_url, implementation="redispy", decode_responses=True)
    driver = StoreDriver(make_store(storage))
    await driver.spend(Mark("read", MINUTE))
    assert list(*await driver.recall("k")) == ["read"]
    await storage.bridge.get_connection().aclose()
