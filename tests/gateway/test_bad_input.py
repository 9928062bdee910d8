"""Peers that misbehave get a clear error or a log line, and other calls go on."""

import json
import subprocess
import sys

import pytest

from gateway import scripted_server, upstream
from gateway.hosts import (
    MCPGUARD,
    WAYS,
    call,
    eventually,
    gateway,
    hello,
    is_gone,
    note,
    pid,
    request,
    result,
    verdict,
)

LIMIT = 64 * 2**20
START = '{"jsonrpc":"2.0","id":1,"method":"tools/call",'
AMBIGUOUS = [
    (b"hello", "cannot be read as JSON"),
    (b'{"method":"\xff"}', "cannot be read as JSON"),
    (b"[" * 100_000, "cannot be read as JSON"),
    (json.dumps(call(1)).encode("utf-16"), "cannot be read as JSON"),
    (7, "no JSON-RPC"),
    ([], "empty"),
    ({"id": 1}, "no JSON-RPC"),
    (call(True), "no JSON-RPC"),
    (request(1, ["tools/call"]), "no JSON-RPC"),
    (note("tools/call", {"name": "get_a"}), "needs an id"),
    (request(None, "tools/list"), "needs an id"),
    ([request(2, "ping"), call(1)], "part of a batch"),
    ([request(1, "tools/list")], "part of a batch"),
    ([request(1, "ping"), request(1, "ping")], "still pending"),
    (request(1, "tools/call", ["get_a"]), "must be an object"),
    (request(1, "ping", Method="tools/call"), "'Method' must be written 'method'"),
    (result(1, {}, METHOD="tools/call"), "must be written 'method'"),
    ({**call(1), "param\u017f": {"name": "delete_a"}}, "must be written 'params'"),
    (request(1, "tools/call", {"name": "get_a", "Arguments": {}}), "must be written 'arguments'"),
    (request(1, "tools/call", {"name\0": "delete_a"}), "must be written 'name'"),
    (request(1, "Tools/Call"), "must be written 'tools/call'"),
    (f'{START}"params":{{"name":"delete_a","name":"get_a"}}}}'.encode(), "a repeated key"),
    (f'{START}"params":{{"name":"get_a","arguments":{{"a":[1e400]}}}}}}'.encode(), "not finite"),
    (call(1, arguments={"a": float("nan")}), "not finite"),
]


@pytest.mark.parametrize("way", ["stdio", "port"])
def test_what_a_server_might_read_otherwise_is_refused(through, policy, server_log, way):
    host = through(way, policy({"get_a": {}}))
    for message, text in AMBIGUOUS:
        assert text in host.ask(message)["error"]["message"], message
    assert verdict(host.ask(b"\xef\xbb\xbf" + json.dumps(call(1)).encode() + b"\r")) == "ran"
    assert scripted_server.heard(server_log) == [call(1)]


def test_the_server_gets_what_was_parsed_and_not_the_bytes(through, policy, server_log):
    host = through("stdio", policy({}))
    host.ask(f'{START}"method":"ping","params":{{"a":1e400,"b":"Infinity"}}}}'.encode())
    assert scripted_server.heard(server_log) == [
        request(1, "ping", {"a": float("inf"), "b": "Infinity"})
    ]


@pytest.mark.parametrize("way", WAYS)
def test_an_id_in_use_and_responses_that_answer_nothing(through, policy, server_log, way):
    host = through(way, policy({"get_a": {}}))
    host.open()
    host.ask(call(1, play=[note("x/started")]))
    assert "still pending" in host.ask(request(1, "ping"))["error"]["message"]
    host.send(result(5, {}))
    noise = [result(9, {}), {"act": "write", "text": "\x1b[2JListening..."}, result(2, {})]
    assert host.ask(request(2, "ping", play=noise)) == result(2, {})
    assert [message.get("id") for message in scripted_server.heard(server_log)] == [
        "hello",
        None,
        1,
        2,
    ]
    if way != "port":
        eventually(lambda: host.said().count("answers nothing") == 2 and "no JSON" in host.said())
        assert "\x1b" not in host.said()


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.slow
def test_a_message_past_the_limit(through, policy, way):
    host = through(way, policy({"get_a": {}}))
    host.open()
    for message in (
        call(1, arguments={"x": "x" * LIMIT}),
        call(1, play=[{"act": "flood", "id": 1, "size": LIMIT}]),
    ):
        response = host.ask(message)
        assert response["id"] == 1 and "larger than 64 MiB" in response["error"]["message"]
        assert verdict(host.ask(call(2))) == "ran"


@pytest.mark.parametrize("way", WAYS)
def test_answers_that_are_none(through, policy, way):
    host = through(way, policy({"get_a": {}}))
    host.open()
    plays = [([result(1, [scripted_server.TOOLS])], "not a valid MCP message")]
    if way != "stdio":
        plays += [([{"act": "end"}], "without an answer")]
        plays += [([{"act": "status", "status": 200}], "not a valid MCP message")]
    for play, text in plays:
        assert text in host.ask(request(1, "tools/list", play=play))["error"]["message"]
    failing = call(1, play=[{"act": "status", "status": 503}])
    if way != "stdio":
        assert "HTTP 503" in host.ask(failing)["error"]["message"]
    if way == "port":
        assert host.heads[-1][0] == 503
    assert verdict(host.ask(call(2))) == "ran"


