"""The real SDK, with a transport that plays the part of Claude Code and of its model."""

import asyncio
import copy
import dataclasses
import itertools
import json
import re

import pytest
from claude_agent_sdk import (
    AgentDefinition,
    ClaudeAgentOptions,
    ClaudeSDKClient,
    CLIConnectionError,
    HookMatcher,
    Transport,
    create_sdk_mcp_server,
    query,
    tool,
)

import endings
import peers
from adapters.frameworks import scenario
from adapters.frameworks.scenario import STATUS, Script, reboot, run_snippet
from mcpguard import Guard, PolicyError

ELSEWHERE = {"command": "never-started"}


class Code(Transport):
    """Lists the tools of the server "lab", and for each call runs the hooks and then the tool. A
    call to a full name, such as `mcp__other__tool`, goes no further than the hooks."""

    def __init__(self, options, script, honours_on_failure=True):
        self._servers, self._script = options.mcp_servers, script
        self._features = {"response": {"hook_on_failure_supported": honours_on_failure}}
        self._out, self._waiting, self._ids = asyncio.Queue(), {}, itertools.count()
        self._task, self.matchers, self.answers = None, [], []

    async def connect(self):
        pass

    def is_ready(self):
        return True

    async def write(self, data):
        message = json.loads(data)
        if message["type"] == "control_request":
            self.matchers = (message["request"]["hooks"] or {}).get("PreToolUse", [])
            done = {"subtype": "success", "request_id": message["request_id"]}
            self._out.put_nowait({"type": "control_response", "response": done | self._features})
        elif message["type"] == "control_response":
            self._waiting.pop(message["response"]["request_id"]).set_result(message["response"])
        else:
            self._task = asyncio.create_task(self._turns())
            self._task.add_done_callback(lambda _: self._out.put_nowait(None))

    async def read_messages(self):
        while message := await self._out.get():
            yield message
        await self._task

    async def end_input(self):
        pass

    async def close(self):
        pass

    async def _ask(self, **request):
        answer = self._waiting[key := str(next(self._ids))] = asyncio.Future()
        self._out.put_nowait({"type": "control_request", "request_id": key, "request": request})
        return (await answer)["response"]

    async def _mcp(self, method, **params):
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        if not method.startswith("notifications/"):
            message["id"] = next(self._ids)
        answer = await self._ask(subtype="mcp_message", server_name="lab", message=message)
        return answer["mcp_response"]["result"]

    async def _turns(self):
        config = self._servers.get("lab", {}) if isinstance(self._servers, dict) else {}
        offered, replies = {}, []
        if "instance" in config:
            client = {
                "capabilities": {"elicitation": {}},
                "clientInfo": {"name": "", "version": ""},
            }
            await self._mcp("initialize", protocolVersion="2025-11-25", **client)
            await self._mcp("notifications/initialized")
            offered = {
                t["name"]: t["inputSchema"] for t in (await self._mcp("tools/list"))["tools"]
            }
        while step := self._script.turn(offered, replies):
            replies.append(await self._call(config, *step))

    async def _call(self, config, name, arguments, call_id):
        full_name = f"mcp__lab__{name}" if name in ("status", "reboot", "suspend", "act") else name
        event = {"hook_event_name": "PreToolUse", "tool_name": full_name, "tool_input": arguments}
        denials = []
        for matcher in self.matchers:
            for hook in matcher["hookCallbackIds"]:
                if re.search(matcher["matcher"] or "", full_name):
                    answer = await self._ask(
                        subtype="hook_callback", callback_id=hook, input=event, tool_use_id=call_id
                    )
                    self.answers.append(answer)
                    if output := answer.get("hookSpecificOutput"):
                        assert output["permissionDecision"] == "deny"
                        denials.append(output["permissionDecisionReason"])
        if denials:
            return denials[0]
        if name == full_name:
            return "passed the hooks"
        if "instance" in config:
            return peers.text(await self._mcp("tools/call", name=name, arguments=arguments))
        async with peers.connect_http(config["url"]) as peer:
            return peers.text(await peer.call(name, **arguments))


async def play(options, script, **features):
    transport = Code(options, script, **features)
    async for _ in query(prompt="go", options=options, transport=transport):
        pass
    return transport


async def run(options, *calls):
    await play(options, script := Script(*calls))
    return script


def sdk_server(ran):
    def make(name, reply, **schema):
        @tool(name, name, {"type": "object", "properties": schema, "additionalProperties": False})
        async def handler(arguments):
            ran.append((name, *arguments.values()))
            return {"content": [{"type": "text", "text": reply}]}

        return handler

    vmid = {"type": "integer"}
    tools = [make(name, "running", vmid=vmid) for name in ("status", "reboot", "destroy")]
    return create_sdk_mcp_server(
        "lab", tools=[*tools, make("suspend", "suspended", vmid=vmid, confirm={"type": "boolean"})]
    )


