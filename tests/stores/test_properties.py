"""Random limits, calls and times: against naive models, and each store against memory."""

import asyncio
import json
import math
import random
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard._stores.meters import Bucket, Mark, Quota, Slots, Unmarked, idle_at
from mcpguard._stores.protocol import Charge
from stores.driver import SECOND, StoreDriver

windows = st.integers(1_000, 10**11)
amounts = st.integers(1, 12) | st.integers(50, 400) | st.integers(1, 10**15)
seeds = st.integers(0, 2**32)


def history(meter, seed):
    """Yields the time, cost and wait of each call, having checked that the wait is tight."""
    rng, state, now = random.Random(seed), None, 10**15
    pace = meter.window // rng.choice([1, 20, 200])
    dearest = rng.choice([1, meter.size // 100 + 1, meter.size])
    for _ in range(300):
        now, cost = now + rng.choice([0, rng.randint(0, 2 * pace)]), rng.randint(1, dearest)
        taken = meter.take(state, now, cost)
        if isinstance(taken, int):
            assert meter.take(state, now + taken - 1, cost) == 1
            assert isinstance(meter.take(state, now + taken, cost), tuple)
            yield now, cost, taken
        else:
            state = taken
            assert len(state) <= 2 * 122 + 1
            assert meter.take(state, idle_at(state) - 1, meter.size) == 1
            assert isinstance(meter.take(state, idle_at(state), meter.size), tuple)
            yield now, cost, 0


@given(amounts, windows, amounts, seeds)
def test_a_bucket_is_a_level_that_rises_steadily(amount, window, size, seed):
    level, then, rate = Fraction(size), 0, Fraction(amount, window)
    for now, cost, wait in history(Bucket(amount, window, size), seed):
        level, then = min(size, level + (now - then) * rate), now
        assert wait == max(0, math.ceil((cost - level) / rate))
        level -= 0 if wait else cost


@given(amounts, windows, seeds)
def test_no_window_holds_more_than_a_quota_and_tokens_are_barely_late(amount, window, seed):
    admitted, late = [], 0
    for now, cost, wait in history(Quota(amount, window, amount), seed):
        held = [spent for then, spent in admitted if then + window + late * bool(wait) > now]
        assert (sum(held) + cost > amount) == bool(wait)
        if not wait:
            late = window // 60 if len(held) >= 60 else late
            admitted.append((now, cost))


def random_tool(rng, seconds):
    """Rules for one tool. Counters of one name agree, but for their cost."""
    amount = rng.choice([1, 3, 7, 100, 997, 10**6 + 3])
    price = {"increment_from": "args.n"} if rng.random() < 0.5 else {}
    return {
        "rate_limit": {
            "rate": f"{amount}/{seconds} seconds",
            "burst": rng.choice([amount, 5, 300]),
            "counter": "bucket",
            "increment_from": "args.n",
        },
        "limits": [
            {"max": rng.choice([90, 400]), "window": seconds, "counter": "quota", **price},
            {"max": 40, "window": seconds / 3, "per": "args.vmid", "scope": "global"},
        ],
    }


@pytest.mark.parametrize("seed", range(4))
async def test_memory_and_redis_give_the_same_decisions(
    make_guard, redis_url, redis_clock, tmp_path, seed
):
    rng, path = random.Random(seed), tmp_path / "policy.json"
    seconds = rng.choice([0.007, 1, 61, 86_400])

    def write_policy():
        rules = random_tool(rng, seconds)
        tools = {"all": rules} | {key: {key: rule} for key, rule in rules.items()}
        path.write_text(json.dumps({"version": "1", "default": "deny", "tools": tools}))

    write_policy()
    guards = [make_guard(uri, path, clock=redis_clock) for uri in ("memory://", redis_url)]
    seen = []
    for step in range(1, 300):
        redis_clock.advance(seconds * rng.random() / (1 if step % 120 == 0 else 100))
        calls = [random_call(rng) for _ in range(rng.choice([1, 1, 6]))]
        here, there = [await asyncio.gather(*(g.authorize(**c) for c in calls)) for g in guards]
        assert here == there
        seen += [decision.code for decision in here]
        if step % 50 == 0:
            write_policy()
            for guard in guards:
                guard.reload()
    assert set(seen) == {"allowed", "rate_limited"}


def random_call(rng):
    return {
        "tool": rng.choice(["all", "limits", "rate_limit"]),
        "arguments": {"n": rng.choice([0, 1, 1, 1, 2, 17]), "vmid": rng.randrange(2)},
        "caller": rng.choice(["ann", "ann", "bob"]),
        "dry_run": rng.random() < 0.1,
    }


async def test_they_agree_on_the_real_redis_clock_too(make_guard, redis_url, clock):
    rng, guards = (
        random.Random(0),
        [make_guard(uri, clock=clock) for uri in ("memory://", redis_url)],
    )
    for guard in guards:
        guard.tools("all", "limits").quota(150, "week", counter="q", cost="args.n")
        guard.tools("all", "rate_limit").rate_limit("70/week", per="args.vmid")
    calls = [random_call(rng) for _ in range(600)]
    here, there = [await asyncio.gather(*(g.authorize(**c) for c in calls)) for g in guards]
    assert [decision.code for decision in here] == [decision.code for decision in there]
    assert {decision.code for decision in here} == {"allowed", "rate_limited"}


def random_charges(rng):
    window = 60 * SECOND
    meters = {
        "bucket": Bucket(rng.choice([7, 7, 7, 11]), window, 9),
        "quota": Quota(150, 20 * window, 150),
        "slots": Slots(3),
        "mark": Mark(rng.choice("abc"), rng.choice([SECOND, 9 * SECOND]), rng.random() < 0.5),
    }
    charges = [
        Charge(key, meters[key], rng.randint(1, 2) if key in ("bucket", "quota") else 1)
        for key in rng.sample(list(meters), rng.randint(1, 2))
    ]
    if rng.random() < 0.2:
        charges.append(Charge("mark", Unmarked(5 * SECOND, frozenset(rng.sample("abc", 2))), 1))
    return charges


@pytest.mark.parametrize("seed", range(3))
async def test_every_store_agrees_on_refunds_slots_and_marks(
    make_store, redis_url, redis_clock, sqlite_url, sqlite_clock, clock, seed
):
    async def play(url, time):
        time.advance(1_200 - time() % 1_200)  # a quota rounds to the same grid on each clock
        driver = StoreDriver(make_store(url, clock=time, lease=86_400))
        rng, running, seen = random.Random(seed), [], []
        for _ in range(600):
            time.advance(rng.choice([0, 0.000001, 0.37, 3]))
            charges = random_charges(rng)
            shortfall = await driver.take(*charges)
            seen.append(shortfall and (charges.index(shortfall.charge), shortfall.wait))
            running += [] if shortfall else [charges]
            if running and rng.random() < 0.6:
                ended = running.pop(rng.randrange(len(running)))
                back = [c for c in ended if c.key == "slots" or rng.random() < 0.4]
                await driver.give_back(*back, after=rng.choice([0, 0, 4]))
            counts = {"bucket": Bucket(7, 60 * SECOND, 9), "quota": Quota(150, 1_200 * SECOND, 150)}
            seen += await driver.recall("mark"), await driver.store.balances(counts, "ann")
        return seen

    in_memory = await play("memory://", clock)
    assert await play(sqlite_url, sqlite_clock) == in_memory
    assert await play(redis_url, redis_clock) == in_memory


@given(st.sampled_from([Bucket, Quota]), st.integers(1, 200), seeds)
def test_a_refund_never_leaves_more_than_if_the_call_had_not_been_made(kind, amount, seed):
    rng, meter = random.Random(seed), kind(amount, 60 * SECOND, amount)
    state, now, kept = None, 10**15, []
    for _ in range(120):
        now += rng.choice([0, rng.randrange(120 * SECOND // amount)])
        cost = rng.randint(1, min(amount, 2))
        if not isinstance(taken := meter.take(state, now, cost), int):
            state = taken
            kept.append((now, cost))
        if state and kept and rng.random() < 0.3:
            then, cost = kept.pop(rng.randrange(len(kept)))
            state = meter.refund(state, now, cost, then)
            if kind is Quota:
                spent = sum(cost for then, cost in kept if then + meter.window > now)
            else:  # the most that any stretch up to now has spent beyond its refill
                stretches = [
                    sum(cost for _, cost in kept[i:])
                    - Fraction((now - then) * amount, meter.window)
                    for i, (then, _) in enumerate(kept)
                ]
                spent = max([0, *stretches])
            assert meter.balance(state, now).remaining <= amount - spent


@pytest.mark.parametrize("seed", range(2))
async def test_every_store_agrees_on_a_crowded_mark(
    make_store, redis_url, redis_clock, sqlite_url, sqlite_clock, clock, seed
):
    async def play(url, time):
        driver = StoreDriver(make_store(url, clock=time))
        rng, running, seen = random.Random(seed), [], []
        for step in range(350):
            time.advance(10 if step == 200 else rng.choice([0, 0.01]))
            mark = Mark(str(rng.randrange(200)), rng.choice([2, 9, 10]) * SECOND, True)
            running.append(await driver.spend(mark))
            if rng.random() < 0.3:
                await driver.give_back(running.pop(rng.randrange(len(running))))
            seen += await driver.recall("k")
        return seen

    in_memory = await play("memory://", clock)
    assert {"*" in sources for sources in in_memory[150:]} == {True, False}
    assert await play(sqlite_url, sqlite_clock) == in_memory
    assert await play(redis_url, redis_clock) == in_memory
