"""Rules on resources and prompts, with no server."""

import asyncio
import json
import random

import pytest

from engine import naive
from items.calls import code
from items.library import guard_of
from mcpguard import After, Guard, PolicyError
from mcpguard._names import Item
from mcpguard._rules.history.marks import Author, mark_by, read_author, stand_in_by
from policies import SAMPLES


async def test_a_tool_stays_a_tool_whatever_it_is_named(storage):
    async with Guard(default="deny", storage=storage, storage_timeout=30) as guard:
        guard.tools("resource:a://b", "prompt:p", "p").allow().quota(1, "day")
        guard.resources("a://b").allow().quota(1, "day")
        guard.prompts("p").allow().quota(1, "day")
        guard.tools("next").allow().require(After("resource:a://b", "day"))
        tools = ["resource:a://b", "prompt:p", "p"]
        assert {await code(guard, tool) for tool in tools} == {"allowed"}
        assert await code(guard, "next") == "prerequisite_missing"
        for item in ("resource", "a://b"), ("prompt", "p"):
            assert [await code(guard, item) for _ in "12"] == ["allowed", "rate_limited"]
        assert await code(guard, "next") == "allowed"


async def test_rules_on_tools_are_not_on_anything_else():
    guard = guard_of("allow", hide=["*"], all_tools={"action": "deny"})
    guard.prompts("x").deny_if(After("*", "day"))
    assert await code(guard, ("resource", "a://b")) == "allowed"
    assert await code(guard, ("prompt", "x")) == "allowed"
    assert await code(guard_of(tools={"*": {}}), ("prompt", "x")) == "denied"
    assert await code(guard_of(resources={"*": {}}), "resource:a://b") == "denied"


async def test_many_uris_leave_one_mark_which_restricts_only_what_names_them(storage):
    async with Guard(storage=storage, storage_timeout=30) as guard:
        guard.tools("send").deny_if(After("resource:mail://*", "day"))
        guard.tools("pay").deny_if(After(["resource:mail://spam/*", "prompt:*", "fetch"], "day"))
        for number in range(40):
            await code(guard, ("resource", f"MAIL://inbox/{number}"))
        assert [await code(guard, "send"), await code(guard, "pay")] == ["denied", "allowed"]
        await code(guard, ("resource", "mail://spam/1"))
        assert await code(guard, "pay") == "denied"


def test_a_release_that_knows_only_tools_finds_none_in_the_mark_of_a_read():
    author = Author("mail", (Item("resource", "mail://*"),))
    for mark in mark_by(author, 1), stand_in_by(author, 1):
        assert read_author(mark.source) == author
        assert json.JSONDecoder().raw_decode(mark.source)[0] == ["mail"]


async def test_the_frozen_file_keeps_its_meaning():
    guard = Guard.from_file(SAMPLES / "version-1-resources.json")
    names = [("resource", "docs://a"), ("resource", "docs://keys"), *[("prompt", "summarize")] * 2]
    codes = [await code(guard, name) for name in names]
    assert codes == ["allowed", "denied", "allowed", "rate_limited"]


async def test_a_block_holds_for_them_but_their_refusals_do_not_trip_the_breaker():
    guard = guard_of(prompts={"p": {}}, breaker={"refusals": 1, "window": "day", "block": "day"})
    assert [await code(guard, ("prompt", name)) for name in "qp"] == ["denied", "allowed"]
    await guard.block("ann")
    assert await code(guard, ("prompt", "p")) == "blocked"


async def test_an_approval_in_the_inbox_is_for_the_prompt_and_no_tool_of_its_name():
    guard = Guard(approver="inbox")
    guard.prompts("p").require_approval()
    guard.tools("prompt:p").require_approval()

    async def requests(count):
        while len(approvals := await guard.approvals()) < count:
            await asyncio.sleep(0.01)
        return approvals

    async with asyncio.timeout(30):
        getting = asyncio.create_task(code(guard, ("prompt", "p")))
        (request,) = await requests(1)
        await guard.answer(request.id, True, seconds=3_600)
        assert (request.tool, await getting) == ("prompt:p", "allowed")
        calling = asyncio.create_task(code(guard, "prompt:p"))
        await guard.answer((await requests(2))[-1].id, False)
        assert await calling == "approval_denied"


