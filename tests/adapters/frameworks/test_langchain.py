import contextlib
import warnings
from typing import Annotated

import fastmcp
import pytest
from fastmcp.client.group import ClientGroup
from langchain.tools import InjectedState, InjectedToolCallId, ToolRuntime, tool
from langchain_core.callbacks import Callbacks
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from mcp import types

from adapters.frameworks import graphs, scenario
from adapters.frameworks.graphs import GO, THREAD, Scripted, run
from adapters.frameworks.scenario import STATUS, Script, reboot, run_snippet
from mcpguard import Guard, PolicyViolation
from peers import Context

with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "`langchain.mcp` is in beta")
    from langchain.mcp import MCPAdapter


class TestClient(scenario.Clients, scenario.Lists, graphs.Graphs):
    clone = staticmethod(lambda client: client.new())

    @pytest.fixture(params=["auto", "legacy"])
    def target(self, request, lab):
        return fastmcp.Client(lab.url, mode=request.param)

    @contextlib.asynccontextmanager
    async def tools(self, client):
        yield await MCPAdapter(client).list_tools()


class TestFunctions(scenario.Functions):
    context = ToolRuntime

    def as_tool(self, function):
        made = tool(function)
        made.handle_tool_error = True
        return made

    async def play(self, tools, script):
        await graphs.agent(tools, script).ainvoke(GO)


async def test_an_adapter_made_earlier_is_wrapped_by_its_own_client(guard, lab):
    guard.tools("destroy").hide()
    adapter = MCPAdapter(lab.url)
    tools = await adapter.list_tools()
    guard.wrap(adapter.client)
    assert (await run(tools, ("destroy", {"vmid": 1}))).refused == [True]
    assert "destroy" not in [tool.name for tool in await adapter.list_tools()]
    assert lab.ran == []


async def test_the_members_of_a_group_are_judged_without_the_prefix(guard, lab):
    guard.tools("destroy").hide()
    guard.tools("reboot").deny()
    group = ClientGroup({"lab": guard.wrap(fastmcp.Client(lab.url))})
    script = await run(await MCPAdapter(group).list_tools(), ("lab_reboot", {"vmid": 1}))
    assert script.offered.keys() == {"lab_status", "lab_reboot", "lab_suspend"}
    assert (script.refused, lab.ran) == ([True], [])


async def test_a_servers_own_question_is_charged_again_on_resuming(guard, lab):
    @lab.server.tool()
    async def wipe(context: Context) -> str | types.InputRequiredResult:
        if context.input_responses:
            return "wiped"
        form = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
        return types.InputRequiredResult(input_requests={"q": types.ElicitRequest(params=form)})

    guard.tools("wipe").quota(2, "hour")
    tools = await MCPAdapter(guard.wrap(fastmcp.Client(lab.url))).list_tools()
    graph = graphs.agent(tools, script := Script(("wipe", {})), checkpointer=InMemorySaver())
    await graph.ainvoke(GO, THREAD)
    await graph.ainvoke(Command(resume={"responses": {"q": {"action": "accept"}}}), THREAD)
    assert "wiped" in script.replies[0]
    assert (await guard.authorize("wipe")).code == "rate_limited"


async def test_nothing_that_langchain_injects_is_an_argument(guard, events):
    @tool
    @guard.validate()
    def status(
        vmid: int,
        config: RunnableConfig,
        state: Annotated[dict, InjectedState],
        call_id: Annotated[str, InjectedToolCallId],
        callbacks: Callbacks = None,
    ) -> str:
        """Look at a machine."""
        return f"{call_id} {len(state['messages'])} {'configurable' in config} {bool(callbacks)}"

    assert (await run([status], STATUS)).replies == ["call-0 2 True True"]
    assert [event["argument_names"] for event in events] == [["vmid"]]


async def test_by_default_a_decorators_refusal_ends_the_run(guard):
    @tool
    @guard.deny()
    def status(vmid: int) -> str:
        """Look at a machine."""
        pytest.fail("it ran")

    with pytest.raises(PolicyViolation):
        await run([status], STATUS)
    with pytest.raises(NotImplementedError, match="sync"):
        status.invoke({"vmid": 1})


async def test_the_snippet_in_the_docs_runs(guard, lab):
    guard.tools("reboot").deny()
    script = Script(STATUS, reboot(1))
    await run_snippet("LangChain", guard=guard, url=lab.url, model=Scripted(script=script))
    assert (script.refused, lab.ran) == ([False, True], [("status", 1)])


async def test_the_manual_on_interrupts(lab):
    script = Script(reboot(1))
    await run_snippet("LangChain", 1, url=lab.url, model=Scripted(script=script))
    assert (script.refused, lab.ran) == ([False], [("reboot", 1)])


async def test_the_manual_on_function_tools():
    names = await run_snippet("LangChain", 2, guard=Guard())
    assert (await run([names["reboot"]], *[reboot(1)] * 4)).refused == [False] * 3 + [True]


async def test_the_manual_on_fastmcp(guard, lab):
    guard.tools("lab_destroy").hide()
    guard.tools("lab_reboot").deny()
    names = await run_snippet("FastMCP", guard=guard, url=lab.url)
    tools = await MCPAdapter(names["server"]).list_tools()
    calls = [("lab_status", {"vmid": 1}), ("lab_reboot", {"vmid": 1}), *[reboot(1)] * 4]
    script = await run(tools, *calls)
    assert "lab_destroy" not in script.offered
    assert script.refused == [False, True, False, False, False, True]
    assert lab.ran == [("status", 1)]


def test_importing_mcpguard_leaves_the_framework_alone():
    scenario.assert_not_imported("langchain", "langchain_core", "langgraph", "fastmcp")
