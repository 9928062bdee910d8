"""What every framework must do. Its test file supplies `play`, one run of its real agent loop."""

import ast
import asyncio
import functools
import inspect
import json
import re
import subprocess
import sys
import traceback
from types import SimpleNamespace

import pytest

import endings
import peers
from mcpguard import Caller, Guard, PolicyError
from support import ROOT

STATUS = "status", {"vmid": 1}


def reboot(vmid, **more):
    return "reboot", {"vmid": vmid, **more}


class Script:
    """A model that makes these calls, one in each turn, and notes what it is shown."""

    def __init__(self, *calls):
        self.calls, self.offered, self.replies, self.finished = calls, None, [], False

    def turn(self, offered, replies):
        """Takes schemas by name and the replies so far. Gives the next call and its id, or None."""
        self.offered, self.replies = offered, [str(reply) for reply in replies]
        self.finished = len(replies) == len(self.calls)
        return None if self.finished else (*self.calls[len(replies)], f"call-{len(replies)}")

    @property
    def refused(self):
        assert self.finished
        return ["Policy violation: " in reply for reply in self.replies]


class Lab:
    """A real MCP server on loopback. `ran` holds the calls that reached its tools."""

    def __init__(self, server=None, sse=False):
        self.server, self.ran = peers.lab(server)
        self._sse = sse

    async def __aenter__(self):
        # In a task of its own, because a fixture is set up and torn down in different tasks.
        started, self._stop = asyncio.Future(), asyncio.Event()
        self._task = asyncio.create_task(self._serve(started))
        await asyncio.wait([started, self._task], return_when=asyncio.FIRST_COMPLETED)
        self.url = started.result() if started.done() else self._task.result()
        return self

    async def __aexit__(self, *_):
        self._stop.set()
        await self._task

    async def _serve(self, started):
        over_sse = SimpleNamespace(streamable_http_app=lambda **_: self.server.sse_app())
        async with peers.serve(over_sse if self._sse else self.server) as url:
            started.set_result(url.replace("/mcp", "/sse") if self._sse else url)
            await self._stop.wait()


def stdio_lab(log):
    """The command of the same server on stdio. It logs each call that reaches it."""
    program = (
        f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r}); import mcpguard, peers; "
        f"mcpguard.Guard(audit={str(log)!r}).wrap(peers.lab()[0]).run()"
    )
    return {"command": sys.executable, "args": ["-c", program]}


