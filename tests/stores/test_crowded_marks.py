"""History with more tools, or more calls under way, than one mark has room for."""

import pytest

from mcpguard import After
from stores.calls import YES, call, start


@pytest.fixture
def guard(make_guard, anywhere):
    return make_guard(anywhere[0], clock=anywhere[1])


async def test_what_has_expired_takes_no_room_and_what_has_not_stays(guard, time):
    guard.tools("report").require(After("get_*", "minute"))
    guard.tools("delete").require(After("backup", "minute"))
    guard.tools("deploy").require(After("login", "day"))
    assert await call(guard, "login") == YES
    for number in range(140):
        assert await call(guard, f"get_{number}") == YES
        time.advance(50)
    assert await call(guard, "delete") == "prerequisite_missing"
    for tool in "backup", "delete", "report", "deploy":
        assert await call(guard, tool) == YES


async def test_a_short_restriction_does_not_cut_a_long_one_short(guard, time):
    guard.tools("send").deny_if(After("read", "day"))
    guard.tools("post").deny_if(After("get_*", "minute"))
    await call(guard, "read")
    for number in range(70):
        time.advance(50)
        await call(guard, f"get_{number}")
    time.advance(60)
    assert [await call(guard, tool) for tool in ("post", "send")] == [YES, "denied"]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("reads", [65, 80])
async def test_a_restriction_on_every_value_ends_with_the_last_read(guard, time, reads, order):
    guard.tools("send").deny_if(After("read", "day", same="args.id", same_from="result.id"))
    running = []
    for number in range(reads):
        running.append(await start(guard, "read", id=number))
        time.advance(0.001)
    for finish in running[::order]:
        assert await call(guard, "send", id=999) == "denied"
        assert await finish() == YES
    assert [await call(guard, "send", id=n) for n in (999, 0, 64)] == [YES, "denied", "denied"]
