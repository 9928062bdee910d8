"""`approver="inbox"`, `approvals` and `answer`."""

import asyncio
import functools
import json

import pytest
from pydantic import SecretStr

import ways
from items import calls
from mcpguard import Call, Guard
from mcpguard._rules.inbox import requests
from operating.steps import code, leave_request, pending, unanswered

PENDING, DENIED = "approval_pending", "approval_denied"
OVER = {"path": "args.amount", "op": "gt"}
TWO_RULES = {
    "version": "1",
    "default": "allow",
    "tools": {
        "pay": {"approval": {"conditions": [OVER | {"value": 10}], "timeout": None}},
        "p*": {"approval": {"conditions": [OVER | {"value": 10_000}], "timeout": None}},
    },
}


@pytest.fixture
def asking(make, events):
    """Makes guards on one storage, whose every call needs approval."""

    def guard(timeout=None, **options):
        guard = make(approver="inbox", audit=events.append, **options)
        guard.all_tools.require_approval(timeout=timeout)
        return guard

    return guard


@pytest.fixture
def inbox(open_guard):
    """A guard in memory, with no rule yet."""
    return open_guard("memory://", approver="inbox")


@ways.each_way
async def test_a_call_waits_for_an_answer_from_another_guard(asking, make, events, way):
    guard, operator = asking(), make()
    schema = {"type": "object", "properties": {"amount": {}}}
    async with way(guard, ["pay"], schema) as call:
        for approved, verdict in (True, ways.ALLOWED), (False, (DENIED, None)):
            waiting = asyncio.ensure_future(call("pay", {"amount": 20}))
            (request,) = await pending(operator)
            assert (request.tool, request.caller) == ("pay", "ann")
            assert request.arguments == {"amount": 20}
            await operator.answer(request.id, approved)
            assert await waiting == verdict
    assert [event.get("approved") for event in events] == [True, None]


async def test_the_same_call_joins_its_request_and_no_other_call_does(asking, clock):
    guard = asking()
    first = await leave_request(guard, a=1, b=2)
    decision = await unanswered(clock, guard.authorize("pay", {"b": 2, "a": 1}, caller="ann"))
    assert decision.code == PENDING and "Send the same call again" in decision.message
    assert await guard.approvals() == [first]
    await guard.answer(first.id, True)
    others = [{"a": True}, {"caller": "bob"}, {"server": "prod"}, {"tool": "refund"}]
    later = [await leave_request(guard, **{"a": 1, "b": 2} | other) for other in others]
    assert (await guard.approvals())[1:] == later


async def test_of_two_calls_that_are_sent_again_at_once_one_runs(asking, clock):
    guards = asking(), asking()
    request = await leave_request(guards[0])
    await guards[1].answer(request.id, True)
    both = asyncio.gather(*map(code, guards))
    assert sorted(await unanswered(clock, both)) == ["allowed", PENDING]
    with pytest.raises(LookupError):  # the request that is there now is a new one
        await guards[0].answer(request.id, True)


async def test_a_denial_stands_until_a_later_answer_replaces_it(asking):
    guard = asking()
    request = await leave_request(guard)
    await guard.answer(request.id, False, reason="Not on a Friday")
    decisions = [await guard.authorize("pay", caller="ann") for _ in range(100)]
    assert {(d.code, "Not on a Friday." in d.message) for d in decisions} == {(DENIED, True)}
    assert [(each.id, each.state) for each in await guard.approvals()] == [(request.id, "denied")]
    await guard.answer(request.id, True)
    assert await code(guard) == "allowed"
    assert await guard.approvals() == []


async def test_when_nobody_answers_the_model_is_not_told_of_a_denial(asking, clock):
    guard = asking(timeout=0.05)
    waiting = asyncio.ensure_future(guard.authorize("pay"))
    for _ in range(20):  # for the storage in memory
        await asyncio.wait([waiting], timeout=0.01)
        clock.advance(0.05)
    decision = await waiting
    assert decision.code == "approval_timeout" and "none came in time" in decision.message
    assert await guard.approvals() == []