class TestInProcess(scenario.Calls, scenario.Lists):
    test_a_default_is_judged = None  # its tools have no defaults

    @pytest.fixture
    def target(self, lab):
        return sdk_server(lab.ran)

    async def own_tools(self, target, lab):
        async with peers.connect(sdk_server([])["instance"]) as peer:
            return (await peer.client.list_tools()).tools

    def offering(self, act, target, lab):
        @tool("act", "act", {"do": str})
        async def handler(arguments):
            return {"content": [{"type": "text", "text": await act(**arguments)}]}

        return create_sdk_mcp_server("lab", tools=[handler])

    async def play(self, server, script):
        await play(ClaudeAgentOptions(mcp_servers={"lab": server}), script)


class TestHook(scenario.Clients):
    clone = staticmethod(dataclasses.replace)

    @pytest.fixture
    def target(self, lab):
        return ClaudeAgentOptions(mcp_servers={"lab": {"type": "http", "url": lab.url}})

    async def play(self, options, script):
        await play(options, script)

    @endings.each_case
    async def test_the_rules_that_see_the_end(self, case, target, lab, events):
        """The hook sees none, so it refuses them, and refunds nothing."""
        ran = []
        guard = Guard(audit=events.append)
        target = self.guarded(guard, case.rule, endings.make_act(ran.append), target, lab)
        await self.run(target, *[("act", {"do": step.do}) for step in case.steps])
        codes = [event["code"] for event in events]
        if case.needs_end:
            assert (set(codes), ran) == ({"guard_error"}, [])
        else:
            assert codes == ["allowed"] * 2 + ["rate_limited"] * (len(case.steps) - 2)


async def test_the_hook_has_no_opinion_on_what_it_allows_and_blocks_if_it_fails(guard):
    async def theirs(*_):
        return {"systemMessage": "seen"}

    hooks = {"PreToolUse": [HookMatcher(hooks=[theirs])], "Stop": [HookMatcher(hooks=[theirs])]}
    options = guard.wrap(ClaudeAgentOptions(hooks=hooks))
    code = await play(options, Script(("mcp__git__log", {})))
    assert code.answers == [{"systemMessage": "seen"}, {}]
    assert code.matchers[1]["onFailure"] == "block"
    assert code.matchers[1]["timeout"] > 300
    assert options.hooks["Stop"] == hooks["Stop"]
    assert len(hooks["PreToolUse"]) == 1
    with pytest.raises(CLIConnectionError, match="on_failure"):
        await play(options, Script(), honours_on_failure=False)


async def test_built_in_tools_are_left_alone():
    options = Guard(default="deny").wrap(ClaudeAgentOptions())
    assert (await run(options, ("Bash", {}), ("mcp__git__log", {}))).refused == [False, True]
    [matcher] = options.hooks["PreToolUse"]
    matcher.matcher = None
    assert (await run(options, ("Bash", {}))).refused == [False]


async def test_the_streaming_client_runs_the_hook(guard):
    guard.tools("push").deny()
    options, script = guard.wrap(ClaudeAgentOptions()), Script(("mcp__git__push", {}))
    async with ClaudeSDKClient(options, Code(options, script)) as client:
        await client.query("go")
        async for _ in client.receive_messages():
            pass
    assert script.refused == [True]


@pytest.mark.parametrize(
    ("servers", "strict", "full_name", "judged_as"),
    [
        ({}, False, "mcp__git__push", "push"),
        ("servers.json", True, "mcp__git__push", "push"),
        ({"my.git": ELSEWHERE}, True, "mcp__my_git__push", "push"),
        ({"a__b": ELSEWHERE}, True, "mcp__a__b__push", "push"),
        ({"a": ELSEWHERE}, True, "mcp__a__b__push", "b__push"),
        ({"a": ELSEWHERE}, False, "mcp__a__b__push", None),  # settings may hold a server "a__b"
        ({"a": ELSEWHERE, "a__b": ELSEWHERE}, True, "mcp__a__b__push", None),
        ({}, False, "mcp__a___push", None),
        ({}, False, "mcp__push", None),
        ({}, False, "mcp__fs__files_delete", None),
        ({}, False, "mcp__fs__files_read", "files_read"),
    ],
)
async def test_a_name_is_read_in_one_way_or_refused(
    guard, events, servers, strict, full_name, judged_as
):
    guard.tools("files.delete").deny()
    guard.all_tools.quota(9, "hour")
    options = guard.wrap(ClaudeAgentOptions(mcp_servers=servers, strict_mcp_config=strict))
    assert (await run(options, (full_name, {}))).refused == [judged_as is None]
    [event] = events
    assert event["tool"] == judged_as if judged_as else event["code"] == "guard_error"


async def test_the_second_name_of_a_fastmcp_tool_is_refused(guard):
    options = guard.wrap(ClaudeAgentOptions(mcp_servers={"a": ELSEWHERE}, strict_mcp_config=True))
    assert (await run(options, ("mcp__a____0123456789ab_push", {}))).refused == [True]


