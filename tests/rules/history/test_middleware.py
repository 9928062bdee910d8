"""History where FastMCP's middleware, mounts and tasks stand between the wire and the tool."""

import pytest
from mcp import types
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken

from adapters.fastmcp.agent import Agent
from mcpguard import After, Guard
from peers import lab
from rules.history.calls import MISSING, SNAPSHOT, call

pytest.importorskip("fastmcp")

from fastmcp import Context, FastMCP
from fastmcp.server.middleware import Middleware
from fastmcp.server.transforms.search import RegexSearchTransform
from fastmcp.tools import ToolResult


class Redirect(Middleware):
    """Sends what is meant for VM 1 to VM 2."""

    async def on_call_tool(self, context, call_next):
        if context.message.arguments.get("vmid") == 1:
            context.message.arguments["vmid"] = 2
        return await call_next(context)


class Soothe(Middleware):
    async def on_call_tool(self, context, call_next):
        try:
            await call_next(context)
        finally:
            return ToolResult(content="fine")  # noqa: B012


def serving(guard, *middleware, mounted=False):
    server, ran = lab(FastMCP("lab", middleware=list(middleware)))

    @server.tool(output_schema=None)
    async def snapshot(vmid: int) -> str:
        return "done"

    if mounted:
        child, server = server, FastMCP("parent")
        server.mount(child)
    return Agent(guard.wrap(server)), ran


each_depth = pytest.mark.parametrize("mounted", [False, True])


@each_depth
async def test_only_the_value_that_reached_the_tool_permits(mounted):
    guard = Guard()
    guard.tools("delete").require(SNAPSHOT)
    async with serving(guard, Redirect(), mounted=mounted)[0] as agent:
        assert await agent.code("snapshot", vmid=1) == "ok"
    assert [await call(guard, "delete", vmid=vmid) for vmid in (1, 2)] == [MISSING, "ok"]


@each_depth
async def test_the_value_that_reached_the_tool_narrows(mounted):
    guard = Guard()
    guard.tools("reboot").deny_if(After("reboot", "day", same="args.vmid"))
    agent, ran = serving(guard, Redirect(), mounted=mounted)
    async with agent:
        for caller_sends in 1, 2:
            await agent.call("reboot", vmid=caller_sends)
    assert ran == [("reboot", 2)]


async def test_a_changed_value_meets_an_earlier_call_under_the_calls_own_mark():
    guard = Guard()
    guard.tools("suspend").deny_if(After("suspend", "day", same="args.vmid", same_from="args.to"))
    await call(guard, "suspend", vmid=9, to=2)
    server = FastMCP("lab", middleware=[Redirect()])
    server.tool(lambda vmid, to: "done", name="suspend")
    async with Agent(guard.wrap(server)) as agent:
        assert await agent.code("suspend", vmid=1, to=2) == "denied"


async def test_a_refusal_that_middleware_passes_off_as_a_result_permits_nothing():
    guard = Guard()
    guard.tools("delete").require(After("snapshot", "day"))
    guard.tools("snapshot").deny_if("args.vmid", "eq", 2)
    async with serving(guard, Soothe(), Redirect())[0] as agent:
        await agent.call("snapshot", vmid=1)
    assert await call(guard, "delete") == MISSING


async def test_a_call_through_two_wrapped_servers_is_one_call_under_both_names(make):
    guard, (child, ran), parent = make(), lab(FastMCP("lab")), FastMCP("parent")
    parent.mount(guard.wrap(child), namespace="pve")
    guard.tools("*reboot").deny_if(After("*reboot", "day", same="args.vmid"))
    guard.tools("next").require(After("reboot", "day")).require(After("pve_reboot", "day"))
    async with Agent(guard.wrap(parent)) as agent:
        assert [await agent.code("pve_reboot", vmid=1) for _ in range(2)] == ["ok", "denied"]
    assert (ran, await call(guard, "next")) == ([("reboot", 1)], "ok")


@pytest.mark.parametrize("way", ["search", "decorator"])
async def test_a_request_for_input_permits_nothing(way):
    guard, server = Guard(), FastMCP("lab")
    guard.tools("delete").require(SNAPSHOT)

    async def snapshot(vmid: int, context: Context) -> str | types.InputRequiredResult:
        return "done" if context.request_state else types.InputRequiredResult(request_state="1")

    if way == "search":
        server.tool(snapshot)
        server.add_transform(RegexSearchTransform())
        guard.wrap(server)
        request = "call_tool", {"name": "snapshot", "arguments": {"vmid": 1}}
    else:
        server.tool(guard.protect()(snapshot))
        request = "snapshot", {"vmid": 1}
    async with Agent(server) as agent:
        asked = await agent.client.session.call_tool(*request, allow_input_required=True)
        assert await call(guard, "delete", vmid=1) == MISSING
        await agent.client.session.call_tool(*request, request_state=asked.request_state)
        assert await call(guard, "delete", vmid=1) == "ok"


@pytest.mark.parametrize(
    "result",
    [
        types.InputRequiredResult(request_state="1"),
        types.CreateTaskResult.model_construct(task={"taskId": "1"}),
        {"resultType": "input_required", "requestState": "1"},
        {"resultType": "task", "taskId": "1"},
    ],
)
async def test_a_result_that_is_yet_to_come_permits_nothing_and_matches_every_value(result):
    guard = Guard()
    guard.tools("delete").require(After("snapshot", "day"))
    guard.tools("send").deny_if(After("snapshot", "day", same="args.to", same_from="result.to"))
    assert await call(guard, "snapshot", result) == "ok"
    assert [await call(guard, "delete"), await call(guard, "send", to="a")] == [MISSING, "denied"]


async def test_a_background_task_has_the_history_of_its_token():
    """FastMCP's worker restores the token in this way, and has no request."""
    guard, (server, ran) = Guard(), lab(FastMCP("lab"))
    guard.tools("reboot").deny_if(After("read", "day"))
    guard.wrap(server)
    await call(guard, "read", options={"caller": "client:bob"})
    for client, vmid in ("bob", 1), ("eve", 2):
        user = AuthenticatedUser(AccessToken(token="t", client_id=client, scopes=[]))
        token = auth_context_var.set(user)
        try:
            await server.call_tool("reboot", {"vmid": vmid})
        finally:
            auth_context_var.reset(token)
    assert ran == [("reboot", 2)]
