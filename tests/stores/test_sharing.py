"""One count, drawn on by many tasks, event loops, guards and processes."""

import asyncio
import concurrent.futures
import random
import subprocess
import sys
import time

import pytest

from mcpguard import Guard
from mcpguard._stores.redis.link import MAX_CONNECTIONS
from support import ROOT, Clock

YES, NO = "allowed", "rate_limited"

pytestmark = pytest.mark.redis


@pytest.fixture(params=["redis_url", "cluster_url"])
def url(request):
    return request.getfixturevalue(request.param)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


@pytest.mark.slow
def test_four_processes_admit_exactly_thirty(url):
    output = python(ROOT / "examples" / "redis_workers.py", url)
    assert output.endswith("\n30 of 400 calls ran\n")
    assert "storage_unavailable" not in output


async def test_three_tools_on_four_guards_stay_within_one_budget(url, make_guard):
    rng, tools = random.Random(0), ["create_vm", "create_ct", "clone"]
    guards = [make_guard(url) for _ in range(4)]
    for guard in guards:
        guard.tools(*tools).quota(65_536, "day", counter="ram", cost="args.mb", scope="global")
        guard.all_tools.rate_limit("100/day")
    asked = [rng.choice([512, 2_048, 8_192]) for _ in range(400)]
    decisions = await asyncio.gather(
        *(
            rng.choice(guards).authorize(rng.choice(tools), {"mb": mb}, caller=rng.choice("abc"))
            for mb in asked
        )
    )
    assert sum(mb for mb, ran in zip(asked, decisions, strict=True) if ran) == 65_536


async def test_two_thousand_calls_at_once(url, make_guard):
    guard = make_guard(url, audit=lambda event: None)
    guard.tools("reboot").quota(3, "day").rate_limit("5/day")
    calls = (guard.authorize("reboot", caller=f"agent-{n % 200}") for n in range(2_000))
    assert [decision.code for decision in await asyncio.gather(*calls)] == [YES] * 600 + [NO] * 1400


async def test_connections_are_bounded(cluster_url, cluster_nodes, make_guard):
    guard = make_guard(cluster_url)
    guard.tools("reboot").quota(1, "day")
    assert all(
        await asyncio.gather(*(guard.authorize("reboot", caller=str(n)) for n in range(300)))
    )
    assert max(len(node.client.client_list()) for node in cluster_nodes) <= MAX_CONNECTIONS + 2


async def test_a_storm_of_cancellations_admits_nothing_extra(url, make_guard, codes, logged):
    rng, guard = random.Random(0), make_guard(url, audit=lambda event: None)
    guard.tools("reboot").quota(1, "day")
    guard.tools("status").quota(1_000_000, "day")
    assert await guard.authorize("reboot")

    async def call(tool):
        return tool, (await guard.authorize(tool)).code

    outcomes = set()
    for _ in range(100):
        calls = [asyncio.create_task(call(rng.choice(["reboot", "status"]))) for _ in range(6)]
        for doomed in rng.sample(calls, 3):
            for _ in range(rng.randrange(4)):
                await asyncio.sleep(0)
            doomed.cancel()
        await asyncio.wait(calls)
        outcomes |= {each.result() for each in calls if not each.cancelled()}
    assert outcomes == {("reboot", NO), ("status", YES)}


async def test_a_workers_clock_does_not_matter(redis_url, make_guard, codes, monkeypatch):
    guards = [make_guard(redis_url, clock=Clock(now)) for now in (0, 1e9)]
    for guard in guards:
        guard.tools("reboot").quota(2, "hour").rate_limit("2/hour")
    assert await codes(guards[0], 2) == [YES, YES]
    tomorrow = time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    assert 3_000 < (await guards[1].authorize("reboot")).retry_after <= 3_600


async def test_a_token_comes_back_on_the_redis_clock(redis_url, make_guard, clock):
    guard = make_guard(redis_url, clock=clock)
    guard.tools("reboot").quota(1, 0.05).rate_limit("20/second", burst=1)
    while decision := await guard.authorize("reboot"):
        pass
    await asyncio.sleep(decision.retry_after + 0.001)
    assert await guard.authorize("reboot")


async def test_names_and_shadow_mode_keep_counts_apart(redis_url, make_guard, codes):
    for options in {}, {"shadow": True}, {"name": "default+shadow"}, {"name": "default:"}:
        guard = make_guard(redis_url, **options)
        guard.tools("reboot").quota(1, "day")
        assert await codes(guard, 2) == [YES, NO]


def test_one_guard_serves_event_loops_in_several_threads(url, codes):
    guard = Guard(storage=url, storage_timeout=30)
    guard.tools("reboot").quota(30, "day")

    async def work():
        async with guard:
            return await codes(guard, 25)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        verdicts = [
            code for each in pool.map(lambda _: asyncio.run(work()), range(4)) for code in each
        ]
    assert sorted(verdicts) == [YES] * 30 + [NO] * 70


_LOOPS_AND_FORKS = """
import asyncio, gc, os, sys, warnings
from mcpguard import Guard

warnings.simplefilter("ignore")  # it is about a guard that is never closed
guard = Guard(storage=sys.argv[1], storage_timeout=30, audit=lambda event: None)
guard.tools("reboot").quota(100, "day")

async def work(calls):
    return sum([bool(await guard.authorize("reboot")) for _ in range(calls)])

def sockets():
    gc.collect()
    return len(os.listdir("/dev/fd"))

admitted, before = asyncio.run(work(1)), sockets()
admitted += sum(asyncio.run(work(1)) for _ in range(9))
assert sockets() == before

with asyncio.Runner() as parent:
    admitted += parent.run(work(1))
    for _ in range(3):
        if os.fork() == 0:
            os._exit(asyncio.run(work(50)))
    admitted += parent.run(work(50))
print(admitted + sum(os.waitstatus_to_exitcode(os.wait()[1]) for _ in range(3)))
"""


def test_one_guard_serves_one_loop_after_another_and_forked_children(redis_url):
    assert python("-c", _LOOPS_AND_FORKS, redis_url) == "100\n"
