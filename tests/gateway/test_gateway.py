import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import anyio
import mcp
import pytest

from gateway import scripted_server
from gateway.hosts import MCPGUARD, call, gateway, is_gone, on_stdio, verdict
from gateway.upstream import COMMAND, over_http
from support import needs_mcp2

TIME = os.environ.get("MCP_SERVER_TIME")
VERSIONS = {"legacy": "2025-11-25", "auto": "2026-07-28"}

needs_time = pytest.mark.skipif(not TIME, reason="set MCP_SERVER_TIME to mcp-server-time's path")


@contextlib.contextmanager
def http_gateway(*args):
    command = [*MCPGUARD, "gateway", "--port", "0", *args]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as p:
        try:
            line = p.stderr.readline()
            assert line.startswith("mcpguard: serving at http://127.0.0.1:"), line
            yield line.split()[-1]
        finally:
            p.send_signal(2)
            out, err = p.communicate(timeout=60)
    assert out == "" and "Traceback" not in err


@contextlib.asynccontextmanager
async def stdio_gateway(log, mode, *args):
    name, *rest = *MCPGUARD, "gateway", *args
    server = mcp.StdioServerParameters(command=name, args=rest, env=dict(os.environ))
    with open(log, "w") as stderr:
        async with mcp.Client(mcp.stdio_client(server, stderr), mode=mode) as client:
            yield client


def ask(process, method, params):
    request = {"jsonrpc": "2.0", "id": method, "method": method, "params": params}
    print(json.dumps(request), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())["result"]


async def listed(client):
    pages = [await client.session.list_tools()]
    while cursor := pages[-1].next_cursor:
        params = mcp.types.PaginatedRequestParams(cursor=cursor)
        pages.append(await client.session.list_tools(params=params))
    return [tool.name for page in pages for tool in page.tools]


async def refused(client, tool, arguments=None):
    result = await client.call_tool(tool, arguments)
    assert result.is_error == result.content[0].text.startswith("Policy violation"), result
    return result.is_error


@pytest.fixture
def time_policy(run):
    """The draft for a third party's server, edited as an operator would."""
    assert run("scan", "-o", "policy.json", "--", TIME).exit_code == 0
    draft = json.loads((path := Path("policy.json").absolute()).read_text())
    del draft["tools"]["convert_time"]
    only_utc = {"path": "args.timezone", "op": "eq", "value": "UTC"}
    draft["tools"]["get_current_time"]["require"] = [{"conditions": [only_utc]}]
    path.write_text(json.dumps(draft))
    return str(path)


async def check_time(client, mode):
    assert client.protocol_version == VERSIONS[mode]
    assert await listed(client) == ["get_current_time"]
    result = await client.call_tool("get_current_time", {"timezone": "UTC"})
    assert json.loads(result.content[0].text)["timezone"] == "UTC"
    assert await refused(client, "get_current_time", {"timezone": "Asia/Tokyo"})
    assert await refused(client, "convert_time")


@pytest.mark.slow
@needs_mcp2
@needs_time
@pytest.mark.parametrize("mode", VERSIONS)
async def test_a_third_party_server_over_stdio(time_policy, tmp_path, mode):
    async with stdio_gateway(tmp_path / "log", mode, time_policy, "--", TIME) as client:
        await check_time(client, mode)


@pytest.mark.slow
@needs_mcp2
@needs_time
async def test_a_third_party_server_over_http(time_policy):
    with http_gateway(time_policy, "--", TIME) as url:
        for mode in VERSIONS:
            async with mcp.Client(url, mode=mode) as client:
                await check_time(client, mode)


@pytest.mark.slow
@needs_mcp2
async def test_an_edit_holds_from_the_next_call_and_a_bad_one_changes_nothing(policy, tmp_path):
    path, log = policy({"get_a": {}}), tmp_path / "log"
    async with stdio_gateway(log, "auto", path, "--", *COMMAND, "sound") as client:
        first, second = [(await client.call_tool("get_a")).content[0].text for _ in range(2)]
        assert first == second  # one upstream process serves them all
        policy({"delete_a": {}})
        assert await refused(client, "get_a")
        for spoil in lambda: policy({}, tols={}), lambda: os.remove(path):
            spoil()
            assert await listed(client) == ["delete_a"]
            assert not await refused(client, "delete_a")
        policy({})
        assert await refused(client, "delete_a")
    said = log.read_text()
    assert (said.count("reloaded"), said.count("the old policy stays in force")) == (2, 2)
    assert "upstream: \\x1b[31mcalled" in said and "\x1b" not in said
    with pytest.raises(ProcessLookupError):
        os.kill(int(first), 0)


