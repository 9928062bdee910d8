"""FastMCP's background tasks, on its real worker."""

import pytest
from fastmcp import Client, Context, FastMCP
from fastmcp.server.auth.providers.jwt import StaticTokenVerifier
from fastmcp.server.middleware import Middleware
from fastmcp_tasks import TasksExtension

import peers
from mcpguard import Guard


def lab():
    """`ran` says of each call whether it was a task."""
    server, ran = FastMCP("lab"), []

    @server.tool(task=True)
    async def reboot(vmid: int, context: Context) -> str:
        ran.append(("reboot", vmid, context.is_background_task))
        return "done"

    @server.tool
    async def delete(vmid: int, context: Context) -> str:
        ran.append(("delete", vmid, context.is_background_task))
        return "done"

    @server.tool(task=True)
    async def batch(tool: str, context: Context) -> str:
        assert context.is_background_task
        return (await context.fastmcp.call_tool(tool, {"vmid": 1})).content[0].text

    return server, ran


def with_tasks(server):
    server.add_extension(TasksExtension())
    return server


def mounting(child):
    parent = with_tasks(FastMCP("parent"))
    parent.mount(child, namespace="lab")
    return parent


async def said(client, name, **arguments):
    return (await client.call_tool(name, arguments, raise_on_error=False)).content[0].text


class Alias(Middleware):
    async def on_call_tool(self, context, call_next):
        context.message.arguments["vmid"] += 100
        return await call_next(context)


@pytest.mark.parametrize("tool", ["reboot", "delete"])
@pytest.mark.parametrize("prefix", ["", "lab_"])
async def test_a_call_is_charged_and_logged_once_as_a_task_or_not(guard, events, tool, prefix):
    server, ran = lab()
    guard.tools(prefix + tool).quota(2, "day").require_confirm()
    async with Client(guard.wrap(mounting(server) if prefix else with_tasks(server))) as client:
        for vmid in 1, 2, 3:
            await said(client, prefix + tool, vmid=vmid, confirm=True)
    assert ran == [(tool, vmid, tool == "reboot") for vmid in (1, 2)]
    assert [event["code"] for event in events] == ["allowed", "allowed", "rate_limited"]


@pytest.mark.parametrize("tool", ["reboot", "delete"])
async def test_what_middleware_makes_of_a_call_is_judged(guard, events, tool):
    server, ran = lab()
    server.add_middleware(Alias())
    guard.tools(tool).deny_if("args.vmid", "eq", 105).quota(2, "day")
    async with Client(guard.wrap(with_tasks(server))) as client:
        assert "was refused" in await said(client, tool, vmid=5)
        assert await said(client, tool, vmid=6) == "done"
    assert ran == [(tool, 106, tool == "reboot")]
    assert [event["code"] for event in events] == ["denied", "allowed"]


@pytest.mark.parametrize("prefix", ["", "lab_"])
async def test_what_a_task_calls_is_judged_under_its_outer_name(guard, prefix):
    server, ran = lab()
    guard.tools(f"{prefix}delete").quota(1, "day")
    async with Client(guard.wrap(mounting(server) if prefix else with_tasks(server))) as client:
        assert await said(client, f"{prefix}batch", tool="delete") == "done"
        second = await said(client, f"{prefix}batch", tool="delete")
    assert f"'{prefix}delete' was refused" in second
    assert [name for name, _, _ in ran] == ["delete"]


async def test_a_mounted_server_is_not_guarded_for_others_while_workers_run(guard):
    server, ran = lab()
    guard.tools("lab_delete").deny()
    async with Client(guard.wrap(mounting(server))):
        await server.call_tool("delete", {"vmid": 1})
    assert ran == [("delete", 1, False)]


@pytest.mark.parametrize("parent_is_wrapped", [False, True])
async def test_a_parents_task_does_not_go_round_a_mounted_servers_rules(
    guard, logged, parent_is_wrapped
):
    server, ran = lab()
    parent = mounting(guard.wrap(server))
    async with Client(Guard().wrap(parent) if parent_is_wrapped else parent) as client:
        assert await said(client, "lab_reboot", vmid=105) == "done"
        guard.tools("reboot").deny_if("args.vmid", "eq", 105)
        assert "was refused" in await said(client, "lab_reboot", vmid=105)
    assert ran == [("reboot", 105, True)]
    assert "put its rules on that server" in logged("guard_error")[0]["cause"]


async def test_a_decorator_judges_a_parents_task(guard):
    server = FastMCP("lab")

    @server.tool(task=True)
    @guard.deny_if("args.vmid", "eq", 105)
    async def reboot(vmid: int) -> str:
        return "done"

    async with Client(mounting(guard.wrap(server))) as client:
        assert await said(client, "lab_reboot", vmid=200) == "done"
        assert "forbids" in await said(client, "lab_reboot", vmid=105)


class Expiring(Middleware):
    """Lets a call's token expire once the guard has admitted the call, and before it is queued."""

    async def on_call_tool(self, context, call_next):
        if request := context.fastmcp_context.request_context:
            request.request.scope["user"].access_token.expires_at = 1
        return await call_next(context)


@pytest.mark.parametrize("way", ["the server", "a decorator", "authorize", "a wrapped client"])
@pytest.mark.parametrize(
    ("token", "expires", "code"),
    [("intern", True, "guard_error"), ("intern", False, "denied"), ("ops", False, "allowed")],
)
async def test_a_task_whose_token_has_expired_is_not_anonymous(
    guard, events, way, token, expires, code
):
    tokens = StaticTokenVerifier({token: {"client_id": token, "scopes": []}})
    server, other = with_tasks(FastMCP("lab", auth=tokens)), FastMCP("other")
    guard.when("caller.name", "eq", "client:intern").tools("delete").deny()

    @server.tool
    @other.tool
    async def delete(vmid: int) -> None: ...

    @server.tool(task=True)
    async def batch(context: Context) -> None:
        assert context.is_background_task
        if way == "the server":
            await server.call_tool("delete", {"vmid": 1})
        elif way == "a decorator":
            await guard.protect()(delete)(1)
        elif way == "authorize":
            await guard.authorize("delete")
        else:
            async with guard.wrap(Client(other)) as client:
                await client.call_tool("delete", {"vmid": 1})

    if expires:
        server.add_middleware(Expiring())
    async with peers.serve(guard.wrap(server)) as url, Client(url, auth=token) as client:
        await client.call_tool("batch", raise_on_error=False)
    assert [event["code"] for event in events if event["tool"] == "delete"] == [code]
