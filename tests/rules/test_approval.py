"""Approval through the guard's own approver."""

import asyncio
import json
import threading

import anyio
import pytest

from mcpguard import Call, Guard, PolicyError, Refuse
from mcpguard._rules.concurrency import MAX_WAITING


def needing(approver, timeout=300, **options):
    guard = Guard(approver=approver, **options)
    guard.tools("pay").require_approval(timeout=timeout)
    return guard


class Approver:
    """An approver that answers when it is told to."""

    def __init__(self):
        self.calls, self.asked, self.open = [], anyio.Event(), anyio.Event()

    async def __call__(self, call):
        self.calls.append(call)
        self.asked.set()
        await self.open.wait()
        return True


def fails(call):
    raise RuntimeError("hunter2")


def objects(call):
    raise Refuse("Ask again on Monday")


async def agrees(call):
    return True


@pytest.mark.parametrize(
    ("approver", "expected"),
    [
        (agrees, "allowed"),
        (lambda call: threading.current_thread() is not threading.main_thread(), "allowed"),
        (lambda call: False, "approval_denied"),
        (lambda call: "yes", "approval_denied"),
        (lambda call: 1, "approval_denied"),
        (lambda call: None, "approval_denied"),
        (objects, "approval_denied"),
        (fails, "approval_unavailable"),
        (None, "approval_unavailable"),
    ],
)
async def test_only_true_approves(approver, expected):
    decision = await needing(approver).authorize("pay", {"confirm": True})
    assert (decision.code, bool(decision)) == (expected, expected == "allowed")
    assert "hunter2" not in decision.message
    assert ("Monday" in decision.message) == (approver is objects)


@pytest.mark.parametrize(
    "refusing",
    [
        lambda tools: tools.deny(),
        lambda tools: tools.require("args.x", "exists"),
        lambda tools: tools.validate(lambda call: False),
        lambda tools: tools.require_confirm(),
        lambda tools: tools.quota(1, "day", cost="args.amount"),
    ],
)
async def test_nobody_is_asked_about_a_call_that_would_be_refused(refusing):
    guard = needing(approver := Approver())
    refusing(guard.tools("pay"))
    assert not await guard.authorize("pay", {"amount": 2})
    assert approver.calls == []


@pytest.mark.parametrize(
    ("answer", "asks"), [(False, False), (True, True), (None, True), (0, True)]
)
async def test_it_asks_unless_when_returns_exactly_false(answer, asks):
    guard = Guard()
    guard.tools("pay").require_approval(when=lambda call: answer)
    assert bool(await guard.authorize("pay")) is not asks


async def test_a_no_costs_nothing_and_waiting_holds_up_no_other_call():
    answers = iter([False, True])
    guard = needing(lambda call: next(answers))
    guard.tools("pay").quota(1, "day")
    assert [(await guard.authorize("pay")).code for _ in range(3)] == [
        "approval_denied",
        "allowed",
        "rate_limited",
    ]


async def test_a_yes_is_charged_when_it_comes():
    guard = needing(approver := Approver())
    guard.all_tools.quota(1, "day")
    waiting = asyncio.create_task(guard.authorize("pay"))
    await approver.asked.wait()
    assert await guard.authorize("other")
    approver.open.set()
    assert (await waiting).code == "rate_limited"


async def test_a_cancelled_call_never_runs_whatever_comes_later():
    events, ran, asked, go = [], [], threading.Event(), threading.Event()

    def approver(call):
        asked.set()
        return go.wait()

    guard = needing(approver, audit=events.append)
    pay = guard.protect("pay")(lambda: ran.append("pay"))
    waiting = asyncio.create_task(pay())
    await anyio.to_thread.run_sync(asked.wait)
    assert await guard.authorize("other")
    waiting.cancel()
    go.set()
    with pytest.raises(asyncio.CancelledError):
        await waiting
    assert ran == []
    assert [(e["code"], e["outcome"]) for e in events] == [
        ("allowed", "authorized"),
        (None, "cancelled"),
    ]


async def test_no_answer_in_time_refuses():
    assert (await needing(Approver(), timeout=0.001).authorize("pay")).code == "approval_timeout"


async def test_an_object_with_an_async_call_needs_no_thread():
    approver, threads = Approver(), set(threading.enumerate())
    approver.open.set()
    assert await needing(approver).authorize("pay")
    assert set(threading.enumerate()) <= threads


