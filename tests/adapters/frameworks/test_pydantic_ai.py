import copy

import fastmcp
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    RunContext,
)
from pydantic_ai.exceptions import UnexpectedModelBehavior
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.messages import ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from adapters.frameworks import scenario
from adapters.frameworks.scenario import STATUS, Script, reboot, run_snippet
from mcpguard import Guard, PolicyError


def scripted(script):
    async def respond(messages, info):
        offered = {tool.name: tool.parameters_json_schema for tool in info.function_tools}
        parts = [part for message in messages for part in message.parts]
        replies = [p.content for p in parts if p.part_kind in ("tool-return", "retry-prompt")]
        step = script.turn(offered, replies)
        return ModelResponse([ToolCallPart(*step) if step else TextPart("done")])

    return FunctionModel(respond)


async def run(toolset, *calls):
    await Agent(scripted(script := Script(*calls)), toolsets=[toolset]).run("go")
    return script


class TestToolset(scenario.Clients, scenario.Lists):
    clone = staticmethod(copy.copy)

    @pytest.fixture(params=["one client", "a client for each run"])
    def target(self, request, lab):
        headers = None if request.param == "one client" else lambda context: {"x-run": "1"}
        return MCPToolset(lab.url, headers=headers, init_timeout=60)

    async def play(self, toolset, script):
        await Agent(scripted(script), toolsets=[toolset]).run("go")


class TestClient(scenario.Clients, scenario.Lists):
    clone = staticmethod(lambda client: client.new())

    @pytest.fixture
    def target(self, lab):
        return fastmcp.Client(lab.url)

    async def play(self, client, script):
        toolset = MCPToolset(client, tool_error_behavior="failed")
        await Agent(scripted(script), toolsets=[toolset]).run("go")


class TestFunctions(scenario.Functions):
    context = RunContext[None]
    as_tool = staticmethod(lambda function: function)

    async def play(self, tools, script):
        await Agent(scripted(script), tools=tools).run("go")


async def test_a_wrapped_client_alone_ends_the_run_at_the_second_refusal(guard, lab):
    guard.tools("reboot").deny()
    with pytest.raises(UnexpectedModelBehavior, match="retries"):
        await run(MCPToolset(guard.wrap(fastmcp.Client(lab.url))), reboot(1), reboot(2))


async def test_the_servers_own_errors_still_use_up_retries(guard, lab):
    with pytest.raises(UnexpectedModelBehavior, match="retries"):
        await run(guard.wrap(MCPToolset(lab.url)), reboot("x"), reboot("y"))


async def test_a_list_given_to_the_toolset_is_filtered(guard, lab):
    guard.tools("destroy").hide()
    guard.tools("reboot").require_confirm()
    tools = await MCPToolset(lab.url).list_tools()
    script = await run(guard.wrap(MCPToolset(lab.url, tools=tools)), reboot(1, confirm=True))
    assert "destroy" not in script.offered
    assert "confirm" in script.offered["reboot"]["properties"]
    assert lab.ran == [("reboot", 1)]


async def test_a_connected_toolset_with_a_warm_cache(guard, lab):
    guard.tools("destroy").hide()
    async with MCPToolset(lab.url) as toolset:
        await toolset.list_tools()
        assert (await run(guard.wrap(toolset))).offered.keys() == {"status", "reboot", "suspend"}
        guard.tools("suspend").hide()
        guard.tools("reboot").deny()
        script = await run(toolset, reboot(1))
    assert script.offered.keys() == {"status", "reboot"}
    assert (script.refused, lab.ran) == ([True], [])