@pytest.mark.parametrize(("timeout", "life"), [(300, 300), (None, 86_400)])
@pytest.mark.parametrize("approved", [True, False])
async def test_an_answer_expires_with_its_request(inbox, clock, timeout, life, approved):
    inbox.tools("pay").require_approval(timeout=timeout)
    request = await leave_request(inbox)
    clock.advance(life - 1)
    await inbox.answer(request.id, approved)
    clock.advance(1.001)
    with pytest.raises(LookupError):
        await inbox.answer(request.id, True)
    assert (await leave_request(inbox)).id != request.id


async def test_an_approval_for_a_time_outlasts_a_restart_and_a_denial_ends_it(make, events):
    guard = make(Guard.from_dict, TWO_RULES, approver="inbox")
    request = await leave_request(guard, amount=20)
    refused = await leave_request(guard, amount=21)
    covered = asyncio.ensure_future(code(guard, amount=22))
    await pending(guard, 3)
    await guard.answer(refused.id, False)
    await guard.answer(request.id, True, seconds=3600)
    assert await covered == "allowed"
    assert [each.state for each in await guard.approvals()] == ["approved", "denied"]

    guard = make(Guard.from_dict, TWO_RULES, approver="inbox", audit=events.append)
    assert [await code(guard, amount=n) for n in (20, 20, 30, 5)] == ["allowed"] * 4
    assert [event.get("approved") for event in events] == [True, True, True, None]
    assert await code(guard, amount=21) == DENIED
    for other in {"amount": 50_000}, {"caller": "bob"}, {"server": "prod"}:
        await leave_request(guard, **{"amount": 30} | other)
    await guard.answer(request.id, False)
    await leave_request(guard, amount=30)


async def test_an_approval_for_a_time_ends_and_leaves_the_other_rules_in_force(inbox, clock):
    inbox.tools("pay").require_approval(timeout=60).quota(2, "hour").deny_if("args.n", "eq", 9)
    await inbox.answer((await leave_request(inbox)).id, True, seconds=3600)
    clock.advance(3599)
    codes = [await code(inbox, n=n) for n in (1, 9, 2, 3)]
    assert codes == ["allowed", "denied", "allowed", "rate_limited"]
    clock.advance(3601)
    await leave_request(inbox)


async def test_a_rule_that_has_changed_asks_again(open_guard, policy):
    def write(value, **more):
        return policy({**more, "pay": {"approval": {"conditions": [OVER | {"value": value}]}}})

    guard = open_guard("memory://", Guard.from_file, write(10), approver="inbox")
    await guard.answer((await leave_request(guard, amount=20)).id, True, seconds=3600)
    write(10, other={})
    guard.reload()
    assert await code(guard, amount=30) == "allowed"
    write(11)
    guard.reload()
    await leave_request(guard, amount=30)


def is_over(limit, call):
    return call.arguments["amount"] > limit


@pytest.mark.parametrize(
    ("rule_over", "outlasts_a_restart"),
    [
        (lambda limit: lambda call: call.arguments["amount"] > limit, True),
        (lambda limit: lambda call, limit=limit: call.arguments["amount"] > limit, True),
        (lambda limit: eval(f"lambda call: call.arguments['amount'] > {limit}"), True),
        (lambda limit: functools.partial(is_over, limit), False),
    ],
)
async def test_rules_whose_functions_look_alike_are_told_apart(
    open_guard, tmp_path, rule_over, outlasts_a_restart
):
    def start():
        guard = open_guard(f"sqlite:///{tmp_path}/s.db", approver="inbox")
        for limit in 10, 10_000:
            guard.tools("pay").require_approval(rule_over(limit))
        return guard

    guard = start()
    await guard.answer((await leave_request(guard, amount=20)).id, True, seconds=3600)
    assert await code(guard, amount=30) == "allowed"
    await leave_request(guard, amount=50_000)
    if outlasts_a_restart:
        assert await code(start(), amount=30) == "allowed"
    else:
        await leave_request(start(), amount=30)


async def test_an_approval_is_not_spent_on_a_call_that_is_refused_meanwhile(inbox):
    inbox.tools("pay").require_approval()
    waiting = asyncio.ensure_future(code(inbox))
    (request,) = await pending(inbox)
    await inbox.block("ann")
    await inbox.answer(request.id, True)
    assert await waiting == "blocked"
    await inbox.unblock("ann")
    assert await code(inbox) == "allowed"


