"""FastMCP's servers and clients."""

import pytest

from adapters.fastmcp.agent import Agent
from mcpguard import Guard, PolicyError, PolicyViolation
from peers import code, each_era, lab, person, text, wire

fastmcp = pytest.importorskip("fastmcp")

from fastmcp import Context, FastMCP  # noqa: E402
from fastmcp.server import create_proxy  # noqa: E402
from fastmcp.server.middleware import Middleware  # noqa: E402
from fastmcp.server.middleware.error_handling import RetryMiddleware  # noqa: E402
from fastmcp.server.providers.addressing import hashed_backend_name  # noqa: E402
from fastmcp.server.transforms import ToolTransform  # noqa: E402
from fastmcp.tools.tool_transform import ToolTransformConfig  # noqa: E402


def own(server):
    return server


def mounted(server):
    parent = FastMCP("parent")
    parent.mount(server)
    return parent


def proxied(server):
    return create_proxy(server, mode="auto")


@each_era
@pytest.mark.parametrize("front", [own, mounted, proxied])
@pytest.mark.parametrize("wrapped", ["front", "back", "client"])
async def test_a_policy_holds_wherever_the_guard_stands(era, front, wrapped):
    guard, (server, ran) = Guard(), lab(FastMCP("lab"))
    guard.tools("destroy").hide()
    guard.tools("reboot").require_confirm().validate().quota(1, "day")
    agent = Agent(outer := front(server), era)
    guard.wrap({"front": outer, "back": server, "client": agent.client}[wrapped])
    async with agent:
        tools = await agent.tools()
        assert ("destroy" in tools, "confirm" in tools["reboot"]["properties"]) == (False, True)
        assert (await agent.call("destroy", vmid=1))["isError"]
        assert await agent.code("reboot", vmid=1) == "confirmation_required"
        codes = [await agent.code("reboot", vmid=1, confirm=True) for _ in range(2)]
    assert (codes, ran) == (["ok", "rate_limited"], [("reboot", 1)])


@pytest.mark.parametrize("namespace", [None, "pve"])
async def test_one_guard_on_parent_child_and_handler_charges_and_logs_once(namespace):
    events, child, parent = [], FastMCP("child"), FastMCP("parent")
    guard, prefix = Guard(audit=events.append), "pve_" if namespace else ""
    guard.all_tools.quota(2, "day")
    guard.tools("status").require("args.vmid", "lt", 100)

    @child.tool(name="status")
    @guard.require_confirm()
    async def handler(vmid: int) -> str:
        return "running"

    parent.mount(guard.wrap(child), namespace=namespace)
    async with Agent(guard.wrap(parent)) as agent:
        assert list(await agent.tools()) == [prefix + "status"]
        codes = [await agent.code(prefix + "status", vmid=1, confirm=True) for _ in range(3)]
    assert (codes, len(events)) == (["ok", "ok", "rate_limited"], 3)


async def test_a_rule_on_a_mounted_servers_own_name_holds_under_a_namespace():
    guard, (child, ran), parent = Guard(), lab(FastMCP("lab")), FastMCP("parent")
    guard.tools("destroy").require_confirm()
    parent.mount(guard.wrap(child), namespace="pve")
    async with Agent(guard.wrap(parent)) as agent:
        assert (await agent.code("pve_destroy", vmid=1), ran) == ("confirmation_required", [])


@pytest.mark.parametrize("run_middleware", [True, False])
async def test_a_nested_call_is_judged(run_middleware):
    guard, (server, ran) = Guard(), lab(FastMCP("lab"))
    guard.tools("destroy").deny()

    @server.tool
    async def cleanup(ctx: Context) -> str:
        await ctx.fastmcp.call_tool("destroy", {"vmid": 1}, run_middleware=run_middleware)
        return "done"

    async with Agent(guard.wrap(server)) as agent:
        assert "Policy violation" in text(await agent.call("cleanup"))
    assert (await server.call_tool("destroy", {"vmid": 1})).is_error
    assert ran == []


