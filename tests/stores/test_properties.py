"""Random limits, calls and times: against naive models, and memory against Redis."""

import asyncio
import json
import math
import random
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard._stores.meters import Bucket, Quota, idle_at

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
