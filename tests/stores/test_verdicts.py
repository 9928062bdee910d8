"""What buckets and quotas admit. Each test runs on every store."""

import json

import pytest

from mcpguard import PolicyViolation

YES, NO = "allowed", "rate_limited"


@pytest.fixture
def guard(make_guard, anywhere, time):
    return make_guard(anywhere[0], clock=time)


async def test_a_burst_runs_and_then_one_call_each_second(guard, time, codes):
    guard.tools("reboot").rate_limit("1/second", burst=3)
    assert await codes(guard, 4) == [YES, YES, YES, NO]
    for _ in range(5):
        time.advance(1)
        assert await codes(guard, 2) == [YES, NO]
    time.advance(3_600)
    assert await codes(guard, 4) == [YES, YES, YES, NO]


@pytest.mark.parametrize("amount", [1, 3, 7, 49, 59, 97])
@pytest.mark.parametrize("unit", ["second", "day"])
async def test_a_bucket_holds_exactly_its_amount(guard, codes, amount, unit):
    guard.tools("reboot").rate_limit(f"{amount}/{unit}")
    assert await codes(guard, amount + 1) == [YES] * amount + [NO]


async def test_a_quota_gives_each_token_back_one_window_after_it_was_spent(guard, time, codes):
    guard.tools("reboot").quota(3, "minute")
    assert await codes(guard, 1) == [YES]
    time.advance(20)
    assert await codes(guard, 3) == [YES, YES, NO]
    time.advance(39.999999)
    assert (await guard.authorize("reboot")).retry_after == 0.000001
    time.advance(0.000001)
    assert await codes(guard, 2) == [YES, NO]
    assert (await guard.authorize("reboot")).retry_after == 20


async def test_past_sixty_charges_a_token_comes_back_at_the_next_sixtieth(guard, time):
    guard.tools("reboot").quota(61, "hour", cost="args.n")
    time.advance(-time() % 60)
    for _ in range(60):
        time.advance(0.25)
        assert await guard.authorize("reboot", {"n": 1})
    time.advance(1)
    assert await guard.authorize("reboot", {"n": 1})
    assert (await guard.authorize("reboot", {"n": 60})).retry_after == 3_599
    assert (await guard.authorize("reboot", {"n": 61})).retry_after == 3_600 + 44


async def test_limits_are_charged_all_or_none(guard, time, codes):
    guard.tools("reboot").quota(2, "minute").quota(5, "hour")
    for admitted in 2, 2, 1, 0:
        assert (await codes(guard, 10)).count(YES) == admitted
        time.advance(60)


async def test_a_refusal_gives_the_longest_wait_and_its_limit(guard):
    guard.tools("reboot").quota(1, "minute").rate_limit("1/hour").quota(1, 90)
    assert await guard.authorize("reboot")
    decision = await guard.authorize("reboot")
    assert decision.retry_after == 3_600
    assert "1 per hour" in decision.message


async def test_a_refusal_spells_out_an_odd_window_and_a_burst(guard):
    guard.tools("reboot").rate_limit("5/90 seconds", burst=1)
    assert await guard.authorize("reboot")
    assert "5 per 90 seconds (burst 1)" in (await guard.authorize("reboot")).message


async def test_thirty_of_a_hundred_concurrent_calls_run_and_reads_go_on(guard, codes):
    guard.tools("reboot").quota(30, "minute")
    assert await codes(guard, 100) == [YES] * 30 + [NO] * 70
    assert await codes(guard, 50, "status") == [YES] * 50


async def test_a_dry_run_charges_nothing(guard, codes):
    guard.tools("reboot").quota(1, "minute")
    assert await codes(guard, 3, dry_run=True) == [YES] * 3
    assert await codes(guard, 2) == [YES, NO]
    assert await codes(guard, 1, dry_run=True) == [NO]


@pytest.mark.parametrize("arguments", [{"n": -100}, {}, {"n": None}, {"n": "1"}, {"n": True}])
async def test_a_bad_cost_is_refused_and_leaves_the_budget(guard, codes, arguments):
    guard.tools("reboot").quota(10, "day", cost="args.n")
    assert await codes(guard, 1, arguments=arguments) == ["invalid_arguments"]
    assert await codes(guard, 3, arguments={"n": 4.2}) == [YES, YES, NO]