async def test_a_search_tool_neither_finds_nor_calls_what_is_hidden():
    from fastmcp.server.transforms.search import RegexSearchTransform

    guard, (server, ran) = Guard(), lab(FastMCP("lab", transforms=[RegexSearchTransform()]))
    guard.tools("destroy").hide()
    async with Agent(guard.wrap(server)) as agent:
        found = text(await agent.call("search_tools", pattern="."))
        assert ("reboot" in found, "destroy" in found) == (True, False)
        assert (await agent.call("call_tool", name="destroy", arguments={"vmid": 1}))["isError"]
    assert ran == []


@pytest.mark.parametrize("front", [own, mounted, proxied])
@pytest.mark.parametrize("side", ["server", "client"])
async def test_a_second_name_does_not_get_round_a_rule(front, side):
    app, server, ran = fastmcp.FastMCPApp("admin"), FastMCP("s"), []

    @app.tool()
    def wipe() -> None:
        ran.append("wipe")

    server.add_provider(app)
    guard, name, agent = (
        Guard(),
        hashed_backend_name("admin", "wipe"),
        Agent(outer := front(server)),
    )
    guard.tools("wipe").deny()
    async with Agent(server) as unguarded:
        assert await unguarded.code(name) == "ok"
    guard.wrap(outer if side == "server" else agent.client)
    async with agent:
        assert await agent.code(name) == "denied"
        assert await agent.code("__000000000000_wipe") == "denied"
    assert ran == ["wipe"]


async def test_each_version_of_a_tool_has_its_own_decorators():
    guard, server = Guard(), FastMCP("s")

    @server.tool(name="stop", version="1")
    @guard.deny("Use version 2")
    def old() -> None: ...

    @server.tool(name="stop", version="2")
    def new() -> None: ...

    async with Agent(guard.wrap(server)) as agent:
        assert await agent.code("stop") == "ok"
        pinned = await agent.client.call_tool_mcp("stop", {}, meta={"fastmcp": {"version": "1"}})
    assert code(wire(pinned)) == "denied"


@each_era
async def test_it_asks_a_person_and_the_tool_sees_no_ticket(era):
    guard, server, asked = Guard(), FastMCP("s"), []
    guard.tools("state").require_approval()

    @server.tool
    async def state(ctx: Context) -> str:
        return f"{ctx.request_state} {ctx.input_responses}"

    async def handler(message, response_type, params, context):
        return (await person(asked=asked)(context, params)).content

    async with Agent(guard.wrap(server), era, elicitation_handler=handler) as agent:
        assert (text(await agent.call("state")), len(asked)) == ("None None", 1)


async def test_decorators_alone_keep_the_schema_and_their_message_is_not_masked():
    guard, server = Guard(), FastMCP("s", mask_error_details=True)

    def stop(vmid: int, ctx: Context) -> str:
        """Stop a VM."""
        return type(ctx).__name__

    server.tool(stop, name="plain")
    server.tool(guard.require("args.vmid", "gt", 100)(stop))
    async with Agent(server) as agent:
        tools = await agent.tools()
        assert tools["stop"] == tools["plain"]
        assert text(await agent.call("stop", vmid=101)) == "Context"
        assert text(await agent.call("stop", vmid=1)).startswith("Policy violation")


def test_a_decorator_above_the_servers_own_raises_at_once():
    guard, server = Guard(), FastMCP("s")
    with pytest.raises(PolicyError, match="never run"):

        @guard.deny()
        @server.tool
        def stop() -> None: ...


def test_a_decorator_that_comes_after_the_registration_fails_at_wrap():
    guard, server = Guard(), FastMCP("s")

    @server.tool
    def stop() -> None: ...

    stop = guard.deny()(stop)
    with pytest.raises(PolicyError, match="never run"):
        guard.wrap(server)


