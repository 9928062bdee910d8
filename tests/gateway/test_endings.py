"""The table of `endings.py` through the gateway, in front of a real server; and in `explain`."""

import asyncio
import contextlib
import itertools
import json
import os
import sys

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

import endings
import peers
from gateway import scripted_server
from gateway.hosts import MCPGUARD, HttpHost, call, eventually, gateway, result, verdict
from support import MCP2, ROOT

RULES = """
import endings, mcpguard
guard = mcpguard.Guard(audit="audit.jsonl")
endings.CASES[{name!r}].rule(guard.tools("act"))
"""
SERVER = """
import endings, peers

def log(line):
    with open("ran", "a") as file:
        print(line, file=file)

server = peers.Server("lab")
server.add_tool(endings.make_act(log))
server.run()
"""


def lines_of(path):
    return path.read_text().split("\n")[:-1] if path.exists() else []


@contextlib.asynccontextmanager
async def connect(parameters, era):
    if MCP2:
        async with peers.connect(parameters, era) as peer:
            yield peer
    else:
        async with stdio_client(parameters) as streams, ClientSession(*streams) as session:
            await session.initialize()
            yield peers.Peer(session)


@pytest.mark.parametrize(
    ("name", "era"),
    [(name, peers.ERAS[0]) for name in endings.CASES]
    + [
        ("time_limit", era) for era in peers.ERAS[1:]
    ],  # the protocol versions differ in how they cancel
)
@pytest.mark.slow
async def test_a_call_ends_through_the_gateway_as_on_every_other_way_in(name, era, tmp_path):
    (tmp_path / "rules.py").write_text(RULES.format(name=name))
    folders = os.pathsep.join([os.environ.get("PYTHONPATH", ""), str(ROOT / "tests")])
    command, *args = *MCPGUARD, "gateway", "rules.py:guard", "--", sys.executable, "-c", SERVER
    parameters = StdioServerParameters(
        command=command, args=args, env={"PYTHONPATH": folders}, cwd=tmp_path
    )

    def ran():
        return lines_of(tmp_path / "ran")

    def events():
        return [json.loads(line) for line in lines_of(tmp_path / "audit.jsonl")]

    async def send(do):
        return json.dumps(await peer.call("act", do=do))

    @contextlib.asynccontextmanager
    async def crowd():
        hanging = asyncio.create_task(send("hang"))
        await endings.until(ran)
        yield
        hanging.cancel()
        await asyncio.wait([hanging])

    async with connect(parameters, era) as peer:
        await endings.check(endings.CASES[name], send, ran, events, crowd)


def test_an_error_of_the_protocol_is_redacted_and_not_refunded(through, policy):
    entry = {
        "redact": {"patterns": ["FAKE-1"]},
        "limits": [{"max": 2, "window": 600, "refund": True}],
    }
    host = through("stdio", policy({"get_a": entry}))
    error = {"code": -1, "message": "no FAKE-1", "data": {"token": "a"}}
    answer = host.ask(call(1, play=[{"jsonrpc": "2.0", "id": 1, "error": error}]))
    assert answer["error"] == {
        "code": -1,
        "message": "no [redacted]",
        "data": {"token": "[redacted]"},
    }
    assert "no answer" in host.ask(call(2, play=[{"act": "exit"}]))["error"]["message"]
    assert verdict(host.ask(call(3))) == "rate_limited"


@contextlib.contextmanager
def on_a_port(policy, command):
    with gateway("--port", 0, policy, "--", *command) as running:
        eventually(lambda: "/mcp\n" in running.said())
        host = HttpHost(running.said().split()[3])
        host.open()
        yield host
        running.process.terminate()
        running.leave()
        assert "FAKE-1" not in running.said()


def test_on_a_port_only_an_error_result_is_refunded(policy, server_log):
    entry = {
        "redact": {"patterns": ["FAKE-1"]},
        "limits": [{"max": 2, "window": 600, "refund": True}],
    }
    with on_a_port(policy({"get_a": entry}), scripted_server.command(server_log, "old")) as host:

        def play(number, item):
            return host.ask(call(number, arguments={"play": [item]}))

        assert play(1, {"result": {"content": [], "isError": True}})["result"]["isError"]
        answer = play(2, {"error": {"code": -1, "message": "no FAKE-1"}})
        assert answer["error"] == {"code": -1, "message": "no [redacted]"}
        assert "error" in play(3, {"act": "exit"})
        assert verdict(host.ask(call(4))) == "rate_limited"


@pytest.mark.slow
def test_on_a_port_a_time_limit_does_not_keep_a_server_from_starting_again(policy, server_log):
    rules = policy({"get_a": {"time_limit": 0.5}, "delete_a": {}})
    with on_a_port(rules, scripted_server.command(server_log, "slow")) as host:
        assert "error" in host.ask(call(0, "delete_a", {"play": [{"act": "exit"}]}))
        numbers = itertools.count(1)
        assert eventually(lambda: verdict(host.ask(call(next(numbers)))) == "ran")


@pytest.mark.parametrize(
    "answer",
    [
        {"content": "x" * 100},
        {"content": ["x" * 100]},
        {"content": [], "Content": [{"type": "text", "text": "x" * 100}]},
        {"content": [], "structuredContent": {}, "structured_content": {"a": "x" * 100}},
        {"content": [], "isError": "true"},
        {"task": {"taskId": "1"}},
    ],
)
def test_a_result_that_clients_could_read_otherwise_is_withheld(through, policy, answer):
    host = through("stdio", policy({"get_a": {"max_result": 10}}))
    assert verdict(host.ask(call(1, play=[result(1, answer)]))) == "result_withheld"


def test_a_call_as_a_task_is_refused(through, policy, server_log):
    host = through("stdio", policy({"get_a": {"redact": True}}))
    message = call(1)
    message["params"]["task"] = {"ttl": 1000}
    assert verdict(host.ask(message)) == "guard_error"
    assert "tools/call" not in str(scripted_server.heard(server_log))


def test_explain_shows_them(run, policy):
    entry = {
        "rate_limit": {"rate": "1/day", "refund": True},
        "max_in_flight": {"max": 2, "wait": 5},
        "time_limit": 30,
        "redact": True,
        "max_result": 20_000,
    }
    explained = run("explain", policy({"a": entry}), "a")
    assert explained.exit_code == 0
    assert [line.partition(" (")[0] for line in explained.stdout.splitlines()[2:]] == [
        "Limit:   1 per day, scope caller, refunded on failure",
        "Limit:   2 at once, scope caller, waits up to 5 s",
        "Time:    at most 30 s",
        "Result:  redacted",
        "Result:  at most 20,000 characters",
    ]


def test_the_body_of_an_http_error_does_not_pass_since_no_rule_has_read_it(through, policy):
    host = through("port", policy({"get_a": {"redact": True}}))
    host.open()
    failing = json.dumps(call(1, play=[{"act": "status", "status": 500}])).encode()
    status, body = host.post_for_body(failing)
    assert status == 500 and b"HTTP 500" in body and b"not JSON" not in body
