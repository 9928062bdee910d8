"""`reset_usage(history=True)` and `usage --reset --history`."""

import asyncio

from mcpguard import After, Guard
from rules.history.calls import REFUNDED, call


async def test_it_forgets_only_what_restricts_this_call(make, logged):
    guard = make()
    guard.tools("refund").deny_if(REFUNDED)
    guard.tools("send").deny_if(After("read_*", "day"))
    guard.tools("deploy").deny_if(After("migrate", "day"))
    guard.tools("delete").require(After("read_mail", "day"))
    for tool in "read_mail", "read_mail", "read_page", "migrate":
        await call(guard, tool)
    for order in 1, 2:
        await call(guard, "refund", order=order)
    await call(guard, "read_mail", options={"caller": "bob"})

    await guard.reset_usage("send")
    assert await call(guard, "send") == "denied"
    await guard.reset_usage("send", history=True)
    await guard.reset_usage("refund", {"order": 1}, history=True)
    assert [await call(guard, tool) for tool in ("send", "deploy", "delete")] == [
        "ok",
        "denied",
        "ok",
    ]
    assert [await call(guard, "refund", order=order) for order in (1, 2)] == ["ok", "denied"]
    assert await call(guard, "send", options={"caller": "bob"}) == "denied"
    assert len(logged("history_forgotten")) == 2


async def test_it_forgets_a_call_whose_values_could_not_be_read(make):
    guard = make()
    guard.tools("send").deny_if(After("read", "day", same="args.to", same_from="result.sender"))
    await call(guard, "read", OSError())
    assert await call(guard, "send", to="ann") == "denied"
    await guard.reset_usage("send", {"to": "ann"}, history=True)
    assert await call(guard, "send", to="ann") == "ok"


def test_the_command_forgets_what_restricts_everyone_only_with_shared(run, policy):
    once = {"after": "refund", "window": "day", "scope": "global"}
    path, storage = policy({"refund": {"deny_if": [{"conditions": [once]}]}}), "sqlite:///s.db"

    async def refund():
        async with Guard.from_file(path, storage=storage) as guard:
            return await call(guard, "refund")

    assert asyncio.run(refund()) == "ok"
    reset = "usage", path, "--storage", storage, "--history"
    assert run(*reset).exit_code == 2
    assert "Not forgotten without --shared" in run(*reset, "--reset").stderr
    assert asyncio.run(refund()) == "denied"
    assert run(*reset, "--reset", "--shared").exit_code == 0
    assert asyncio.run(refund()) == "ok"
