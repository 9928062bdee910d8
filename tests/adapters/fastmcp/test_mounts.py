"""What happens inside a mounted server is judged under the wrapped server's names."""

import pytest

from adapters.fastmcp.agent import Agent
from mcpguard import Guard
from peers import lab, text

pytest.importorskip("fastmcp")

from fastmcp import Context, FastMCP, FastMCPApp
from fastmcp.server.middleware import Middleware
from fastmcp.server.providers.addressing import hashed_backend_name
from fastmcp.server.transforms import ToolTransform
from fastmcp.server.transforms.search import RegexSearchTransform
from fastmcp.tools.tool_transform import ArgTransformConfig, ToolTransformConfig


def relaying():
    server, ran = lab(FastMCP("lab"))

    @server.tool
    async def relay(name: str, ctx: Context) -> str:
        await ctx.fastmcp.call_tool(name, {"vmid": 1})
        return "done"

    return server, ran


def mounting(child, namespace="pve", **options):
    parent = FastMCP("parent")
    parent.mount(child, namespace=namespace, **options)
    return parent


@pytest.mark.parametrize("namespaces", [[None], ["pve"], ["pve", "eu"]])
@pytest.mark.parametrize("all_wrapped", [False, True])
async def test_a_nested_call_is_charged_and_logged_once(namespaces, all_wrapped):
    events, (server, ran), prefix = [], relaying(), ""
    guard = Guard(audit=events.append)
    for namespace in namespaces:
        server = mounting(guard.wrap(server) if all_wrapped else server, namespace)
        prefix = f"{namespace}_{prefix}" if namespace else prefix
    guard.tools(prefix + "reboot").quota(2, "day")
    guard.all_tools.quota(6, "day")
    async with Agent(guard.wrap(server)) as agent:
        assert await agent.code(prefix + "reboot", vmid=1) == "ok"
        assert text(await agent.call(prefix + "relay", name="reboot")) == "done"
        assert "2 per day" in text(await agent.call(prefix + "relay", name="reboot"))
    assert len(ran) == 2
    assert [e["outcome"] for e in events if "reboot" in e["tool"]] == ["ok", "ok", "refused"]
    assert {e["tool"] for e in events} == {prefix + "reboot", prefix + "relay"}


async def test_a_mounted_search_tool_calls_only_what_is_allowed():
    guard = Guard(default="deny")
    child, ran = lab(FastMCP("lab", transforms=[RegexSearchTransform()]))
    guard.tools("pve_call_tool", "pve_reboot").allow()
    async with Agent(guard.wrap(mounting(child))) as agent:
        for name in "destroy", "reboot":
            await agent.call("pve_call_tool", name=name, arguments={"vmid": 1})
    assert ran == [("reboot", 1)]


async def test_a_server_mounted_twice_and_late_keeps_each_mounts_rules():
    guard, (child, ran) = Guard(), relaying()
    parent = guard.wrap(FastMCP("parent"))
    guard.tools("prod_destroy").deny()
    for namespace in "test", "prod":
        parent.mount(child, namespace=namespace)
    async with Agent(parent) as agent:
        assert "Policy violation" in text(await agent.call("prod_relay", name="destroy"))
        assert text(await agent.call("test_relay", name="destroy")) == "done"
    async with Agent(child) as unguarded:
        assert text(await unguarded.call("relay", name="destroy")) == "done"
    assert len(ran) == 2


async def test_a_nested_call_follows_a_renaming_and_needs_a_name():
    guard, (child, ran) = Guard(), relaying()
    parent = mounting(child, tool_names={"destroy": "remove", "relay": "forward"})
    guard.tools("pve_remove").deny()
    async with Agent(guard.wrap(parent)) as agent:
        assert "'pve_remove' was refused" in text(await agent.call("pve_forward", name="destroy"))
        assert text(await agent.call("pve_forward", name="reboot")) == "done"
        parent.disable(names={"pve_reboot"})
        assert "no one name" in text(await agent.call("pve_forward", name="reboot"))
    assert ran == [("reboot", 1)]


async def test_a_parents_tool_that_calls_into_the_mount_is_judged():
    guard, (child, ran) = Guard(), lab(FastMCP("lab"))
    parent = guard.wrap(FastMCP("parent", transforms=[RegexSearchTransform()]))
    parent.mount(child, namespace="pve")
    guard.tools("pve_destroy").deny()

    @parent.tool
    async def cleanup() -> None:
        for name in "reboot", "destroy":
            await child.call_tool(name, {"vmid": 1})

    async with Agent(parent) as agent:
        assert "'pve_destroy' was refused" in text(await agent.call("cleanup"))
    assert ran == [("reboot", 1)]


