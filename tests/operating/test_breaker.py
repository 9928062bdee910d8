"""The breaker. Random policies are held to the reference model in `engine/test_properties.py`."""

import asyncio

import pytest

from mcpguard import Guard, PolicyError
from mcpguard._rules import breaker
from operating.steps import code, unanswered
from policies import SAMPLES

BREAKER = {"refusals": 3, "window": "minute", "block": "hour"}


def tripping(guard, refusals=3):
    guard.breaker(refusals, "minute", block="hour")
    guard.tools("wipe").deny()
    return guard


async def test_workers_count_together_and_it_trips_once(make, clock, logged):
    guards = [tripping(make(), 100) for _ in range(3)]

    async def burst(calls):
        return set(await asyncio.gather(*(code(guards[n % 3], "wipe") for n in range(calls))))

    assert await burst(99) == {"denied"}
    assert await guards[0].blocks() == []
    await burst(50)
    (block,) = await guards[0].blocks()
    assert (block.caller, block.by, len(logged("breaker_tripped"))) == ("ann", "breaker", 1)
    clock.advance(1)
    assert [await code(guard) for guard in guards] == ["blocked"] * 3
    assert await code(guards[0], caller="bob") == "allowed"

    await guards[0].unblock("ann")
    clock.advance(1)
    assert await burst(99) == {"denied"}  # nothing is left of the refusals round the trip
    await guards[1].unblock("ann")
    assert await burst(99) == {"denied"}
    assert await code(guards[2], "wipe") == "denied"
    assert await code(guards[2]) == "blocked"


async def test_the_block_ends_by_itself_and_the_count_starts_from_nothing(guard, clock):
    guard.breaker(2, "day", block=60)
    guard.tools("wipe").deny()
    for _ in range(2):
        assert [await code(guard, "wipe") for _ in range(4)] == ["denied"] * 2 + ["blocked"] * 2
        clock.advance(60)


async def test_a_large_count_is_kept_in_a_bounded_record(guard, clock, monkeypatch):
    monkeypatch.setattr(breaker, "_EXACT_ENTRIES", 10)
    tripping(guard, 50)
    for _ in range(50):
        assert await code(guard, "wipe") == "denied"
        clock.advance(0.01)
    assert await code(guard) == "blocked"


async def test_what_the_caller_has_not_brought_on_itself_does_not_count(open_guard, clock):
    guard = tripping(open_guard("memory://", approver="inbox"), 1)
    guard.tools("pay").require_approval(timeout=None)
    guard.tools("broken").validate(lambda call: 1 / 0)
    assert await unanswered(clock, code(guard)) == "approval_pending"
    assert await code(guard, "broken") == "guard_error"
    assert (await guard.authorize("wipe", caller="ann", dry_run=True)).code == "denied"
    assert await guard.blocks() == []


async def test_an_outage_blocks_nobody(start_redis, open_guard, clock):
    server = start_redis()
    guard = tripping(open_guard(server.url))
    guard.tools("pay").quota(1, "day")
    server.kill()
    for _ in range(6):
        assert [await code(guard), await code(guard, "wipe")] == ["storage_unavailable", "denied"]
        clock.advance(10)
    server.start()
    assert await code(guard) == "allowed"
    assert await guard.blocks() == []


async def test_shadow_mode_logs_what_it_would_do(open_guard, events, logged):
    guard = tripping(open_guard("memory://", shadow=True, audit=events.append))
    assert all([await guard.authorize("wipe") for _ in range(4)])
    assert [event["code"] for event in events] == ["denied"] * 3 + ["blocked"]
    assert logged("breaker_tripped")[0]["shadow"] is True


async def test_a_version_1_file_keeps_its_meaning(clock):
    guard = Guard.from_file(SAMPLES / "version-1-breaker.json", clock=clock)
    assert [await code(guard, tool) for tool in ("a", "pay", "b")] == [
        "denied",
        "allowed",
        "denied",
    ]
    assert (await guard.authorize("pay", caller="ann")).retry_after == 90


async def test_a_reload_changes_it_and_keeps_the_count(policy):
    guard = Guard.from_file(policy({"pay": {}}))
    assert {await code(guard, "unlisted") for _ in range(9)} == {"denied"}
    for refusals in 9, 3:
        policy({"pay": {}}, breaker=BREAKER | {"refusals": refusals})
        guard.reload()
        await code(guard, "unlisted")
    assert [await code(guard, "unlisted") for _ in range(2)] == ["denied", "blocked"]
    assert (await guard.authorize("pay", caller="ann")).rule == "policy.json: breaker"


@pytest.mark.parametrize(
    "written", [True, {}, BREAKER | {"refusals": 0}, BREAKER | {"block": "1h"}, BREAKER | {"x": 1}]
)
def test_a_mistake_in_a_file(policy, written):
    with pytest.raises(PolicyError, match="breaker"):
        Guard.from_file(policy({}, breaker=written))


def test_a_policy_has_one(policy):
    guard = Guard.from_file(policy({}, breaker=BREAKER))
    with pytest.raises(PolicyError, match=r"policy\.json: breaker already"):
        guard.breaker(5, "minute", block="hour")


def test_explain_lint_and_test_know_it(run, policy, save):
    path = policy({"get_a": {}}, breaker=BREAKER)
    assert "Breaker: 3 refusals in 60 s block" in run("explain", path, "get_a").output
    assert Guard.from_file(policy({}, breaker=BREAKER)).lint([{"name": "get_a"}]) == []
    steps = [
        {"call": "wipe", "times": 3, "expect": "denied"},
        {"call": "wipe", "expect": "blocked"},
        {"advance": "hour"},
        {"call": "wipe", "expect": "denied"},
    ]
    tests = save("tests.json", {"version": "1", "tests": [{"name": "trips", "steps": steps}]})
    done = run("test", path, tests)
    assert (done.exit_code, "No test saw" in done.output) == (0, False)
