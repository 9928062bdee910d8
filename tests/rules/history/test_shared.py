"""History in shared storage: several guards and processes, a Cluster, and outages."""

import contextlib
import json
import sqlite3
import subprocess
import sys

import pytest

from mcpguard import After, Guard
from rules.history.calls import MISSING, REFUNDED, SNAPSHOT, call

DOWN = "storage_unavailable"
READ = After("read", "day", same="args.to", same_from="result.from")

WORKERS = """
import asyncio, json, multiprocessing, sys
from mcpguard import After, Guard, PolicyViolation

async def main(storage, tool, times):
    async with Guard(storage=storage, storage_timeout=60, audit=lambda event: None) as guard:
        guard.tools("refund").deny_if(After("refund", "day", same="args.order"))
        guard.tools("delete").require(After("snapshot", "hour", same="args.order"))

        async def run(arguments):
            if tool == "snapshot" and arguments["order"] % 2:
                raise OSError
            return arguments["order"]

        all_ready.wait(60)
        calls = [guard.call(tool, {"order": n % 4}, run) for n in range(int(times))]
        ends = await asyncio.gather(*calls, return_exceptions=True)
        refusals = {end.decision.code for end in ends if isinstance(end, PolicyViolation)}
        return [end for end in ends if isinstance(end, int)], list(refusals)

def work(_):
    return asyncio.run(main(*sys.argv[2:]))

# The workers are forked, so that the package is imported only once.
count, fork = int(sys.argv[1]), multiprocessing.get_context("fork")
all_ready = fork.Barrier(count)
with fork.Pool(count) as pool:
    print(json.dumps(pool.map(work, range(count), chunksize=1)))
"""


@pytest.fixture(
    params=["sqlite", *(pytest.param(k, marks=pytest.mark.redis) for k in ("redis", "cluster"))]
)
def storage(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/marks.db"
    return request.getfixturevalue(f"{request.param}_url")


def in_processes(count, storage, tool, times):
    """The orders for which the tool succeeded, and the codes of the refusals."""
    command = [sys.executable, "-c", WORKERS, str(count), storage, tool, str(times)]
    reports = json.loads(subprocess.check_output(command))
    return sorted(n for ran, _ in reports for n in ran), {c for _, codes in reports for c in codes}


@pytest.mark.slow
def test_four_processes_refund_each_order_once(storage):
    assert in_processes(4, storage, "refund", 52) == ([0, 1, 2, 3], {"denied"})


@pytest.mark.slow
def test_what_failed_in_one_process_permits_nothing_in_another(storage):
    assert in_processes(1, storage, "snapshot", 4) == ([0, 2], set())
    assert in_processes(1, storage, "delete", 4) == ([0, 2], {MISSING})


async def test_guards_of_one_name_share_marks_and_each_writes_what_its_rules_ask(make):
    first, second, bare, other = make(), make(), make(), make(name="other")
    for guard in first, second, other:
        guard.tools("delete").require(SNAPSHOT)
    await call(first, "snapshot", vmid=1)
    await call(bare, "snapshot", vmid=2)
    assert [await call(second, "delete", vmid=vmid) for vmid in (1, 2)] == ["ok", MISSING]
    assert await call(other, "delete", vmid=1) == MISSING


@pytest.mark.parametrize("decorated", [False, True])
async def test_global_marks_are_charged_with_a_callers_own_limit(make, decorated):
    guard, once = make(), After("refund", "day", same="args.order", scope="global")
    guard.tools("refund").quota(5, "day")

    async def refund(order): ...

    if decorated:
        refund = guard.deny_if(once)(refund)
    else:
        guard.when(once).tools("refund").deny()
    codes = [await call(guard, "refund", None, {"caller": who}, order=1) for who in "abcdef"]
    assert codes == ["ok", *["denied"] * 5]


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def breakable(request, tmp_path):
    """A storage, and a function that gives an outage of it."""
    if request.param == "redis":
        server = request.getfixturevalue("start_redis")()
        return server.url, server.stopped

    @contextlib.contextmanager
    def locked():
        with contextlib.closing(sqlite3.connect(tmp_path / "marks.db", timeout=30)) as database:
            database.execute("BEGIN EXCLUSIVE")
            yield

    return f"sqlite:///{tmp_path}/marks.db", locked


@pytest.mark.parametrize("mode", ["deny", "allow", "local"])
async def test_an_outage_forgets_nothing_that_narrows(breakable, mode):
    storage, outage = breakable

    def with_rules(timeout):
        guard = Guard(storage=storage, on_storage_error=mode, storage_timeout=timeout)
        guard.tools("refund").deny_if(REFUNDED)
        guard.tools("send").deny_if(READ)
        guard.tools("delete").require(SNAPSHOT)
        return guard

    async with with_rules(30) as steady, with_rules(0.2) as guard:
        await call(steady, "refund", order=1)
        with outage():
            assert await call(guard, "refund", order=2) == DOWN
            assert await call(guard, "refund", order=1) in (DOWN, "denied")
            assert await call(guard, "send", to="ann") == DOWN
            decision = await guard.authorize("read")
            assert (decision.code, "history" in decision.message) == (DOWN, True)
            assert await call(guard, "snapshot", vmid=1) == "ok"
            assert await call(guard, "delete", vmid=1) in (DOWN, MISSING)
        assert await call(steady, "refund", order=1) == "denied"


@pytest.mark.slow
async def test_a_result_that_an_outage_kept_from_being_recorded_matches_every_value(
    breakable, logged
):
    storage, outage = breakable
    other = Guard(storage=storage, storage_timeout=30)
    async with Guard(storage=storage, storage_timeout=3) as guard, other:
        for each in guard, other:
            each.tools("send").deny_if(READ)
        with contextlib.ExitStack() as stack:

            async def read(arguments):
                stack.enter_context(outage())
                return {"from": "x@evil"}

            assert await guard.call("read", {}, read) == {"from": "x@evil"}
        assert len(logged("history_not_written")) == 1
        assert not await other.authorize("send", {"to": "ann"})
