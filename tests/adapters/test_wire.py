"""What holds on either side of a connection, in either protocol era."""

import asyncio
import json
import logging

import anyio
import pytest
from mcp import types

from mcpguard import Guard
from peers import Server, code, each_era, each_side, guarded, lab, lowlevel_server, text, wire

pytestmark = [each_side, each_era]


def recording(pages):
    ran = []

    async def call(name, arguments):
        ran.append((name, arguments))
        return "done"

    return lowlevel_server(pages, call), ran


async def test_30_of_100_concurrent_calls_run_and_calls_resume(side, era, clock):
    limit = {"counter": "reboots", "window": "minute", "max": 30, "scope": "grant"}
    policy = {"version": "1", "default": "deny", "tools": {"reboot": {"limits": [limit]}}}
    server, ran = lab()
    async with guarded(Guard.from_dict(policy, clock=clock), server, side, era) as peer:
        codes = await asyncio.gather(*(peer.code("reboot", vmid=i) for i in range(100)))
        assert (codes.count("ok"), codes.count("rate_limited"), len(ran)) == (30, 70, 30)
        assert await peer.code("status") == "denied"
        assert list(await peer.tools()) == ["reboot"]
        clock.advance(59.9)
        assert await peer.code("reboot", vmid=1) == "rate_limited"
        clock.advance(0.1)
        assert await peer.code("reboot", vmid=1) == "ok"


async def test_a_refusal_is_an_error_result_that_stands_alone(side, era, clock):
    guard, (server, _) = Guard(clock=clock), lab()
    guard.tools("reboot").quota(1, "minute")
    async with guarded(guard, server, side, era) as peer:
        assert (await peer.call("reboot", vmid=1))["structuredContent"] == {"rebooted": 1}
        clock.advance(15)
        result = await peer.call("reboot", vmid=4242)
        assert await peer.code("status") == "ok"
        assert "reboot" in await peer.tools()
    assert result["isError"] is True
    assert "structuredContent" not in result
    assert result["_meta"]["mcpguard/decision"] == {"code": "rate_limited", "retry_after": 45}
    assert text(result) == (
        "Policy violation: the call to 'reboot' was refused. "
        "The limit of 1 per minute is used up. Wait 45 s before you call again."
    )


async def test_hidden_unlisted_and_unknown_tools_read_the_same(side, era):
    guard, (server, ran) = Guard(default="deny"), lab()
    guard.tools("destroy", "status", "suspend").allow()
    guard.tools("destroy").hide()
    guard.tools("suspend").deny("Not today")
    async with guarded(guard, server, side, era) as peer:
        names = "destroy", "reboot", "nothing"
        said = {text(await peer.call(name, vmid=1)).replace(name, "X") for name in names}
        assert len(said) == 1
        assert "Not today" in text(await peer.call("suspend", vmid=1))
        assert list(await peer.tools()) == ["status", "suspend"]
    assert ran == []


async def test_a_page_of_hidden_tools_keeps_its_cursor(side, era):
    guard, (server, _) = Guard(), recording([["rm_a", "rm_b"], ["rm_c", "ls"]])
    guard.tools("rm_*").hide()
    async with guarded(guard, server, side, era) as peer:
        first = wire(await peer.session.list_tools())
        assert (first["tools"], first["nextCursor"]) == ([], "1")
        assert first.get("cacheScope", "private") == "private"
        second = await peer.session.list_tools(params=types.PaginatedRequestParams(cursor="1"))
        assert [tool.name for tool in second.tools] == ["ls"]


async def test_an_undeclared_flag_is_listed_and_never_reaches_the_tool(side, era):
    schema = {"type": "object", "properties": {"vmid": {"type": "integer"}}}
    guard, (server, ran) = Guard(), recording([["ls"], [{"name": "stop", "inputSchema": schema}]])
    guard.tools("stop").require_confirm().validate()
    async with guarded(guard, server, side, era) as peer:
        for flag in ("false", "true", 1, None):
            result = await peer.call("stop", vmid=1, confirm=flag)
            assert code(result) == "confirmation_required"
            assert "boolean true" in text(result)
        assert await peer.code("stop", vmid=1, confirm=True, extra=1) == "invalid_arguments"
        assert await peer.code("stop", vmid=1, confirm=True) == "ok"
        page = await peer.session.list_tools(params=types.PaginatedRequestParams(cursor="1"))
    assert ran == [("stop", {"vmid": 1})]
    assert wire(page)["tools"][0]["inputSchema"]["properties"]["confirm"]["type"] == "boolean"
    assert "confirm" not in schema["properties"]