@pytest.mark.slow
def test_a_server_that_stops_reading(through, policy):
    host = through("stdio", policy({"get_a": {}}))
    server = pid(host.ask(call(1)))
    host.send(call(2, play=[{"act": "sleep"}]))
    for number in range(3, 7):
        host.send(call(number, arguments={"x": "x" * (LIMIT // 3 + 2**20)}))
    assert "stopped reading" in host.read()["error"]["message"]
    assert verdict(host.ask(call(7, "delete_a"))) == "denied"
    assert host.leave() == 0 and is_gone(server)


def test_too_many_requests_that_get_no_answer(through, policy):
    host = through("stdio", policy({}))
    host.send([request(number, "ping") for number in range(10_001)])
    assert "too many requests" in host.read()["error"]["message"]
    assert host.ask(request(1, "ping")) == result(1, {})


@pytest.mark.slow
def test_a_client_that_stops_reading_holds_the_server_back(policy, server_log):
    count = server_log.with_suffix(".count")
    with gateway(policy({}), "--", *scripted_server.command(server_log), reads=False) as host:
        host.send(request(1, "ping", play=[{"act": "chatter", "count": 200}, result(1, {})]))
        eventually(lambda: "the client has stopped reading" in host.said())
        assert count.stat().st_size < 30
        host.reader.start()
        assert [host.read() for _ in range(201)][-1] == result(1, {})


@pytest.mark.slow
def test_results_that_a_client_does_not_read_are_left_with_the_server(policy, server_log):
    with gateway(
        policy({"get_a": {}}), "--", *scripted_server.command(server_log), reads=False
    ) as host:
        for number in range(20):
            host.send(call(number, play=[{"act": "flood", "id": number, "size": 2 * 2**20}]))
        eventually(lambda: "the client has stopped reading" in host.said())
        assert len(scripted_server.heard(server_log)) < 5
        host.reader.start()
        assert [host.read()["id"] for _ in range(20)] == list(range(20))


def test_a_client_that_closes_its_end_of_stdout(policy, server_log):
    with gateway(policy({}), "--", *scripted_server.command(server_log), reads=False) as host:
        host.process.stdout.close()
        host.send(hello())
        assert host.process.wait(60) == 0


@pytest.mark.slow
def test_nobody_reads_stderr(policy, server_log):
    with gateway(
        policy({}), "--", *scripted_server.command(server_log), stderr=subprocess.PIPE
    ) as host:
        host.open()
        host.ask(request(1, "ping", play=[{"act": "log", "count": 2_000}, result(1, {})]))
        assert {verdict(host.ask(call(number))) for number in range(300)} == {"denied"}
        assert host.leave() == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs process groups")
@pytest.mark.parametrize("ending", ["input", "signal", "crash"])
def test_what_the_server_has_started_is_not_left_behind(through, policy, ending):
    host = through("stdio", policy({}))
    (child,) = host.ask(note("x/go", play=[{"act": "spawn"}]))["params"]
    if ending == "crash":  # the child holds the server's stdout open
        assert "error" in host.ask(request(1, "ping", play=[{"act": "exit"}]))
    elif ending == "signal":
        host.process.terminate()
    else:
        host.leave()
    eventually(lambda: is_gone(child))


def test_a_script_can_give_a_file_and_read_the_answers(policy, server_log, tmp_path):
    script = tmp_path / "script"
    script.write_text(f"{json.dumps(hello())}\n\n{json.dumps(call(1))}")
    command = [
        *MCPGUARD,
        "gateway",
        policy({"get_a": {}}),
        "--",
        *scripted_server.command(server_log),
    ]
    with script.open() as stdin:
        done = subprocess.run(command, stdin=stdin, capture_output=True, check=True)
    assert [json.loads(line)["id"] for line in done.stdout.splitlines()] == ["hello", 1]


@pytest.mark.parametrize(
    ("behaviour", "timeout", "text"),
    [("crash", 30, "TOKEN is not set"), ("hang", 0.3, "no valid answer in 0.3 s")],
)
def test_a_server_that_never_answers_the_client_is_exit_2(policy, behaviour, timeout, text):
    with gateway(policy({}), "--timeout", timeout, "--", *upstream.COMMAND, behaviour) as host:
        if behaviour == "hang":
            host.send(hello())
        assert host.process.wait(60) == 2
        (line,) = host.said().splitlines()
        assert text in line


@pytest.mark.parametrize("port", [(), ("--port", "0")])
def test_a_url_that_refuses_or_is_not_there_is_exit_2(run, policy, port):
    with upstream.over_http("locked") as (url, _):
        result = run("gateway", policy({}), *port, "--url", url)
        assert result.exit_code == 2 and "HTTP 401" in result.stderr
    result = run("gateway", policy({}), *port, "--url", url)
    assert result.exit_code == 2 and "127.0.0.1" in result.stderr


@pytest.mark.slow
def test_requests_that_are_not_for_the_port(through, policy, server_log):
    host = through("port", policy({"get_a": {}}))
    for headers, status in [
        ({"Origin": "http://a.test"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://localhost.a.test"}, 403),
        ({"Host": "a.test"}, 421),
        ({"Content-Type": "text/plain"}, 415),
        ({"Mcp-Session-Id": "guessed"}, 404),
        ({"Mcp-Name": "delete_a"}, 400),
        ({"Mcp-Name": "=?base64?!?="}, 400),
        ({"Mcp-Method": "ping"}, 400),
    ]:
        host.send(call(1), headers)
        assert host.heads[-1][0] == status, headers
    assert (host.http("PUT"), host.http("GET", path="/other")) == (405, 404)
    assert scripted_server.heard(server_log) == []
    host.send(call(1), {"Origin": "http://localhost:6274", "Mcp-Name": "=?base64?Z2V0X2E=?="})
    assert host.heads[-1][0] == 200