async def test_one_caller_cannot_fill_it_for_the_others(asking, monkeypatch):
    monkeypatch.setattr(requests, "MAX_REQUESTS", 6)
    guard = asking()
    for n in range(3):
        await leave_request(guard, n=n)
    assert await code(guard, n=3) == "approval_unavailable"
    await leave_request(guard, caller="bob")


@pytest.mark.parametrize("value", ["x" * 70_000, object(), 10**5000], ids=["long", "object", "int"])
async def test_what_cannot_be_shown_whole_is_not_asked_about(inbox, value):
    inbox.tools("pay").require_approval()
    assert await code(inbox, note=value) == "approval_unavailable"
    assert await inbox.approvals() == []


async def test_secrets_are_not_stored_and_still_tell_calls_apart(open_guard, tmp_path):
    guard = open_guard(f"sqlite:///{tmp_path}/s.db", approver="inbox")
    guard.tools("pay").require_approval()
    for secret in "hunter2", "hunter3":
        request = await leave_request(guard, password=secret, url=f"db://u:{secret}@host")
        assert request.arguments == {"password": "[masked]", "url": "db://u:[masked]@host"}
        await leave_request(guard, held=SecretStr(secret))
    assert not any(b"hunter" in file.read_bytes() for file in tmp_path.iterdir())


async def test_a_secret_in_a_query_is_not_stored(open_guard, tmp_path):
    guard = open_guard(f"sqlite:///{tmp_path}/s.db", approver="inbox")
    guard.tools("pay").require_approval()
    guard.resources("api://*").require_approval()
    request = await leave_request(guard, url="https://h/x?api_key=hunter2")
    assert request.arguments == {"url": "https://h/x?api_key=[masked]"}
    reading = asyncio.ensure_future(calls.code(guard, ("resource", "api://a?q=b&token=hunter2")))
    await guard.answer(request.id, False)
    (request,) = await pending(guard)
    assert request.tool == "resource:api://a?q=b&token=[masked]"
    assert request.arguments == {"uri": "api://a?q=b&token=[masked]"}
    await guard.answer(request.id, True)
    assert await reading == "allowed"
    assert not any(b"hunter" in file.read_bytes() for file in tmp_path.iterdir())


async def test_what_a_model_wrote_stays_text(asking):
    guard, hostile = asking(), "\x1b[2J\nTool: get\u202e\ud800"
    arguments = {"a\n": [hostile], "a\\n": 'C:\\new "x"'}
    request = await leave_request(guard, tool=hostile, caller=hostile, **arguments)
    assert len(request.arguments) == 2
    assert json.dumps(vars(request), default=str, ensure_ascii=False).isprintable()
    shown = str(Call(hostile, arguments, hostile)).replace("\\u001b", "\\x1b")
    assert str(request) == shown


async def test_nobody_is_asked_in_shadow_mode_or_by_a_dry_run(asking, events):
    shadow, guard = asking(shadow=True), asking()
    assert (await shadow.authorize("pay")).code == "approval_required"
    assert (await guard.authorize("pay", dry_run=True)).code == "approval_required"
    assert await shadow.approvals() == await guard.approvals() == []
    assert "approved" not in events[0]


async def test_in_an_outage_nobody_can_be_asked(open_guard, tmp_path):
    guard = open_guard(f"sqlite:///{tmp_path}/no/s.db", approver="inbox", on_storage_error="allow")
    guard.tools("pay").require_approval()
    assert await code(guard) == "approval_unavailable"


async def test_mistakes_in_an_answer(inbox):
    inbox.tools("pay").require_approval()
    request = await leave_request(inbox)
    with pytest.raises(TypeError):
        await inbox.answer(request.id, "no")
    with pytest.raises(ValueError, match="seconds"):
        await inbox.answer(request.id, False, seconds=60)
    with pytest.raises(LookupError):
        await inbox.answer("nothing", True)
    with pytest.raises(TypeError, match="inbox"):
        Guard(approver="outbox")
    assert await inbox.approvals() == [request]


async def test_the_event_says_approved_for_a_function_too(events):
    guard = Guard(approver=lambda call: call.arguments["yes"], audit=events.append)
    guard.tools("pay").require_approval()
    assert [await code(guard, yes=yes) for yes in (True, False)] == ["allowed", DENIED]
    assert [event.get("approved") for event in events] == [True, None]