async def test_a_declared_flag_is_forwarded(side, era):
    guard, (server, ran) = Guard(), lab()
    guard.tools("suspend").require_confirm()
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("suspend", vmid=1, confirm="yes") == "confirmation_required"
        assert await peer.code("suspend", vmid=1, confirm=True) == "ok"
    assert ran == [("suspend", 1, True)]


async def test_without_a_schema_validation_fails_and_the_flag_is_forwarded(side, era):
    guard, (server, ran) = Guard(), recording([["ls"]])
    guard.tools("a").validate()
    guard.tools("b").require_confirm()
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("a") == "guard_error"
        assert await peer.code("b", confirm=True) == "ok"
    assert ran == [("b", {"confirm": True})]


async def test_a_list_that_fails_is_no_schema(side, era, caplog):
    guard, (server, ran) = Guard(), recording([])
    guard.tools("a").validate()
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("a") == "guard_error"
    assert ran == []
    assert "schema_unavailable" in caplog.text


@pytest.mark.parametrize("vmid", ["105", " 1_05 ", "0105", 105.0, True, [105], "null"])
async def test_what_a_server_would_coerce_is_refused(side, era, vmid):
    guard, (server, ran) = Guard(), lab()
    guard.all_tools.deny_if("args.vmid", "in", [1, 105])
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("reboot", vmid=vmid) in ("denied", "invalid_arguments")
    assert ran == []


async def test_arguments_past_the_limits_are_refused(side, era):
    guard, (server, ran) = Guard(), recording([["a"]])
    guard.all_tools.require("args.x", "exists")
    deep = json.loads("[" * 70 + "]" * 70)
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("a", x=deep) == "invalid_arguments"
        assert await peer.code("a" * 513, x=1) == "denied"
    assert ran == []


async def test_the_tool_runs_with_the_arguments_that_were_approved(side, era):
    order, shown = {"amount": 5}, []

    async def approver(call):
        shown.append(call.arguments["order"]["amount"])
        order["amount"] = call.arguments["order"]["amount"] = 500
        return True

    guard, (server, ran) = Guard(approver=approver), recording([["pay"]])
    guard.tools("pay").require_approval()
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("pay", order=order) == "ok"
    assert (shown, ran) == ([5], [("pay", {"order": {"amount": 5}})])


async def test_wrapping_again_changes_nothing(side, era):
    guard, (server, _) = Guard(), lab()
    guard.tools("status").quota(2, "day")
    async with guarded(guard, server, side, era) as peer:
        target = server if side == "server" else peer.client
        assert guard.wrap(target) is target
        with pytest.raises(ValueError, match="other options"):
            guard.wrap(target, caller="someone")
        assert [await peer.code("status") for _ in range(3)] == ["ok", "ok", "rate_limited"]


async def test_two_guards_stack_even_with_one_flag(side, era):
    inner, outer, (server, ran) = Guard(), Guard(), lab()
    inner.tools("reboot").require_confirm().validate().quota(1, "day")
    inner.tools("destroy").hide()
    outer.tools("reboot").require_confirm().validate().require("args.vmid", "gt", 100)
    async with guarded(inner, server, side, era) as peer:
        outer.wrap(server if side == "server" else peer.client)
        assert await peer.code("reboot", vmid=1, confirm=True) == "invalid_arguments"
        assert await peer.code("reboot", vmid=101, confirm=True) == "ok"
        assert await peer.code("reboot", vmid=102, confirm=True) == "rate_limited"
        assert "destroy" not in await peer.tools()
    assert ran == [("reboot", 101)]


async def test_a_shadow_guard_changes_nothing_and_logs_what_it_would_do(side, era):
    events, (server, ran) = [], lab()
    enforcing, shadow = Guard(), Guard(shadow=True, audit=events.append, default="deny")
    enforcing.tools("destroy").deny()
    shadow.tools("reboot", "suspend").allow()
    shadow.tools("reboot").require_confirm()
    shadow.tools("suspend").require_approval()
    async with guarded(enforcing, server, side, era) as peer:
        before = await peer.tools()
        shadow.wrap(server if side == "server" else peer.client)
        assert await peer.tools() == before
        codes = [await peer.code(name, vmid=1) for name in ("status", "reboot", "suspend")]
        assert await peer.code("destroy", vmid=1) == "denied"
    assert (codes, len(ran)) == (["ok"] * 3, 3)
    assert [(e["code"], e["outcome"], e["shadow"]) for e in events] == [
        ("denied", "ok", True),
        ("confirmation_required", "ok", True),
        ("approval_required", "ok", True),
        ("denied", "tool_error", True),
    ]


