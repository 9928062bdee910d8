"""Several processes, and an operator who answers, blocks and kills at random."""

import contextlib
import json
import random
import subprocess
import sys
import time
from collections import Counter

import anyio
import pytest

from mcpguard import Guard
from operating import worker

TURNS = 120


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
async def test_no_call_runs_unapproved_or_blocked(request, tmp_path, kind):
    storage = (
        f"sqlite:///{tmp_path}/s.db" if kind == "sqlite" else request.getfixturevalue("redis_url")
    )
    rng, log = random.Random(kind), tmp_path / "ran"
    log.touch()
    approved, blocked = set(), []

    def start():
        return subprocess.Popen([sys.executable, worker.__file__, storage, log, str(rng.random())])

    def ran(tool):
        lines = log.read_text().split("\n")[:-1]
        return [tuple(fields) for name, *fields in map(json.loads, lines) if name == tool]

    async def answer():
        # Order 0 is never approved. An approval counts from before it is sent.
        for each in await guard.approvals():
            if rng.random() < 0.5:
                order = each.arguments["order"]
                says_yes = order != 0 and rng.random() < 0.8
                if says_yes:
                    approved.add((each.caller, order, each.id))
                with contextlib.suppress(LookupError):
                    await guard.answer(each.id, says_yes)

    async def block_for_a_while():
        caller = rng.choice([*worker.CALLERS, None])
        await guard.block(caller)
        since = time.time()
        while time.time() < since + 1.5:
            await answer()
            await anyio.sleep(0.05)
        blocked.append((caller, since, time.time()))
        await guard.unblock(caller)

    workers = [start() for _ in range(3)]
    try:
        async with Guard(storage=storage, storage_timeout=30) as guard:
            with anyio.fail_after(240):
                turn = 0
                while turn < TURNS or len(ran("pay")) < 30:
                    await answer()
                    await anyio.sleep(0.03)
                    turn += bool(ran("pay"))
                    if turn % 40 == 10 and turn < TURNS:
                        await block_for_a_while()
                    if turn % 30 == 25 and turn < TURNS:
                        victim = workers.pop(rng.randrange(3))
                        victim.kill()
                        victim.wait()
                        workers.append(start())
                assert [each.poll() for each in workers] == [None] * 3
    finally:
        for each in workers:
            each.kill()
            each.wait()

    assert Counter(ran("pay")) <= Counter((caller, order) for caller, order, _ in approved)
    for caller, since, until in blocked:
        looks = [(made_at, ran_at) for who, made_at, ran_at in ran("look") if caller in (None, who)]
        assert not [look for look in looks if since + 1 < look[0] and look[1] < until]
