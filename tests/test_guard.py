"""The Guard's own options and methods."""

import dataclasses
import json
import multiprocessing
import threading

import anyio
import pytest

import mcpguard
from mcpguard import Guard, PolicyError


def write(path, default="allow", **tools):
    path.write_text(json.dumps({"version": "1", "default": default, "tools": tools}))
    return path


def daily(amount, **more):
    return {"limits": [{"max": amount, "window": "day", **more}]}


def test_the_public_names():
    names = """After Approval Block Call Caller Decision Decorator Finding Guard PolicyError
        PolicyViolation Refuse Result Section TokenBucket Tools Usage"""
    assert [name for name in dir(mcpguard) if name[0] != "_"] == mcpguard.__all__ == names.split()


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"default": "dney"}, PolicyError),
        ({"on_storage_error": "ignore"}, PolicyError),
        ({"name": ""}, PolicyError),
        ({"storage_timeout": 0}, PolicyError),
        ({"max_counts": "10"}, PolicyError),
        ({"shadow": "false"}, TypeError),
        ({"approver": True}, TypeError),
        ({"clock": 0}, TypeError),
    ],
)
def test_a_bad_option_is_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        Guard(**options)


def test_a_files_default_cannot_be_overridden():
    with pytest.raises(TypeError, match="default"):
        Guard.from_dict({"version": 1, "default": "deny"}, default="allow")


async def test_a_decision_is_frozen_and_holds_what_to_forward():
    guard = Guard()
    guard.tools("a").require_confirm()
    decision = await guard.authorize(
        "a", {"n": 1, "confirm": True}, schema={"properties": {"n": {}}}
    )
    assert (decision.allowed, decision.code, decision.arguments) == (True, "allowed", {"n": 1})
    with pytest.raises(dataclasses.FrozenInstanceError):
        decision.allowed = False


async def test_who_is_calling():
    events = []
    guard = Guard(audit=events.append)
    with guard.as_caller("ann"):
        await guard.authorize("a")
        await guard.authorize("a", caller="bob")
    await guard.authorize("a")
    assert [event["caller"] for event in events] == ["ann", "bob", "anonymous"]
    assert {(await guard.authorize("a", caller=bad)).code for bad in ("", 7)} == {"guard_error"}
    with pytest.raises(PolicyError), guard.as_caller(""):
        pytest.fail("it was taken for a name")


async def test_a_clock_that_fails_refuses_the_call():
    guard = Guard(clock=lambda: 1 / 0)
    guard.tools("a").quota(1, "day")
    assert (await guard.authorize("a")).code == "guard_error"


async def test_shadow_decisions_allow_and_carry_the_would_be_code():
    guard = Guard(shadow=True, approver=pytest.fail)
    guard.tools("a").quota(1, "day")
    guard.tools("b").require_approval()
    decisions = [await guard.authorize(tool, {"n": 1}) for tool in "aab"]
    assert [d.code for d in decisions] == ["allowed", "rate_limited", "approval_required"]
    assert all(d.allowed and d.shadow and d.arguments == {"n": 1} for d in decisions)


async def test_a_reload_keeps_counts_and_rules_from_code(tmp_path):
    path = write(tmp_path / "p.json", same=daily(1), named=daily(2, counter="n"), gone=daily(1))
    guard = Guard.from_file(path)
    guard.tools("coded").deny()
    decorated = guard.deny()(lambda: None)
    assert all([await guard.authorize(tool) for tool in ("same", "named", "gone")])
    write(path, new={"action": "deny"}, named=daily(1, counter="n"), same=daily(1))
    guard.reload()
    codes = [
        (await guard.authorize(tool)).code for tool in ("same", "named", "gone", "new", "coded")
    ]
    assert codes == ["rate_limited", "rate_limited", "allowed", "denied", "denied"]
    with pytest.raises(mcpguard.PolicyViolation):
        await decorated()


async def test_a_reload_reaches_a_decorated_function(tmp_path):
    guard = Guard.from_file(path := write(tmp_path / "p.json"))
    act = guard.protect("act")(lambda: "done")
    assert await act() == "done"
    write(path, "deny")
    guard.reload()
    with pytest.raises(mcpguard.PolicyViolation):
        await act()


@pytest.mark.parametrize("content", ["", '{"version": "1", "default": "al', None])
async def test_a_failed_reload_keeps_the_old_policy(tmp_path, content):
    guard = Guard.from_file(path := write(tmp_path / "p.json", "deny", a={}))
    path.unlink() if content is None else path.write_text(content)
    with pytest.raises(PolicyError):
        guard.reload()
    assert [bool(await guard.authorize(tool)) for tool in "ab"] == [True, False]


def test_a_reload_needs_a_file():
    with pytest.raises(PolicyError, match="from_file"):
        Guard().reload()


def test_no_call_sees_half_of_a_policy(tmp_path):
    """Each policy refuses the call. The default of one with the other's rules would not."""
    guard, done = Guard.from_file(path := write(tmp_path / "p.json", "deny")), threading.Event()

    def reload():
        for _ in range(50):
            write(path, "allow", a={"action": "deny"})
            guard.reload()
            write(path, "deny")
            guard.reload()
        done.set()

    async def call():
        codes = {(await guard.authorize("a", dry_run=True)).code}
        while not done.is_set() and thread.is_alive():
            codes.add((await guard.authorize("a", dry_run=True)).code)
            await anyio.lowlevel.checkpoint()
        return codes

    (thread := threading.Thread(target=reload)).start()
    assert anyio.run(call) == {"denied"}
    thread.join()
    assert done.is_set()


def test_tools_needs_a_name():
    with pytest.raises(PolicyError, match="needs a name"):
        Guard().tools()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_can_edit_the_policy_though_a_thread_was_editing_it_at_the_fork(tmp_path):
    guard = Guard.from_file(write(tmp_path / "p.json", a={"action": "deny"}))
    editing, forked = threading.Event(), threading.Event()

    def stall():
        editing.set()
        forked.wait()
        return int

    def in_child():
        guard.tools("b").deny()
        guard.reload()
        assert [bool(anyio.run(guard.authorize, tool)) for tool in "abc"] == [False, False, True]

    # An annotation is evaluated in the middle of the edit that a decorator makes.
    scope = {"stall": stall}
    exec("def slow(n: 'stall()'): ...", scope)
    (thread := threading.Thread(target=guard.deny(), args=[scope["slow"]])).start()
    editing.wait()
    (child := multiprocessing.get_context("fork").Process(target=in_child)).start()
    forked.set()
    thread.join()
    child.join(20)
    child.kill()
    assert child.exitcode == 0