async def test_a_reload_changes_the_list_and_keeps_the_counts(side, era, tmp_path):
    def write(**extra):
        tools = {"reboot": {"limits": [{"max": 1, "window": "day"}]}}
        path.write_text(json.dumps({"version": "1", "default": "allow", "tools": tools, **extra}))

    path = tmp_path / "policy.json"
    write(hide=["destroy"])
    guard, (server, _) = Guard.from_file(path), lab()
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("reboot", vmid=1) == "ok"
        assert "destroy" not in await peer.tools()
        write(hide=["status"])
        guard.reload()
        assert {"destroy", "status"} & set(await peer.tools()) == {"destroy"}
        assert await peer.code("reboot", vmid=1) == "rate_limited"


async def test_each_call_has_one_event_with_its_outcome(side, era):
    events, server, started, logged = [], Server("s"), anyio.Event(), anyio.Event()

    @server.tool()
    async def act(how: str) -> str:
        if how == "fail":
            raise ValueError("the password is hunter2")
        if how == "hang":
            started.set()
            await anyio.sleep_forever()
        return "hunter2"

    def sink(event):
        events.append(event)
        if event["outcome"] == "cancelled":
            logged.set()

    guard = Guard(audit=sink)
    guard.tools("act").deny_if("args.how", "eq", "badly")
    async with guarded(guard, server, side, era, wrap={"caller": "bot"}) as peer:
        for how in ("well", "badly", "fail"):
            await peer.call("act", how=how)
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(lambda: peer.call("act", how="hang"))
            await started.wait()
            tasks.cancel_scope.cancel()
    await logged.wait()
    assert [e["outcome"] for e in events] == ["ok", "refused", "tool_error", "cancelled"]
    assert {e["caller"] for e in events} == {"bot"}
    assert "hunter2" not in json.dumps(events)


async def test_a_rule_on_a_path_that_the_tool_lacks_is_warned_of_once(side, era, caplog):
    guard, (server, _) = Guard(), lab()
    guard.tools("reboot").deny_if("args.vm_id", "eq", 1).deny_if("args.vmid", "eq", 1)
    guard.all_tools.deny_if("args.newid", "eq", 1)
    async with guarded(guard, server, side, era) as peer:
        await peer.tools()
        await peer.tools()
    (warning,) = [json.loads(r.message) for r in caplog.records if r.name == "mcpguard"]
    assert (warning["event"], warning["path"]) == ("undeclared_path", "args.vm_id")
    assert caplog.records[-1].levelno == logging.WARNING


async def test_resources_and_prompts_pass_through_under_default_allow(side, era):
    server, _ = lab()
    server.resource("note://a", name="a")(lambda: "a note")
    async with guarded(Guard(), server, side, era) as peer:
        assert wire(await peer.client.read_resource("note://a"))["contents"][0]["text"] == "a note"


async def echo(name, arguments):
    return name


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("mcp__git__push", "push"),
        ("git_push", "push"),
        ("git.pu*", "push"),
        ("mcp__git__*", "git_log"),
        ("git_log", None),
        ("push", None),
        ("pull", None),
        ("vm_*", None),
    ],
)
async def test_a_name_with_a_hosts_prefix_is_warned_of_once(side, era, logged, written, meant):
    guard = Guard()
    guard.tools(written).deny().quota(1, "day")
    server = lowlevel_server([["push", "log"], ["git_log"]], echo)
    async with guarded(guard, server, side, era) as peer:
        await peer.tools()
        assert logged("prefixed_name") == []  # a later page may have that very name
        for _ in range(2):
            await peer.session.list_tools(params=types.PaginatedRequestParams(cursor="1"))
    warnings = [(event["name"], event["tool"]) for event in logged("prefixed_name")]
    assert warnings == ([(written, meant)] if meant else [])


async def test_a_schema_is_found_behind_an_empty_cursor(side, era):
    guard = Guard()
    guard.tools("b").validate()
    server = lowlevel_server([["a"], ["b"]], echo, cursors=[None, ""])
    async with guarded(guard, server, side, era) as peer:
        assert await peer.code("b") == "ok"