def test_the_hook_cannot_enforce_a_pin(guard):
    guard.pin([])
    with pytest.raises(PolicyError, match="cannot enforce a pin"):
        guard.wrap(ClaudeAgentOptions())


async def test_the_hook_knows_no_schema(guard, events):
    guard.tools("push").validate()
    assert (await run(guard.wrap(ClaudeAgentOptions()), ("mcp__git__push", {}))).refused == [True]
    assert [event["code"] for event in events] == ["guard_error"]


@pytest.mark.parametrize("wrapped", [True, False])
async def test_a_call_to_an_in_process_server_is_judged_once(guard, events, wrapped):
    guard.tools("reboot").quota(2, "hour")
    server = sdk_server(ran := [])
    options = ClaudeAgentOptions(mcp_servers={"lab": guard.wrap(server) if wrapped else server})
    assert (await run(guard.wrap(options), *map(reboot, range(3)))).refused == [False, False, True]
    assert (len(events), ran) == (3, [("reboot", 0), ("reboot", 1)])


@pytest.mark.parametrize("clone", [dataclasses.replace, copy.copy])
async def test_a_copy_is_judged_by_its_own_servers(guard, events, clone):
    guard.tools("reboot").deny()
    options = guard.wrap(ClaudeAgentOptions(mcp_servers={"lab": guard.wrap(sdk_server([]))}))
    other = clone(options)
    other.mcp_servers = {"lab": sdk_server(ran := [])}
    assert (await run(other, reboot(1), STATUS)).refused == [True, False]
    assert (len(events), ran) == (2, [("status", 1)])
    with pytest.raises(PolicyError, match="other options"):
        guard.wrap(clone(options), caller="someone else")


async def test_a_subagents_server_of_the_same_name_is_not_taken_for_the_wrapped_one(guard):
    guard.tools("push").deny()
    options = ClaudeAgentOptions(
        mcp_servers={"lab": guard.wrap(sdk_server([]))},
        agents={
            "plain": AgentDefinition("", ""),
            "own": AgentDefinition("", "", mcpServers=["lab", {"lab": ELSEWHERE}]),
        },
    )
    assert (await run(guard.wrap(options), ("mcp__lab__push", {}))).refused == [True]


async def test_hooks_set_after_wrap_do_not_displace_the_guard(guard):
    async def theirs(*_):
        return {"systemMessage": "seen"}

    guard.tools("push").deny()
    options = guard.wrap(ClaudeAgentOptions())
    replaced = dataclasses.replace(options, hooks={"PreToolUse": [HookMatcher(hooks=[theirs])]})
    options.hooks = None
    options.hooks["PreToolUse"] = [HookMatcher(hooks=[theirs])]
    for changed in options, replaced:
        code = await play(changed, script := Script(("mcp__git__push", {})))
        assert (code.answers[0], script.refused) == ({"systemMessage": "seen"}, [True])


async def test_each_query_is_a_new_session_of_an_in_process_server(guard):
    guard.tools("reboot").quota(1, "hour", scope="session")
    options = ClaudeAgentOptions(mcp_servers={"lab": guard.wrap(sdk_server([]))})
    for _ in range(2):
        assert (await run(options, reboot(1), reboot(2))).refused == [False, True]


def test_an_sdk_whose_hooks_cannot_block_on_failure_fails_at_wrap(guard, monkeypatch):
    monkeypatch.delattr(HookMatcher, "on_failure")
    with pytest.raises(TypeError, match="on_failure"):
        guard.wrap(ClaudeAgentOptions())


def test_a_hook_cannot_raise(guard):
    with pytest.raises(TypeError, match="on_refusal"):
        guard.wrap(ClaudeAgentOptions(), on_refusal="raise")


async def test_the_snippet_in_the_docs_runs(guard):
    guard.tools("reboot").quota(1, "hour")
    guard.tools("push").deny()
    names = await run_snippet("Claude Agent SDK", guard=guard, url="http://127.0.0.1/never-used")
    script = await run(names["options"], reboot(1), reboot(2), ("mcp__git__push", {}))
    assert script.refused == [False, True, True]


def test_importing_mcpguard_leaves_the_framework_alone():
    scenario.assert_not_imported("claude_agent_sdk")


@pytest.mark.parametrize("name", ["mcp__git__push", "mcp__git__*", "mcp__git", "mcp__g*", "mcp__*"])
async def test_a_denial_in_claude_codes_own_spelling_lets_nothing_run(guard, logged, name):
    guard.tools(name).deny()
    assert (await run(guard.wrap(ClaudeAgentOptions()), ("mcp__git__push", {}))).refused == [True]
    assert len(logged("prefixed_name")) == 1


async def test_the_hook_judges_a_read_of_a_resource():
    guard = Guard(default="deny")
    guard.resources("docs://*").allow()
    options = guard.wrap(ClaudeAgentOptions(mcp_servers={"other": ELSEWHERE}))
    reads = [("ReadMcpResourceTool", {"server": "other", "uri": u}) for u in ("docs://a", "a://b")]
    assert (await run(options, *reads)).refused == [False, True]