async def test_a_wrapped_client_stays_guarded_when_cloned_or_reconnected():
    guard, (server, ran) = Guard(), lab(FastMCP("lab"))
    guard.tools("status").quota(1, "day", scope="session")
    client = guard.wrap(fastmcp.Client(server), on_refusal="raise")
    async with client:
        await client.call_tool("status")
    for again in client, client.new():
        async with again:
            with pytest.raises(PolicyViolation):
                await again.call_tool("status")
    assert len(ran) == 1


async def test_a_lookup_that_fails_is_no_schema():
    from fastmcp.server.providers import Provider

    class Down(Provider):
        async def _get_tool(self, name, version=None):
            raise OSError

    guard, server = Guard(), FastMCP("s", providers=[Down()])
    guard.tools("stop").validate()
    async with Agent(guard.wrap(server)) as agent:
        assert await agent.code("stop") == "guard_error"
        odd = await agent.client.session.call_tool("stop", meta={"fastmcp": "1"})
    assert code(wire(odd)) == "guard_error"


def test_a_misplaced_decorator_is_found_behind_a_mount():
    guard, child, parent = Guard(), FastMCP("child"), FastMCP("parent")

    @child.tool
    async def stop() -> None: ...

    stop = guard.deny()(stop)
    parent.mount(child, namespace="pve")
    with pytest.raises(PolicyError, match="never run"):
        guard.wrap(parent)


async def test_a_mounted_guard_gets_its_flag():
    inner, outer, (child, ran), parent = Guard(), Guard(), lab(FastMCP("lab")), FastMCP("parent")
    inner.all_tools.require_confirm()
    outer.all_tools.require_confirm().validate()
    parent.mount(inner.wrap(child), namespace="pve")
    async with Agent(outer.wrap(parent)) as agent:
        assert await agent.code("pve_reboot", vmid=1, confirm=True) == "ok"
    assert ran == [("reboot", 1)]


async def test_what_middleware_changes_in_place_is_judged_and_approved_again():
    class Resolve(Middleware):
        async def on_call_tool(self, context, call_next):
            context.message.arguments["spec"]["vmid"] %= 1000
            return await call_next(context)

    asked, server = [], FastMCP("s", middleware=[Resolve()])
    guard = Guard(approver=lambda call: asked.append(call.arguments["spec"]["vmid"]) or True)
    guard.all_tools.deny_if("args.spec.vmid", "eq", 105).require_approval()

    @server.tool
    async def stop(spec: dict) -> None: ...

    async with Agent(guard.wrap(server)) as agent:
        codes = [await agent.code("stop", spec={"vmid": vmid}) for vmid in (1105, 1200, 200)]
    assert (codes, asked) == (["denied", "ok", "ok"], [1105, 1200, 200, 200])


async def test_a_retry_by_middleware_is_confirmed_and_charged_again():
    guard, server, runs = Guard(), FastMCP("s", middleware=[RetryMiddleware(base_delay=0)]), []
    guard.all_tools.require_confirm().quota(2, "day")

    @server.tool
    async def flaky() -> None:
        runs.append(1)
        raise ConnectionError

    async with Agent(guard.wrap(server)) as agent:
        assert (await agent.call("flaky", confirm=True))["isError"]
    assert len(runs) == 2


async def test_decorators_count_behind_a_renaming():
    events, server = [], FastMCP("s")
    guard = Guard(default="deny", audit=events.append)

    @server.tool
    @guard.allow()
    @guard.quota(1, "day")
    async def stop() -> None: ...

    server.add_transform(ToolTransform({"stop": ToolTransformConfig(name="halt")}))
    async with Agent(guard.wrap(server)) as agent:
        assert list(await agent.tools()) == ["halt"]
        assert [await agent.code("halt") for _ in range(2)] == ["ok", "rate_limited"]
    assert [event["tool"] for event in events] == ["halt"] * 2