async def test_no_wait_admits_a_cost_above_the_limit(guard):
    guard.tools("reboot").rate_limit("10/day", cost="args.n")
    decision = await guard.authorize("reboot", {"n": 10**40})
    assert (decision.code, decision.retry_after) == (NO, None)
    assert await guard.authorize("reboot", {"n": 10})


@pytest.mark.parametrize("verb", ["quota", "rate_limit"])
async def test_the_largest_limit_is_exact_to_one_unit(guard, codes, verb):
    most, century = 10**15, 100 * 365 * 86_400
    limit = (most, century) if verb == "quota" else (f"{most}/{century} seconds",)
    getattr(guard.tools("reboot"), verb)(*limit, cost="args.n")
    assert await guard.authorize("reboot", {"n": most - 2})
    assert await codes(guard, 3, arguments={"n": 1}) == [YES, YES, NO]


async def test_tools_share_a_named_count_which_a_call_pays_once(guard, codes):
    guard.tools("create_*").quota(10, "day", counter="ram", cost=2)
    guard.tools("create_vm").quota(10, "day", counter="ram", cost=3)
    assert await codes(guard, 2, "create_vm") == [YES, YES]
    assert await codes(guard, 3, "create_ct") == [YES, YES, NO]


async def test_counts_are_by_caller_or_global_or_per_value(guard, codes):
    guard.tools("mine").quota(1, "day")
    guard.tools("ours").quota(1, "day", scope="global")
    guard.tools("reboot").quota(1, "day", per="args.vmid")
    for caller, shared in ("ann", YES), ("bob", NO):
        assert await codes(guard, 2, "mine", caller=caller) == [YES, NO]
        assert await codes(guard, 1, "ours", caller=caller) == [shared]
    verdicts = [bool(await guard.authorize("reboot", {"vmid": n})) for n in (1, 2, 1.0, "02")]
    assert verdicts == [True, True, False, False]


async def test_no_spelling_of_a_caller_and_a_tool_reaches_another_count(guard, codes):
    guard.tools("*").quota(1, "day")
    names = ["a", "a/b", "b/a", "a:b", "b:a", "{a}", "a\0", "\ud800", "\ud801", "é", "x" * 500]
    for tool in names:
        for caller in [*names, "x" * 100_000]:
            assert await codes(guard, 2, tool, caller=caller) == [YES, NO]


async def test_a_decorated_handler_is_limited(guard, time):
    @guard.rate_limit("2/minute")
    async def reboot(vmid: int):
        return vmid

    assert [await reboot(1), await reboot(2)] == [1, 2]
    with pytest.raises(PolicyViolation, match="Wait 30 s"):
        await reboot(3)
    time.advance(30)
    assert await reboot(4) == 4


@pytest.fixture
def reloading(make_guard, anywhere, tmp_path):
    """Gives one guard, again and again, with other rules for `reboot`."""
    path = tmp_path / "policy.json"
    policy = {"version": "1", "default": "allow"}
    path.write_text(json.dumps(policy))
    guard = make_guard(anywhere[0], path, clock=anywhere[1])

    def load(**rules):
        path.write_text(json.dumps({**policy, "tools": {"reboot": rules}}))
        guard.reload()
        return guard

    return load


async def test_a_named_quota_outlives_a_change_of_its_amount(reloading, codes):
    for amount, admitted in (5, 5), (7, 2), (3, 0), (8, 1):
        guard = reloading(limits=[{"max": amount, "window": "day", "counter": "c"}])
        assert (await codes(guard, 10)).count(YES) == admitted


@pytest.mark.parametrize(("amount", "wait"), [(1_000_006, 10), (2, 50)])
async def test_a_named_bucket_refills_at_its_old_rate_until_a_charge(
    reloading, time, codes, amount, wait
):
    guard = reloading(rate_limit={"rate": "6/minute", "counter": "c"})
    assert await codes(guard, 6) == [YES] * 6
    guard = reloading(
        rate_limit={"rate": f"{amount}/minute", "burst": min(amount, 6), "counter": "c"}
    )
    assert (await guard.authorize("reboot")).retry_after == wait
    time.advance(wait)
    assert await codes(guard, 2) == [YES, NO]
    assert (await guard.authorize("reboot")).retry_after == pytest.approx(60 / amount, abs=1e-6)
