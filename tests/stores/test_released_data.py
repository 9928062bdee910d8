"""Counts, a slot and history that the previous release really wrote. The samples are frozen.

Under `released-policy.json`, "ann" called each limited tool twice with the id 7, and then
`backup_a`, `backup_b`, `refund` and `read`. The process died inside `migrate`.
"""

import json
import shutil
from pathlib import Path

import pytest

from stores.calls import BUSY, YES, admitted, call

SAMPLES = Path(__file__).parent / "samples"
POLICY = SAMPLES / "released-policy.json"


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def anywhere(request):
    url, clock = (request.getfixturevalue(f"{request.param}_{part}") for part in ("url", "clock"))
    sample = json.loads((SAMPLES / "released-redis.json").read_text())
    clock.advance(sample["time"] - clock())
    if request.param == "sqlite":
        shutil.copyfile(SAMPLES / "released.sqlite", request.getfixturevalue("sqlite_file"))
    else:
        client = request.getfixturevalue("redis_server").client
        for key, value in sample["keys"].items():
            client.set(key, bytes.fromhex(value))
            client.hset("expiries", key, 10**15)
    return url, clock


@pytest.fixture
def guard(make_guard, anywhere):
    return make_guard(anywhere[0], POLICY)


async def test_its_counts_go_on(guard):
    assert [usage.remaining for usage in await guard.usage("reboot", caller="ann")] == [1, 3]
    for tool in "reboot", "start", "stop", "create", "list_vms", "clone":
        assert await admitted(guard, 3, tool=tool, id=7) == 1, tool


async def test_once_charged_again_its_counts_outlive_a_change(guard, make_guard, anywhere):
    assert await call(guard, "list_vms") == YES
    raised = make_guard(anywhere[0])
    raised.tools("list_*").quota(5, "day")
    assert await admitted(raised, tool="list_vms") == 2


async def test_its_slot_is_held_until_its_lease_lapses(guard, time):
    assert await call(guard, "migrate") == BUSY
    time.advance(20)
    assert await call(guard, "migrate") == YES


async def test_its_history_goes_on(guard, time):
    async def codes(number):
        return [await call(guard, tool, id=number) for tool in ("delete", "refund", "send")]

    assert await codes(7) == [YES, "denied", "denied"]
    assert await codes(8) == ["prerequisite_missing", YES, YES]
    time.advance(86_400)
    assert await codes(7) == ["prerequisite_missing", "denied", YES]