async def run_snippet(heading, number=0, **names):
    """Run a code block of the manual with these names defined, and return the names it leaves."""
    page = (ROOT / "docs/frameworks.md").read_text()
    section = page.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    source = re.findall(r"```python\n(.*?)```", section, re.S)[number]
    running = eval(compile(source, heading, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(running):
        await running
    return names


async def assert_each_caller_gets_its_own_list(guard, offered):
    """`offered` gives the names from a wrapped target that keeps its list of tools."""
    guard.unless("caller.scopes", "contains", "admin").tools("destroy").hide()
    for scopes in [], ["admin"], [], ["admin"]:
        with guard.as_caller(Caller("ann", scopes)):
            assert ("destroy" in await offered()) == bool(scopes)


def guard_of_a_library(lab):
    """Gives the lab two resources and two prompts, and allows one use of those named "open"."""
    guard = Guard(default="deny")
    for name in "open", "closed":
        lab.server.resource(f"docs://{name}", name=name)(lambda: "a secret")
        lab.server.prompt(name=name)(lambda: "a secret")
    guard.all_tools.redact(["secret"])
    guard.resources("docs://open").allow().quota(1, "day")
    guard.prompts("open").allow().quota(1, "day")
    return guard


async def assert_one_use_is_allowed(use):
    """`use` reads the resource named "open", or gets that prompt."""
    assert "a [redacted]" in str(await use())
    with pytest.raises(Exception) as caught:
        await use()
    assert "Policy violation" in "".join(traceback.format_exception(caught.value))


def assert_not_imported(*packages):
    program = "import sys, mcpguard; mcpguard.Guard(); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "mcpguard" in loaded
    assert not {name.partition(".")[0] for name in loaded} & {*packages}


class Harness:
    async def run(self, target, *calls):
        await self.play(target, script := Script(*calls))
        assert script.finished
        return script


class Endings(Harness):
    """The table of `endings.py`. `offering` gives a target that has the tool."""

    def offering(self, act, target, lab):
        lab.server.add_tool(act)
        return target

    def guarded(self, guard, rule, act, target, lab):
        rule(guard.tools("act"))
        return guard.wrap(self.offering(act, target, lab))

    @endings.each_case
    async def test_the_rules_that_see_the_end(self, case, target, lab, events):
        guard, ran = Guard(audit=events.append), []
        target = self.guarded(guard, case.rule, endings.make_act(ran.append), target, lab)

        async def call(do):
            return (await self.run(target, ("act", {"do": do}))).replies[0]

        crowd = functools.partial(endings.occupied, guard)
        await endings.check(case, call, lambda: ran, lambda: events, crowd)


class Calls(Endings):
    """`target` is a fixture: what the user holds, not yet wrapped. Each run connects afresh."""

    async def test_an_allowed_call_runs_and_is_logged_once(self, guard, target, lab, events):
        assert guard.wrap(target, caller="ops") is target
        guard.wrap(target, caller="ops")
        script = await self.run(target, STATUS)
        assert "running" in script.replies[0]
        assert lab.ran == [("status", 1)]
        assert [(e["tool"], e["caller"], e["code"]) for e in events] == [
            ("status", "ops", "allowed")
        ]
        with pytest.raises(PolicyError, match="other options"):
            guard.wrap(target, caller="someone else")

    async def test_the_model_reads_five_refusals_and_goes_on(self, guard, target, lab):
        guard.tools("reboot").deny_if("args.vmid", "lt", 200, reason="That is production")
        script = await self.run(guard.wrap(target), *map(reboot, range(100, 105)), reboot(200))
        assert script.refused == [True] * 5 + [False]
        assert all("That is production" in reply for reply in script.replies[:5])
        assert lab.ran == [("reboot", 200)]

    async def test_a_count_survives_a_reconnect(self, guard, target, lab):
        guard.tools("reboot").quota(1, "hour")
        assert (await self.run(guard.wrap(target), reboot(1))).refused == [False]
        again = await self.run(target, reboot(2))
        assert "Wait 3600 s" in again.replies[0]
        assert lab.ran == [("reboot", 1)]

    async def test_a_tool_with_its_own_flag_gets_it(self, guard, target, lab):
        guard.tools("suspend").require_confirm()
        calls = [("suspend", {"vmid": 1, "confirm": flag}) for flag in (False, "true", True)]
        assert (await self.run(guard.wrap(target), *calls)).refused == [True, True, False]
        assert lab.ran == [("suspend", 1, True)]

    async def test_the_approver_decides(self, target, lab):
        guard = Guard(approver=lambda call: call.arguments["vmid"] == 2)
        guard.tools("reboot").require_approval()
        script = await self.run(guard.wrap(target), reboot(1), reboot(2))
        assert script.refused == [True, False]
        assert lab.ran == [("reboot", 2)]

    async def test_without_an_approver_nobody_can_be_asked(self, guard, target, lab, events):
        guard.tools("reboot").require_approval()
        assert (await self.run(guard.wrap(target), reboot(1))).refused == [True]
        assert [event["code"] for event in events] == ["approval_unavailable"]
        assert lab.ran == []

    async def test_guards_stack_and_a_shadow_changes_nothing(self, guard, target, lab):
        seen = []
        second, shadow = Guard(), Guard(default="deny", shadow=True, audit=seen.append)
        guard.tools("reboot").deny_if("args.vmid", "eq", 1)
        second.tools("reboot").deny_if("args.vmid", "eq", 2)
        shadow.wrap(second.wrap(guard.wrap(target)))
        script = await self.run(target, reboot(1), reboot(2), reboot(3))
        assert script.refused == [True, True, False]
        assert lab.ran == [("reboot", 3)]
        assert [event["code"] for event in seen] == ["denied"] * 3


class Lists(Harness):
    """For the adapters that see the list of tools."""

    async def test_hidden_and_unlisted_tools_are_not_offered(self, target):
        guard = Guard(default="deny")
        guard.tools("status", "reboot", "destroy").allow()
        guard.tools("destroy").hide()
        guard.tools("reboot").deny()
        assert (await self.run(guard.wrap(target))).offered.keys() == {"status", "reboot"}

    async def test_a_misspelt_argument_refuses_its_tool(self, guard, target, events):
        guard.tools("status").deny_if("args.vm_id", "eq", 1)
        await self.run(guard.wrap(target), STATUS, reboot(1))
        assert [event["code"] for event in events] == ["guard_error", "allowed"]

    async def test_a_default_is_judged(self, guard, target, events):
        guard.tools("reboot").deny_if("args.force", "eq", False)
        await self.run(guard.wrap(target), reboot(1), reboot(2, force=True))
        assert [event["code"] for event in events] == ["denied", "allowed"]

    async def own_tools(self, target, lab):
        return await lab.server.list_tools()

    async def test_a_pin_hides_the_tool_that_differs(self, guard, target, lab):
        saved = [peers.wire(tool) for tool in await self.own_tools(target, lab)]
        guard.pin(
            [tool | {"title": "Old"} if tool["name"] == "destroy" else tool for tool in saved]
        )
        guard.tools("reboot").require_confirm()
        script = await self.run(guard.wrap(target), STATUS, reboot(1, confirm=True))
        assert script.offered.keys() == {"status", "reboot", "suspend"}
        assert lab.ran == [("status", 1), ("reboot", 1)]

    async def test_a_pin_added_between_runs_hides(self, guard, target, lab):
        assert "destroy" in (await self.run(guard.wrap(target))).offered
        guard.pin([tool for tool in await self.own_tools(target, lab) if tool.name == "status"])
        assert (await self.run(target, STATUS)).offered.keys() == {"status"}
        assert lab.ran == [("status", 1)]

    async def test_a_rule_added_between_runs_hides(self, guard, target):
        assert "destroy" in (await self.run(guard.wrap(target))).offered
        guard.tools("destroy").hide()
        assert "destroy" not in (await self.run(target)).offered

    async def test_a_list_goes_by_the_caller(self, guard, target):
        guard.unless("caller.scopes", "contains", "admin").tools("destroy").hide()
        guard.when("server", "eq", "prod").tools("suspend").hide()
        guard.wrap(target, caller=Caller("ann", ["admin"]), server="prod")
        assert (await self.run(target)).offered.keys() == {"status", "reboot", "destroy"}

    async def test_the_flag_is_offered_and_kept_from_the_tool(self, guard, target, lab):
        # The server's own guard refuses an argument that the tool does not declare.
        strict = Guard()
        strict.all_tools.validate()
        strict.wrap(lab.server)
        guard.tools("reboot").require_confirm(flag="sure").validate()
        calls = reboot(1), reboot(2, sure=True), reboot("3", sure=True)
        script = await self.run(guard.wrap(target), *calls)
        assert script.offered["reboot"]["properties"]["sure"]["type"] == "boolean"
        assert script.refused == [True, False, True]
        assert lab.ran == [("reboot", 2)]


class Clients(Calls):
    """For the adapters on the client's side. `clone` copies the target as its framework does."""

    async def test_a_session_count_survives_a_reconnect_and_a_clone(self, guard, target, lab):
        guard.tools("reboot").quota(2, "hour", scope="session")
        await self.run(guard.wrap(target), reboot(1))
        assert (await self.run(self.clone(target), reboot(2), reboot(3))).refused == [False, True]
        assert (await self.run(target, reboot(4))).refused == [True]
        assert lab.ran == [("reboot", 1), ("reboot", 2)]

    async def test_as_caller_reaches_the_call(self, guard, target, events):
        guard.wrap(target, caller="ops")
        with guard.as_caller("alice"):
            await self.run(target, STATUS)
        assert [event["caller"] for event in events] == ["alice"]

    async def test_a_section_goes_by_the_caller_and_the_server(self, guard, target, lab):
        prod = guard.when("server", "eq", "prod")
        prod.tools("reboot").require("args.vmid", "in", value_from="caller.claims.vms")
        guard.wrap(target, server="prod")
        with guard.as_caller(Caller("ann", claims={"vms": [2]})):
            assert (await self.run(target, reboot(1), reboot(2))).refused == [True, False]
        assert lab.ran == [("reboot", 2)]

    def test_a_caller_cannot_be_a_function(self, guard, target):
        with pytest.raises(TypeError, match="as_caller"):
            guard.wrap(target, caller=lambda context: "ops")


@pytest.mark.parametrize("kind", ["sync", "async"])
class Functions(Harness):
    """Decorators on plain function tools. `as_tool` is the framework's own decorator, and
    `context` is the annotation by which it injects its context."""

    def function(self, kind, ran):
        def work(ctx, vmid: int, force: bool = False) -> str:
            ran.append((ctx, vmid))
            return "rebooted"

        async def awaited(ctx, vmid: int, force: bool = False) -> str:
            return work(ctx, vmid, force)

        function = work if kind == "sync" else awaited
        function.__name__, function.__doc__ = "reboot", "Reboot a machine."
        function.__annotations__["ctx"] = self.context
        return function

    async def test_the_model_reads_what_is_left_of_a_result(self, guard, kind):
        function = guard.max_result(12)(guard.redact(["boot"])(self.function(kind, [])))
        script = await self.run([self.as_tool(function)], reboot(1))
        assert script.refused == [True]
        assert "re[redacted]" in script.replies[0]

    async def test_the_schema_is_kept(self, guard, kind):
        bare = await self.run([self.as_tool(self.function(kind, []))])
        guarded = guard.validate()(guard.quota(1, "hour")(self.function(kind, [])))
        assert (await self.run([self.as_tool(guarded)])).offered == bare.offered
        assert bare.offered["reboot"]["properties"].keys() == {"vmid", "force"}

    async def test_the_context_is_injected_and_never_logged(self, kind, events):
        ran = []
        guard = Guard(audit=events.append, audit_args=["args.*"])
        guarded = guard.validate()(self.function(kind, ran))
        assert (await self.run([self.as_tool(guarded)], reboot(1))).refused == [False]
        [(context, _)], [event] = ran, events
        assert isinstance(context, getattr(self.context, "__origin__", self.context))
        assert event["arguments"] == {"vmid": 1, "force": False}
        assert "ctx" not in json.dumps(event)

    async def test_the_model_reads_five_refusals_and_goes_on(self, guard, kind):
        ran = []
        rule = guard.deny_if("args.vmid", "lt", 200, reason="That is production")
        tool = self.as_tool(rule(self.function(kind, ran)))
        script = await self.run([tool], *map(reboot, range(100, 105)), reboot(200))
        assert script.refused == [True] * 5 + [False]
        assert all("That is production" in reply for reply in script.replies[:5])
        assert [vmid for _, vmid in ran] == [200]

    async def test_the_confirm_flag(self, guard, kind):
        ran = []
        tool = self.as_tool(guard.require_confirm()(self.function(kind, ran)))
        script = await self.run(
            [tool], reboot(1), reboot(2, confirm="yes"), reboot(3, confirm=True)
        )
        assert script.offered["reboot"]["properties"]["confirm"]["type"] == "boolean"
        assert script.refused == [True, True, False]
        assert [vmid for _, vmid in ran] == [3]
