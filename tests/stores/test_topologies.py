"""Redis Cluster and Sentinel, and their failovers."""

import asyncio
import gc
import json

import pytest

from mcpguard import Guard, PolicyError
from redis_servers import cluster_is_up, start_cluster, wait_until

YES, NO, DOWN = "allowed", "rate_limited", "storage_unavailable"
CALLERS = [f"agent-{number}" for number in range(30)]


async def each_caller(guard):
    decisions = await asyncio.gather(*(guard.authorize("reboot", caller=c) for c in CALLERS))
    return {decision.code for decision in decisions}


@pytest.fixture
def settled(clock, jump):
    """Calls until the storage answers them all, while time-outs and pauses fly by."""

    async def settle(guard):
        for _ in range(60):
            clock.advance(60)
            calls = asyncio.create_task(each_caller(guard))
            while not (await asyncio.wait([calls], timeout=0.2))[0]:
                await jump(5.1)
            if DOWN not in calls.result():
                return calls.result()
        pytest.fail("the guard did not recover")

    return settle


@pytest.mark.parametrize(("scope", "shards"), [("caller", 3), ("global", 1), ("session", 1)])
async def test_counts_spread_over_the_shards_while_all_are_by_caller(
    cluster_url, cluster_nodes, make_guard, scope, shards
):
    guard = make_guard(cluster_url, name="{a}")
    guard.tools("reboot").quota(1, "day").quota(100, "hour", scope=scope)
    assert [await each_caller(guard), await each_caller(guard)] == [{YES}, {NO}]
    assert sum(node.client.dbsize() > 0 for node in cluster_nodes) == shards


async def test_a_change_that_would_move_every_count_is_refused(cluster_url, make_guard, tmp_path):
    def write(*scopes):
        limits = [{"max": 1, "window": "day", "scope": scope} for scope in scopes]
        tools = {"reboot": {"limits": limits[:1]}, "other": {"limits": limits}}
        path.write_text(json.dumps({"version": "1", "default": "allow", "tools": tools}))

    path = tmp_path / "policy.json"
    write("caller")
    guard = make_guard(cluster_url, path)
    assert await each_caller(guard) == {YES}
    guard.reload()
    write("caller", "global")
    for change in guard.reload, lambda: guard.tools("x").quota(1, "day", scope="global"):
        with pytest.raises(PolicyError, match="restart"):
            change()
    assert await each_caller(guard) == {NO}


async def test_a_standalone_server_takes_that_change(redis_url, make_guard):
    guard = make_guard(redis_url)
    guard.tools("reboot").quota(1, "day")
    assert await each_caller(guard) == {YES}
    guard.tools("other").quota(1, "day", scope="global")
    assert await each_caller(guard) == {NO}


@pytest.fixture
def collected():
    yield
    gc.collect()


# When a Cluster changes, redis-py 7 leaves its old connections to the garbage collector.
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.slow
async def test_a_cluster_is_followed_through_a_hung_shard_and_a_restart(
    collected, start_redis, clock, settled
):
    url, (first, *others, replica) = start_cluster(start_redis, replicas=1)
    guard = Guard(storage=url, storage_timeout=30, clock=clock)
    guard.tools("reboot").quota(1, "day")
    assert await each_caller(guard) == {YES}
    wait_until(lambda: replica.client.dbsize() == first.client.dbsize())
    with first.stopped():
        replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        assert await settled(guard) == {NO}
    for node in first, *others, replica:
        node.kill()
    assert await each_caller(guard) == {DOWN}
    for node in *others, replica:
        node.start()
    wait_until(lambda: all(cluster_is_up(node) for node in (*others, replica)))
    await settled(guard)
    assert await each_caller(guard) == {NO}
    await guard.aclose()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize(("mode", "uncounted"), [("deny", DOWN), ("allow", YES)])
async def test_a_dead_shard_is_no_outage_for_the_others(
    collected, start_redis, clock, mode, uncounted
):
    url, nodes = start_cluster(start_redis)
    for node in nodes:  # or the Cluster would soon declare itself down as a whole
        node.client.config_set("cluster-node-timeout", 600_000)
    async with Guard(storage=url, storage_timeout=30, clock=clock, on_storage_error=mode) as guard:
        guard.tools("reboot").quota(1, "day", counter="c")
        assert await each_caller(guard) == {YES}
        lost = nodes[0].client.dbsize()
        nodes[0].kill()
        codes = [(await guard.authorize("reboot", caller=caller)).code for caller in CALLERS]
    assert (codes.count(uncounted), codes.count(NO)) == (lost, len(CALLERS) - lost)


@pytest.fixture
def watched(start_redis):
    """A master, its replica and a Sentinel, all with one password."""
    login = {"password": "p@ss"}
    master = start_redis("repl-diskless-sync-delay 0", **login)
    replica = start_redis(f"replicaof 127.0.0.1 {master.port}", "masterauth p@ss", **login)
    wait_until(lambda: replica.client.info()["master_link_status"] == "up")
    watch = f"monitor main 127.0.0.1 {master.port} 1", "auth-pass main p@ss"
    sentinel = start_redis(*(f"sentinel {w}" for w in watch), flags=["--sentinel"], **login)
    return master, replica, sentinel


@pytest.mark.slow
async def test_a_sentinel_failover_from_a_hung_master_keeps_the_counts(
    watched, start_redis, make_guard, clock, settled
):
    master, replica, sentinel = watched
    hung = start_redis(flags=["--sentinel"])
    url = f"redis+sentinel://:p%40ss@127.0.0.1:{hung.port},127.0.0.1:{sentinel.port}/main"
    guard = make_guard(url, clock=clock)
    guard.tools("reboot").quota(1, "day")
    with hung.stopped():
        await settled(guard)
        wait_until(lambda: replica.client.dbsize() == 2 * len(CALLERS))  # a count has two keys
        wait_until(
            lambda: (
                [r["master-link-status"] for r in sentinel.client.sentinel_slaves("main")] == ["ok"]
            )
        )
        with master.stopped():
            sentinel.client.execute_command("SENTINEL", "FAILOVER", "main")
            wait_until(lambda: sentinel.client.sentinel_master("main")["port"] == replica.port)
            assert await settled(guard) == {NO}
            assert await guard.authorize("reboot", caller="newcomer")
    assert replica.client.dbsize() == 2 * (len(CALLERS) + 1)