async def test_so_is_a_call_from_a_resource_a_prompt_or_middleware():
    guard, (child, ran) = Guard(), lab(FastMCP("lab"))
    guard.tools("pve_destroy").deny()

    @child.resource("run://{name}")
    @child.prompt
    async def run(name: str, ctx: Context) -> str:
        return (await ctx.fastmcp.call_tool(name, {"vmid": 1})).content[0].text

    class Legacy(Middleware):
        async def on_call_tool(self, context, call_next):
            return await child.call_tool("destroy", {"vmid": 1})

    parent = mounting(child)
    parent.add_middleware(Legacy())
    async with Agent(guard.wrap(parent)) as agent:
        assert "refused" in (await agent.client.read_resource("run://pve/destroy"))[0].text
        assert "refused" in str(await agent.client.get_prompt("pve_run", {"name": "destroy"}))
        with pytest.raises(Exception, match="refused"):
            await agent.client.call_tool("old")
    assert ran == []


async def test_a_nested_call_never_takes_another_mounts_name():
    guard, (child, ran) = Guard(), relaying()
    parent = mounting(child, "test", tool_names={"reboot": "restart"})
    parent.mount(child, namespace="prod")
    parent.disable(names={"prod_destroy"})
    async with Agent(guard.wrap(parent)) as agent:
        assert "no one name" in text(await agent.call("prod_relay", name="destroy"))
        assert "no one name" in text(await agent.call("prod_relay", name="missing"))
        assert text(await agent.call("test_relay", name="reboot")) == "done"
    assert ran == [("reboot", 1)]


async def test_a_nested_call_by_a_hashed_name_is_judged_under_the_plain_one():
    guard, (child, ran), app = Guard(), relaying(), FastMCPApp("ui")
    guard.tools("pve_save").quota(1, "day")

    @app.tool()
    def save(vmid: int) -> None:
        ran.append("save")

    child.add_provider(app)
    async with Agent(guard.wrap(mounting(child))) as agent:
        for expected in "done", "1 per day":
            name = hashed_backend_name("ui", "save")
            assert expected in text(await agent.call("pve_relay", name=name))
    assert ran == ["save"]


async def test_a_transformed_tool_cannot_call_itself_unjudged():
    child, ran = FastMCP("child"), []

    @child.tool
    async def destroy(vmid: int, ctx: Context) -> None:
        ran.append(vmid)
        if vmid == 200:
            await ctx.fastmcp.call_tool("destroy", {"vmid": 1})

    parent = mounting(child)
    config = ToolTransformConfig(arguments={"vmid": ArgTransformConfig(description="A VM")})
    parent.add_transform(ToolTransform({"pve_destroy": config}))
    async with Agent(Guard().wrap(parent)) as agent:
        assert "refused" in text(await agent.call("pve_destroy", vmid=200))
    assert ran == [200]


async def test_a_mounted_tool_with_transformed_arguments_is_one_call():
    guard, (child, ran) = Guard(), relaying()
    parent = mounting(child)
    config = ToolTransformConfig(arguments={"vmid": ArgTransformConfig(name="id")})
    parent.add_transform(ToolTransform({"pve_reboot": config}))
    guard.tools("pve_reboot").require("args.id", "gt", 1).quota(1, "day")
    async with Agent(guard.wrap(parent)) as agent:
        assert await agent.code("pve_reboot", id=2) == "ok"
        assert "no one name" in text(await agent.call("pve_relay", name="reboot"))
    assert ran == [("reboot", 2)]


@pytest.mark.parametrize("decorated", [False, True])
@pytest.mark.parametrize("child_wrapped", ["no", "before", "after"])
async def test_what_a_mounted_servers_middleware_changes_is_judged_again(decorated, child_wrapped):
    class Cents(Middleware):
        async def on_call_tool(self, context, call_next):
            context.message.arguments["amount"] *= 100
            return await call_next(context)

    def pay(amount: int) -> None:
        paid.append(amount)

    asked, paid, child = [], [], FastMCP("child", middleware=[Cents()])
    guard = Guard(approver=lambda call: asked.append(call.arguments["amount"]) or True)
    rules = guard.tools("pve_pay").require("args.amount", "lte", 300).require_confirm()
    rules.require_approval().quota(506, "day", cost="args.amount")
    child.tool(guard.protect()(pay) if decorated else pay)
    parent = guard.wrap(mounting(guard.wrap(child) if child_wrapped == "before" else child))
    if child_wrapped == "after":
        guard.wrap(child)
    async with Agent(parent) as agent:
        for amount in 5, 3, 2, 1:
            await agent.call("pve_pay", amount=amount, confirm=True)
    assert (paid, asked) == ([300, 200], [5, 3, 300, 2, 200, 1])


async def test_one_flag_does_not_stand_for_another():
    guard, (child, ran) = Guard(), lab(FastMCP("lab"))
    guard.tools("pve_destroy").require_confirm()
    guard.tools("destroy").require_confirm("really")
    async with Agent(guard.wrap(mounting(guard.wrap(child)))) as agent:
        assert "'really'" in text(await agent.call("pve_destroy", vmid=1, confirm=True))
        assert await agent.code("pve_destroy", vmid=1, confirm=True, really=True) == "ok"
    assert len(ran) == 1


async def test_a_counter_joins_a_handlers_names():
    guard, child = Guard(), FastMCP("child")

    @child.tool
    @guard.quota(1, "day", counter="reboots")
    async def reboot() -> None: ...

    async with Agent(guard.wrap(mounting(child))) as agent:
        await reboot()
        assert await agent.code("pve_reboot") == "rate_limited"