@pytest.mark.slow
@needs_mcp2
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize("port", [(), ("--port", "0")], ids=["stdio", "http"])
async def test_a_signal_ends_it_and_the_upstream_server(policy, port, number):
    command = [*MCPGUARD, "gateway", policy({"get_a": {}}), *port, "--", *COMMAND, "linger"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        try:
            if port:
                async with mcp.Client(process.stderr.readline().split()[-1]) as client:
                    upstream = (await client.call_tool("get_a")).content[0].text
            else:
                info = {"name": "test", "version": "1"}
                hello = {
                    "protocolVersion": VERSIONS["legacy"],
                    "capabilities": {},
                    "clientInfo": info,
                }
                ask(process, "initialize", hello)
                upstream = ask(process, "tools/call", {"name": "get_a"})["content"][0]["text"]
            process.send_signal(number)
            assert process.wait(30) == 128 + number
        finally:
            process.kill()
        assert process.stderr.read() == "mcpguard: upstream: \\x1b[31mcalled\n"
    with pytest.raises(ProcessLookupError):
        os.kill(int(upstream), 0)


@needs_mcp2
async def test_a_long_refusal_on_stderr_is_whole_json_without_credentials(policy, tmp_path):
    names = [f"argument_name_{i}" for i in range(10, 99)]
    with over_http() as (url, _):
        args = policy({}), "--url", url, "--header", "X-Version: 1", "--header", "Key: hunter2"
        async with stdio_gateway(tmp_path / "log", "auto", *args) as client:
            assert await refused(client, "delete_a", dict.fromkeys([*names, "hunter2"], 1))
    event = json.loads((tmp_path / "log").read_text().removeprefix("mcpguard: "))
    assert event["argument_names"] == [*names, "[masked]"]


@needs_mcp2
async def test_shadow_and_audit(policy, tmp_path):
    args = policy({}), "--shadow", "--audit", str(tmp_path / "audit"), "--", *COMMAND, "sound"
    async with stdio_gateway(tmp_path / "log", "legacy", *args) as client:
        assert not await refused(client, "delete_a")
    assert json.loads((tmp_path / "audit").read_text())["code"] == "denied"


@pytest.mark.slow
@needs_mcp2
async def test_a_person_at_the_client_approves(policy):
    asked = []

    async def decline(context, params):
        asked.append(params.message)
        return mcp.types.ElicitResult(action="decline")

    with http_gateway(policy({"get_a": {"approval": True}}), "--", *COMMAND, "sound") as url:
        for mode in VERSIONS:
            async with mcp.Client(url, mode=mode, elicitation_callback=decline) as client:
                assert await refused(client, "get_a")
    assert len(asked) == 2 and all("get_a" in question for question in asked)


@needs_mcp2
@pytest.mark.parametrize("key", [None, "Bearer operator"])
async def test_the_clients_credentials_stay_at_the_gateway(policy, key):
    import httpx2
    from mcp.client.streamable_http import streamable_http_client

    headers = ("--header", f"Authorization: {key}") if key else ()
    with (
        over_http() as (upstream, seen),
        http_gateway(policy({"get_a": {}}), "--url", upstream, *headers) as url,
    ):
        async with httpx2.AsyncClient(headers={"Authorization": "Bearer client"}) as http:
            async with mcp.Client(streamable_http_client(url, http_client=http)) as client:
                assert not await refused(client, "get_a")
            from_a_web_page = await http.post(url, json={}, headers={"Origin": "http://a.test"})
    assert set(seen) == {key} and from_a_web_page.status_code == 403


@needs_mcp2
async def test_an_upstream_that_goes_away_is_an_error_and_no_empty_list(policy):
    with contextlib.ExitStack() as upstream:
        address, _ = upstream.enter_context(over_http())
        with http_gateway(policy({"get_a": {}}), "--url", address) as url:
            async with mcp.Client(url) as client:
                await anyio.to_thread.run_sync(upstream.close)
                with pytest.raises(mcp.MCPError):
                    await listed(client)


@needs_mcp2
def test_what_stops_it_from_starting_takes_one_line(run, policy):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for args, text in [
            (("--", *COMMAND, "crash"), "TOKEN is not set"),
            (("--port", str(taken.getsockname()[1]), "--", "x"), "already in use"),
            (("--storage", "ftp://user:hunter2@x", "--", "x"), "unknown storage scheme"),
            (("--audit", "absent/audit", "--", "x"), "No such file"),
        ]:
            result = run("gateway", policy({}), *args)
            (line,) = result.output.splitlines()
            assert result.exit_code == 2 and text in line and "hunter2" not in line


def test_it_needs_a_live_server(run, policy):
    result = run("gateway", policy({}))
    assert result.exit_code == 2 and "--url URL or -- COMMAND" in result.stderr
    assert "--tools" not in run("gateway", "-h").stdout and "--tools" in run("lint", "-h").stdout


@needs_mcp2
def test_a_policy_that_does_not_load(run, policy):
    result = run("gateway", policy({}, tols={}), "--", "x")
    assert result.exit_code == 2 and "tols" in result.stderr


@pytest.mark.slow
def test_the_relay_needs_no_sdk(policy, server_log):
    code = "import sys; sys.modules.update(fastmcp=None, mcp=None); " + MCPGUARD[-1]
    command = [sys.executable, "-c", code, "gateway", policy({"get_a": {}})]
    with on_stdio([*command, "--", *scripted_server.command(server_log)]) as host:
        assert verdict(host.ask(call(1))) == "ran"
    with (
        scripted_server.over_http(server_log) as server,
        on_stdio([*command, "--url", server.url]) as host,
    ):
        assert verdict(host.ask(call(1))) == "ran"


ASKING_SERVER = """
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("asks")

@server.tool()
async def roots(context: Context) -> str:
    await context.info("a line for one client")
    return str([str(root.uri) for root in (await context.session.list_roots()).roots])

server.run()
"""


@pytest.mark.slow
@needs_mcp2
@pytest.mark.filterwarnings("ignore:.*deprecated")
async def test_roots_and_logs_reach_the_client_that_they_are_for(policy, tmp_path):
    path, logged, asked = policy({"roots": {}, "get_a": {}}), [], []

    async def log(params):
        logged.append(params.data)

    def client(target, root):
        async def roots(context):
            asked.append(root)
            return mcp.types.ListRootsResult(roots=[mcp.types.Root(uri=root)])

        return mcp.Client(target, mode="legacy", list_roots_callback=roots, logging_callback=log)

    name, *args = *MCPGUARD, "gateway", path, "--", sys.executable, "-c", ASKING_SERVER
    own = mcp.StdioServerParameters(command=name, args=args, env=dict(os.environ))
    with open(tmp_path / "log", "w") as stderr:
        async with client(mcp.stdio_client(own, stderr), "file:///own") as alone:
            assert (await alone.call_tool("roots")).content[0].text == "['file:///own']"
    with http_gateway(path, "--", sys.executable, "-c", ASKING_SERVER) as url:
        async with client(url, "file:///first") as first, client(url, "file:///second") as second:
            for one, root in (second, "file:///second"), (first, "file:///first"):
                assert (await one.call_tool("roots")).content[0].text == str([root])
    assert asked == ["file:///own", "file:///second", "file:///first"]
    assert logged == ["a line for one client"] * 3


@needs_mcp2
@pytest.mark.parametrize("behaviour", ["brittle", "odd"])
async def test_a_server_on_a_port_that_is_old_or_has_an_odd_schema(policy, server_log, behaviour):
    with http_gateway(
        policy({"get_a": {}}), "--", *scripted_server.command(server_log, behaviour)
    ) as url:
        async with mcp.Client(url) as client:
            assert await listed(client) == ["get_a"]
            assert not await refused(client, "get_a")


def test_the_server_is_started_before_the_guard_is_imported(policy, server_log):
    report = "print({'pydantic', 'limits', 'yaml'} & set(sys.modules), file=sys.stderr)"
    hook = f"sys.addaudithook(lambda event, _: event == 'subprocess.Popen' and {report})"
    command = [sys.executable, "-c", f"import sys; {hook}; {MCPGUARD[-1]}", "gateway"]
    with on_stdio([*command, policy({}), "--", *scripted_server.command(server_log)]) as host:
        host.open()
        assert host.said() == "set()\n"


def test_a_policy_that_does_not_load_leaves_no_server_behind(policy, tmp_path):
    lasting = "sh", "-c", 'echo $$ > "$0"; exec sleep 120', tmp_path / "pid"
    with gateway(policy({}, tols={}), "--", *lasting) as host:
        assert host.process.wait(60) == 2 and "tols" in host.said()
    assert is_gone(int((tmp_path / "pid").read_text()))
