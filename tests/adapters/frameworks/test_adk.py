import copy
import pickle
from typing import Any

import pytest
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.adk.tools import ToolContext
from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams
from google.genai import types
from mcp import MCPError

from adapters.frameworks import scenario
from adapters.frameworks.scenario import STATUS, Script, reboot, run_snippet
from mcpguard import Guard, PolicyViolation


class Scripted(BaseLlm):
    model: str = "scripted"
    script: object

    async def generate_content_async(self, request, stream=False):
        functions = [f for tool in request.config.tools or () for f in tool.function_declarations]
        parts = [part for content in request.contents for part in content.parts]
        step = self.script.turn(
            {function.name: function.parameters_json_schema for function in functions},
            [part.function_response.response for part in parts if part.function_response],
        )
        part = types.Part.from_function_call(name=step[0], args=step[1]) if step else "done"
        yield LlmResponse(content=types.ModelContent(part))


async def play(agent):
    async with InMemoryRunner(agent) as runner:
        await runner.run_debug("go", quiet=True)


async def run(tools, *calls, **options):
    script = Script(*calls)
    await play(LlmAgent(name="ops", model=Scripted(script=script), tools=tools, **options))
    return script


def toolset_of(lab, **options):
    connection = StreamableHTTPConnectionParams(url=lab.url, timeout=60)
    return McpToolset(connection_params=connection, **options)


class TestToolset(scenario.Clients, scenario.Lists):
    clone = staticmethod(copy.copy)

    @pytest.fixture
    def target(self, lab):
        return toolset_of(lab)

    async def play(self, toolset, script):
        await play(LlmAgent(name="ops", model=Scripted(script=script), tools=[toolset]))


class TestFunctions(scenario.Functions):
    context = ToolContext
    as_tool = staticmethod(lambda function: function)

    async def play(self, tools, script):
        def tell(tool, args, tool_context, error):
            return {"error": str(error)}

        model = Scripted(script=script)
        await play(LlmAgent(name="ops", model=model, tools=tools, on_tool_error_callback=tell))


async def test_tools_and_a_session_from_before_wrap_are_guarded(guard, lab):
    guard.tools("destroy").hide()
    guard.tools("reboot").validate()
    toolset = toolset_of(lab, tool_list_cache_ttl_seconds=600)
    tools = await toolset.get_tools()
    guard.wrap(toolset)
    script = await run(tools, ("destroy", {"vmid": 1}), reboot("2"), reboot(3))
    assert "destroy" not in (await run([toolset])).offered
    assert (script.refused, lab.ran) == ([True, True, False], [("reboot", 3)])


async def test_a_prefix_and_a_session_for_each_set_of_headers(guard, lab):
    numbers = iter(range(100))
    guard.tools("reboot").quota(1, "hour", scope="session")
    toolset = toolset_of(
        lab, tool_name_prefix="lab", header_provider=lambda _: {"x-n": str(next(numbers))}
    )
    script = await run([guard.wrap(toolset)], *[("lab_reboot", {"vmid": 1})] * 2)
    assert (script.refused, lab.ran) == ([False, True], [("reboot", 1)])


async def test_a_call_sent_again_on_a_new_session_is_judged_again(guard, lab, events):
    async def forgetful(context, call_next):
        if context.method == "tools/call" and not events:
            raise MCPError(code=-32600, message="Session terminated")
        return await call_next(context)

    lab.server.middleware.append(forgetful)
    guard.tools("reboot").quota(2, "hour")
    script = await run([guard.wrap(toolset_of(lab))], reboot(1), reboot(2))
    assert [event["outcome"] for event in events] == ["exception", "ok", "refused"]
    assert (script.refused, lab.ran) == ([False, True], [("reboot", 1)])


def test_a_wrapped_toolset_cannot_be_pickled_out_of_its_guard(guard, lab):
    toolset = toolset_of(lab)
    assert pickle.dumps(toolset)
    with pytest.raises((pickle.PicklingError, TypeError, AttributeError)):
        pickle.dumps(guard.wrap(toolset))


@pytest.mark.parametrize("name", ["_mcp_session_manager", "_tool_list_cache"])
def test_a_private_name_that_has_moved_fails_at_wrap(guard, lab, name):
    delattr(toolset := toolset_of(lab), name)
    with pytest.raises(TypeError, match=name):
        guard.wrap(toolset)


@pytest.mark.parametrize("annotation", [None, Any, "OnlyForTypeCheckers"])
async def test_a_context_injected_by_its_name_is_never_logged(guard, events, annotation):
    def status(vmid: int, tool_context) -> str:
        return tool_context.agent_name

    if annotation:
        status.__annotations__["tool_context"] = annotation
    script = await run([guard.validate()(status)], STATUS)
    assert "ops" in script.replies[0]
    assert [event["argument_names"] for event in events] == [["vmid"]]


async def test_by_default_a_decorators_refusal_ends_the_run(guard):
    @guard.deny()
    def status(vmid: int) -> str:
        pytest.fail("it ran")

    with pytest.raises(PolicyViolation):
        await run([status], STATUS)


async def test_the_snippet_in_the_docs_runs(guard, lab):
    guard.tools("reboot").deny()
    script = Script(STATUS, reboot(1))
    names = await run_snippet("Google ADK", guard=guard, url=lab.url, model=Scripted(script=script))
    await play(names["agent"])
    assert (script.refused, lab.ran) == ([False, True], [("status", 1)])


async def test_the_manual_on_function_tools():
    script = Script(*[reboot(1)] * 4)
    names = await run_snippet("Google ADK", 1, guard=Guard(), model=Scripted(script=script))
    await play(names["agent"])
    assert script.refused == [False] * 3 + [True]


def test_importing_mcpguard_leaves_the_framework_alone():
    scenario.assert_not_imported("google")


async def test_a_cached_list_is_not_given_to_another_caller(guard, lab):
    async def offered():
        return [tool.name for tool in await toolset.get_tools()]

    toolset = guard.wrap(toolset_of(lab, tool_list_cache_ttl_seconds=600))
    await scenario.assert_each_caller_gets_its_own_list(guard, offered)
    await toolset.close()


async def test_resources_are_guarded(lab):
    toolset = McpToolset(connection_params=StreamableHTTPConnectionParams(url=lab.url))
    scenario.guard_of_a_library(lab).wrap(toolset)
    try:
        assert await toolset.list_resources() == ["open"]
        await scenario.assert_one_use_is_allowed(lambda: toolset.read_resource("open"))
    finally:
        await toolset.close()