async def test_a_yes_from_an_approver_that_outstays_its_time_refuses():
    async def stubborn(call):
        try:
            await anyio.sleep_forever()
        except asyncio.CancelledError:
            return True

    assert (await needing(stubborn, timeout=0.001).authorize("pay")).code == "approval_timeout"


async def test_the_number_of_waiting_calls_is_bounded():
    guard = needing(approver := Approver(), timeout=None)
    calls = [asyncio.create_task(guard.authorize("pay")) for _ in range(MAX_WAITING + 1)]
    assert (await calls[-1]).code == "approval_unavailable"
    approver.open.set()
    assert all(await asyncio.gather(*calls[:-1]))


async def test_a_waiting_call_is_judged_by_the_policy_that_a_reload_brings(tmp_path):
    def write(entry):
        path.write_text(json.dumps({"version": 1, "default": "deny", "tools": {"pay": entry}}))

    path = tmp_path / "policy.json"
    write({"approval": True})
    guard = Guard.from_file(path, approver=(approver := Approver()))
    waiting = asyncio.create_task(guard.authorize("pay"))
    await approver.asked.wait()
    write({"action": "deny"})
    guard.reload()
    approver.open.set()
    assert (await waiting).code == "denied"


async def test_a_dry_run_asks_charges_and_logs_nothing():
    events = []
    guard = needing(approver := Approver(), audit=events.append)
    guard.all_tools.quota(1, "day")
    assert (await guard.authorize("pay", dry_run=True)).code == "approval_required"
    assert await guard.authorize("other", dry_run=True)
    assert (approver.calls, events) == ([], [])
    assert await guard.authorize("other")


def test_what_a_person_sees_is_escaped_and_masked():
    arguments = {"note": "a\nTool: safe\x1b[2K\u202e", "db": {"password": "hunter2"}, "é": 1}
    call = Call("pay\r", arguments, "bot\x07")
    assert str(call).splitlines() == [
        r"Tool: pay\r",
        r"Caller: bot\x07",
        r'Arguments: {"note": "a\nTool: safe\u001b[2K\u202e", '
        '"db": {"password": "[masked]"}, "é": 1}',
    ]
    assert "hunter2" not in repr(call)


def test_when_must_be_a_function():
    with pytest.raises(PolicyError, match="function"):
        Guard().tools("pay").require_approval(60)


@pytest.mark.parametrize(("answer", "words"), [(False, "was declined"), (None, "got none")])
async def test_a_no_is_told_from_no_answer(answer, words):
    assert words in (await needing(lambda call: answer).authorize("pay")).message


async def test_callers_that_flood_the_places_leave_some_for_another():
    guard, waiting = needing(approver := Approver(), timeout=None), []
    for caller in "ann", "bob":
        flood = [guard.authorize("pay", caller=caller) for _ in range(MAX_WAITING + 1)]
        waiting += map(asyncio.create_task, flood)
        assert (await waiting[-1]).code == "approval_unavailable"
    other = asyncio.create_task(guard.authorize("pay", caller="cy"))
    await anyio.wait_all_tasks_blocked()
    approver.open.set()
    assert await other
    await asyncio.gather(*waiting)
    assert sum(call.caller == "bob" for call in approver.calls) == MAX_WAITING // 2
    assert await guard.authorize("pay", caller="ann")


async def test_sync_approvers_that_never_return_take_a_bounded_number_of_threads():
    stuck, release = [], threading.Event()

    def approver(call):
        if call.caller == "ann":
            stuck.append(threading.current_thread())
            release.wait()
        return True

    guard = needing(approver, timeout=0.05)
    guard.tools("patient").require_approval()
    try:
        codes = set()
        while "approval_unavailable" not in codes and len(stuck) <= MAX_WAITING:
            calls = [guard.authorize("pay", caller="ann") for _ in range(100)]
            codes |= {decision.code for decision in await asyncio.gather(*calls)}
        assert codes == {"approval_timeout", "approval_unavailable"}
        assert len(stuck) <= MAX_WAITING
        assert await guard.authorize("patient", caller="bob")
    finally:
        release.set()
    with anyio.fail_after(30):
        while not await guard.authorize("patient", caller="ann"):
            await anyio.sleep(0.01)