async def test_a_group_may_hold_resources():
    groups = {"outside": ["fetch", "resource:mail://*"]}
    asks = [{"conditions": [{"after": "@outside", "window": "day"}]}]
    guard = guard_of(groups=groups, resources={"@outside": {}}, tools={"send": {"deny_if": asks}})
    names = ["send", ("resource", "mail://1"), "send"]
    assert [await code(guard, name) for name in names] == ["allowed", "allowed", "denied"]


async def test_a_file_in_intercepts_format_is_about_tools_only():
    guard = guard_of(tools={"t": {"rules": []}})
    assert [await code(guard, name) for name in (("prompt", "p"), "u")] == ["allowed", "denied"]
    with pytest.raises(PolicyError, match="restricts nothing"):
        guard.resources("a://*").allow()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"resources": {"a://*": {"confirm": True}}}, "cannot be confirmed"),
        ({"prompts": {"p": {"validate": True}}}, "no schema of its own"),
        ({"prompts": {"@g": {}}, "groups": {"g": ["p"]}}, "starts with 'prompt:'"),
        (
            {"resources": {"*": {"limits": [{"max": 1, "window": "day", "per": "args.url"}]}}},
            "only args.uri",
        ),
    ],
)
def test_what_could_not_work_is_an_error(keys, said):
    with pytest.raises(PolicyError, match=said):
        guard_of(**keys)


async def test_the_log_has_no_secret_of_a_uri(events):
    guard = Guard(audit=events.append, audit_args=["args.uri"])
    await code(guard, ("resource", "db://me:hunter2@host/t?page=2&api_key=hunter2#sig=hunter2"))
    assert events[0]["tool"] == "db://me:[masked]@host/t?page=2&api_key=[masked]#sig=[masked]"
    assert "hunter2" not in json.dumps(events)


@pytest.mark.parametrize(
    "text",
    [
        "https://h/x?api_key={}&page=2",
        "https://h/x?next=https://i/?token={}",
        "curl 'https://h/x?key={}' && reboot",
        "Server=db;Password={}",
    ],
)
async def test_the_log_has_no_secret_of_a_query_in_an_argument(events, text):
    guard = Guard(audit=events.append, audit_args=["args"])
    await guard.authorize("fetch", {"a": text.format("hunter2")})
    assert events[0]["arguments"] == {"a": text.format("[masked]")}


TARGETS = [
    *(naive.Item("resource", p) for p in ("*", "vm://*", "vm://h/105", "vm://h/1*", "*.md")),
    *(naive.Item("prompt", p) for p in ("*", "p", "vm*")),
    *("*", "p", "resource:*"),
]
URIS = ["h/105", "h/0105", "H//105?x", "h/./%3105", "h/106", "h/2#.md", "a.md", "h/1/../2"]
CALLED = [
    *(naive.Item("resource", f"vm://{uri}") for uri in URIS),
    *(naive.Item("prompt", name) for name in ("p", "vm", "vm2")),
    *("p", "resource:vm://h/105"),
]
QUOTA = {"amount": 2, "window": 60, "size": 2, "scope": "caller", "counter": None}
QUOTA |= {"cost": 1, "default_cost": None, "per": None}
FOR_ANN = naive.Section([naive.Condition(["caller.name"], "eq", "ann")], [])


def attach(guard, rule):
    rules = guard.when("caller.name", "eq", "ann") if rule.section else guard
    if isinstance(rule.target, str):
        selected = rules.tools(rule.target)
    else:
        selected = getattr(rules, f"{rule.target.kind}s")(rule.target.name)
    if rule.verb == "quota":
        selected.quota(2, 60)
    else:
        getattr(selected, rule.verb)()


async def test_the_engine_agrees_with_the_model(clock, caplog):
    caplog.set_level(100)
    rng = random.Random(1)
    for _ in range(150):
        default = rng.choice(["allow", "deny", "deny"])
        verbs = ["deny", "hide", "quota", "quota", *["allow"] * (6 if default == "deny" else 0)]
        rules = [
            naive.Rule(rng.choice(TARGETS), verb, QUOTA, rng.choice([None, None, FOR_ANN]))
            for verb in rng.choices(verbs, k=6)
        ]
        guard, history = Guard(default=default, clock=clock), {}
        for rule in rules:
            attach(guard, rule)
        for called in rng.choices(CALLED, k=20):
            caller = rng.choice(["ann", "bob"])
            call = {"args": {}, "caller": {"name": caller}, "server": None}
            expected, _ = naive.decide(default, rules, history, 0, called, call, False)
            assert await code(guard, called, caller) == expected, (default, rules, called, caller)
