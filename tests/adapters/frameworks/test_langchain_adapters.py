import contextlib
import copy

import pytest
from langchain_mcp_adapters.client import MultiServerMCPClient
from langchain_mcp_adapters.tools import load_mcp_tools

import peers
from adapters.frameworks import graphs, scenario
from adapters.frameworks.graphs import Scripted, run
from adapters.frameworks.scenario import STATUS, Script, reboot, run_snippet


def client_of(lab, names=("lab",), **options):
    return MultiServerMCPClient(
        {n: {"transport": "http", "url": lab.url} for n in names}, **options
    )


async def add_100(request, handler):
    return await handler(request.override(args={"vmid": request.args["vmid"] + 100}))


class TestSessionForEachCall(scenario.Clients, scenario.Lists, graphs.Graphs):
    clone = staticmethod(copy.copy)

    @pytest.fixture
    def target(self, lab):
        return client_of(lab)

    @contextlib.asynccontextmanager
    async def tools(self, client):
        yield await client.get_tools()


class TestOneSession(TestSessionForEachCall):
    @contextlib.asynccontextmanager
    async def tools(self, client):
        async with client.session("lab") as session:
            yield await load_mcp_tools(session)


async def test_a_session_of_ones_own(guard, lab):
    guard.tools("destroy").hide()
    guard.tools("reboot").deny()
    async with peers.connect_http(lab.url) as peer:
        script = await run(await load_mcp_tools(guard.wrap(peer.session)), *[reboot(1)] * 5, STATUS)
    assert "destroy" not in script.offered
    assert (script.refused, lab.ran) == ([True] * 5 + [False], [("status", 1)])


@pytest.mark.parametrize("interceptors", [[], [add_100]])
async def test_tools_fetched_before_wrap_are_guarded(guard, lab, interceptors):
    guard.tools("destroy").hide()
    guard.tools("reboot").validate().quota(1, "hour")
    client = client_of(lab, tool_interceptors=[*interceptors])
    tools = await client.get_tools()
    guard.wrap(client)
    script = await run(tools, ("destroy", {"vmid": 1}), reboot(1), reboot(2))
    assert script.refused == [True, False, True]
    assert lab.ran == [("reboot", 101 if interceptors else 1)]


async def test_rules_use_the_servers_names_under_a_prefix(guard, lab):
    guard.tools("destroy").hide()
    guard.tools("reboot").quota(1, "hour")
    client = guard.wrap(client_of(lab, "ab", tool_name_prefix=True))
    script = await run(
        await client.get_tools(), ("a_reboot", {"vmid": 1}), ("b_reboot", {"vmid": 2})
    )
    assert [name for name in script.offered if "destroy" in name] == []
    assert (script.refused, lab.ran) == ([False, True], [("reboot", 1)])


@pytest.mark.parametrize("how", ["given", "appended", "assigned"])
async def test_the_guard_judges_what_interceptors_send(guard, lab, how):
    guard.tools("reboot").deny_if("args.vmid", "eq", 101)
    client = guard.wrap(client_of(lab, tool_interceptors=[add_100] if how == "given" else None))
    if how == "assigned":
        client.tool_interceptors = [add_100]
    tools = await client.get_tools()
    if how == "appended":
        client.tool_interceptors.append(add_100)
    assert (await run(tools, reboot(1), reboot(2))).refused == [True, False]
    assert lab.ran == [("reboot", 102)]


async def test_clients_that_share_interceptors_do_not_share_callers(guard, lab, events):
    shared = [add_100]
    for user in "ann", "bob", "cy":
        client = guard.wrap(client_of(lab, tool_interceptors=shared), caller=user)
        await run(await client.get_tools(), STATUS)
    assert [event["caller"] for event in events] == ["ann", "bob", "cy"]
    assert len(shared) == 2


async def test_the_snippet_in_the_docs_runs(guard, lab):
    guard.tools("reboot").deny()
    script = Script(STATUS, reboot(1))
    model = Scripted(script=script)
    await run_snippet("langchain-mcp-adapters", guard=guard, url=lab.url, model=model)
    assert (script.refused, lab.ran) == ([False, True], [("status", 1)])


def test_importing_mcpguard_leaves_the_framework_alone():
    scenario.assert_not_imported("langchain_mcp_adapters", "langchain_core")


async def test_resources_and_prompts_are_guarded(lab):
    client = scenario.guard_of_a_library(lab).wrap(client_of(lab))

    async def read_all():
        return [blob.as_string() for blob in await client.get_resources("lab")]

    await scenario.assert_one_use_is_allowed(read_all)
    await scenario.assert_one_use_is_allowed(lambda: client.get_prompt("lab", "open"))