async def test_the_guard_judges_what_a_prefix_and_a_processor_send(guard, lab):
    async def process(context, call, name, arguments):
        return await call(name, {"vmid": arguments["vmid"] + 100})

    guard.tools("reboot").deny_if("args.vmid", "eq", 101)
    toolset = MCPToolset(lab.url, process_tool_call=process).prefixed("lab")
    with pytest.raises(TypeError, match="MCPToolset"):
        guard.wrap(toolset)
    guard.wrap(toolset.wrapped)
    script = await run(toolset, ("lab_reboot", {"vmid": 1}), ("lab_reboot", {"vmid": 2}))
    assert script.refused == [True, False]
    assert lab.ran == [("reboot", 102)]


async def test_the_approver_can_defer_a_call(lab):
    answers = []

    async def approver(call):
        if not answers:
            raise ApprovalRequired
        return answers.pop()

    guard = Guard(approver=approver)
    guard.tools("reboot").require_approval().quota(1, "hour")
    agent = Agent(
        scripted(script := Script(reboot(1))),
        toolsets=[guard.wrap(MCPToolset(lab.url))],
        output_type=[str, DeferredToolRequests],
    )
    paused = await agent.run("go")
    [call] = paused.output.approvals
    assert lab.ran == []
    answers.append(True)
    results = DeferredToolResults(approvals={call.tool_call_id: True})
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert (script.refused, lab.ran) == ([False], [("reboot", 1)])


async def test_a_toolset_that_raises_errors_raises_refusals(guard, lab):
    guard.tools("reboot").deny()
    with pytest.raises(fastmcp.exceptions.ToolError, match="Policy violation"):
        await run(guard.wrap(MCPToolset(lab.url, tool_error_behavior="error")), reboot(1))


def test_a_private_name_that_has_moved_fails_at_wrap(guard, lab, monkeypatch):
    toolset = MCPToolset(lab.url)
    monkeypatch.delattr(MCPToolset, "_build_client")
    with pytest.raises(TypeError, match="_build_client"):
        guard.wrap(toolset)


async def test_the_snippet_in_the_docs_runs(guard, lab):
    guard.tools("reboot").deny()
    script = Script(STATUS, reboot(1), reboot(2))
    await run_snippet("Pydantic AI", guard=guard, url=lab.url, model=scripted(script))
    assert script.refused == [False, True, True]
    assert lab.ran == [("status", 1)]


def test_importing_mcpguard_leaves_the_framework_alone():
    scenario.assert_not_imported("pydantic_ai", "fastmcp")


async def test_a_rule_by_name_reads_the_fields_of_a_lone_model(guard):
    class Spec(BaseModel):
        vmid: int

    guard.tools("stop").deny_if("args.vmid", "eq", 105)

    @guard.protect()
    def stop(spec: Spec) -> str:
        return "stopped"

    script = Script(("stop", {"vmid": 105}), ("stop", {"vmid": 200}))
    await Agent(scripted(script), tools=[stop]).run("go")
    assert script.refused == [True, False]


async def test_a_cached_list_is_not_given_to_another_caller(guard, lab):
    async def offered():
        return (await run(toolset)).offered

    async with guard.wrap(MCPToolset(lab.url)) as toolset:
        await scenario.assert_each_caller_gets_its_own_list(guard, offered)


async def test_resources_and_prompts_are_guarded(lab):
    guard = scenario.guard_of_a_library(lab)
    async with MCPToolset(lab.url) as toolset:
        assert len(await toolset.list_resources()) == len(await toolset.list_prompts()) == 2
        guard.wrap(toolset)
        assert [each.name for each in await toolset.list_resources()] == ["open"]
        assert [each.name for each in await toolset.list_prompts()] == ["open"]
        await scenario.assert_one_use_is_allowed(lambda: toolset.read_resource("docs://open"))
        await scenario.assert_one_use_is_allowed(lambda: toolset.get_prompt("open"))


@pytest.mark.parametrize("make", [Agent, FunctionToolset])
def test_a_decorator_above_the_frameworks_own_raises_at_once(make):
    host = make()
    with pytest.raises(PolicyError, match="never run"):

        @Guard().deny()
        @host.tool_plain
        def stop() -> None: ...
