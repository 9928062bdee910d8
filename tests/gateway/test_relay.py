"""What the relay does of its own: verdicts, questions, cancellation, restarts and versions."""

import json
import socket
from pathlib import Path

import pytest

from gateway import scripted_server
from gateway.hosts import (
    ENVELOPE,
    WAYS,
    HttpHost,
    call,
    each_way,
    eventually,
    gateway,
    hello,
    note,
    pid,
    request,
    result,
    verdict,
)

YES = {"action": "accept", "content": {"approve": True}}
DISCOVER = request("d", "server/discover", {"_meta": ENVELOPE})
CHANGED = "notifications/tools/list_changed"


def methods(server_log):
    return [message.get("method") for message in scripted_server.heard(server_log)]


def names(response):
    return [tool["name"] for tool in response["result"]["tools"]]


def cancel(request_id, **more):
    return note("notifications/cancelled", {"requestId": request_id}, **more)


@pytest.mark.parametrize("way", WAYS)
def test_verdicts(through, policy, server_log, way):
    rules = {"get_a": {"validate": True, "confirm": True, "rate_limit": "1/minute"}}
    host = through(way, policy(rules), behaviour="odd")
    host.open()
    calls = [{"zone": 7, "confirm": True}, {}, {"confirm": True}, {"confirm": True}]
    verdicts = [verdict(host.ask(call(1, arguments=arguments))) for arguments in calls]
    assert verdicts == ["invalid_arguments", "confirmation_required", "ran", "rate_limited"]
    assert verdict(host.ask(call(2, "delete_a"))) == "denied"
    assert methods(server_log)[2:] == ["tools/list", "tools/call"]  # one list, for the schema
    assert scripted_server.heard(server_log)[-1] == call(1)
    assert names(host.ask(request(3, "tools/list"))) == ["get_a"]


@each_way
def test_the_schema_is_learnt_again_after_the_list_has_changed(through, policy, server_log, way):
    host = through(way, policy({"get_a": {"validate": True}}))
    host.open()
    strict = {"name": "get_a", "inputSchema": {"type": "object", "required": ["x"]}}
    host.ask(request(1, "tools/list", play=[result(1, {"tools": [strict]})]))
    assert verdict(host.ask(call(2))) == "invalid_arguments"
    host.ask(request(3, "ping", play=[note(CHANGED), result(3, {})]))
    host.read()
    assert verdict(host.ask(call(4))) == "ran"


@each_way
@pytest.mark.parametrize("sessions", [True, False])
def test_a_person_is_asked_while_other_calls_go_on(through, policy, server_log, way, sessions):
    host = through(way, policy({"get_a": {}, "delete_a": {"approval": True}}), sessions=sessions)
    host.open(elicitation={})
    question = host.ask(call(1, "delete_a"))
    assert verdict(host.ask(call(2))) == "ran"
    assert verdict(host.ask(result(question["id"], YES))) == "ran"
    question = host.ask(call(3, "delete_a"))
    assert verdict(host.ask(result(question["id"], {"action": "decline"}))) == "approval_denied"
    question = host.ask(call(4, "delete_a"))
    host.send(cancel(4))
    if way != "port":
        assert host.read() == cancel(question["id"])
    host.send(result(question["id"], YES))
    host.send(request(5, "ping"))
    eventually(lambda: "ping" in methods(server_log))
    assert methods(server_log)[2:] == ["tools/call", "tools/call", "ping"]


def test_a_client_that_cannot_be_asked(through, policy):
    host = through("stdio", policy({"get_a": {"approval": True}}))
    assert verdict(host.ask(call(1, modern=True))) == "approval_unavailable"
    host.open(elicitation={"url": {}})
    assert verdict(host.ask(call(1))) == "approval_unavailable"


@each_way
def test_a_cancelled_list_cannot_come_back_as_the_answer_to_a_ping(
    through, policy, server_log, way
):
    host = through(way, policy({"get_a": {}}))
    host.open()
    host.send(request(1, "tools/list", play=[]))
    eventually(lambda: "tools/list" in methods(server_log))
    host.send(cancel(1, reason="bored"))
    eventually(lambda: scripted_server.heard(server_log)[-1] == cancel(1, reason="bored"))
    assert "still pending" in host.ask(request(1, "ping"))["error"]["message"]
    late = result(1, {"tools": scripted_server.TOOLS})
    assert host.ask(request(2, "ping", play=[late, result(2, {})])) == result(2, {})
    assert host.ask(request(1, "ping")) == result(1, {})


def test_the_late_answer_to_another_cancelled_request_passes(through, policy):
    host = through("stdio", policy({}))
    host.send(request(1, "x/slow", play=[]))
    assert host.ask(cancel(1, play=[result(1, {})])) == result(1, {})


@pytest.mark.parametrize("way", ["url", "port"])
def test_a_modern_call_is_cancelled_by_hanging_up(through, policy, server_log, tmp_path, way):
    host = through(way, policy({"get_a": {}}), "--audit", tmp_path / "audit")
    host.ask(DISCOVER)
    host.ask(call(1, modern=True, play=[note("x/started")]))
    if way == "port":
        host.socket.shutdown(socket.SHUT_RDWR)
    else:
        host.send(cancel(1))
    assert json.loads(eventually((tmp_path / "audit").read_text))["outcome"] == "cancelled"
    assert verdict(host.ask(call(2, modern=True))) == "ran"
    assert "notifications/cancelled" not in methods(server_log)


@pytest.mark.slow
def test_a_server_that_dies_is_started_again_with_the_handshake(through, policy, server_log):
    host = through("stdio", policy({"get_a": {}}))
    host.open(roots={})
    first = pid(host.ask(call(1)))
    assert host.ask(call(2, play=[request(0, "elicitation/create")]))["id"] == 0
    assert host.ask(request(3, "ping", play=[{"act": "exit"}])) == cancel(0)
    failures = [host.read(), host.read()]
    assert {failure["id"] for failure in failures} == {2, 3}
    assert all("exited with status 3" in failure["error"]["message"] for failure in failures)
    server_log.unlink()
    host.send(note("x/for_the_old_one"))
    assert pid(host.ask(call(4))) != first
    assert methods(server_log) == ["initialize", "notifications/initialized", "tools/call"]
    assert scripted_server.heard(server_log)[0]["params"] == hello(roots={})["params"]

    # A late yes to the dead server's question is no answer to the new one's.
    question = host.ask(call(5, play=[request(0, "elicitation/create"), cancel(0)]))
    assert host.read() == cancel(question["id"])
    host.send(result(0, YES))
    host.send(result(question["id"], {"action": "decline"}))
    host.ask(request(6, "ping"))
    assert scripted_server.heard(server_log)[4:-1] == [result(0, {"action": "decline"})]


def test_a_server_that_cannot_be_started_again(through, policy):
    host = through("stdio", policy({}))
    host.ask({**hello(), "play": [result("hello", {})]})  # the replay has another id
    host.ask(request(1, "ping", play=[{"act": "exit"}]))
    host.ask({**hello(), "play": [{"act": "exit"}]})
    assert "did not accept the handshake" in host.ask(request(2, "ping"))["error"]["message"]
    assert host.open()["result"]["serverInfo"]["name"] == "scripted_server"


@pytest.mark.slow
@pytest.mark.parametrize("behaviour", ["brittle", "silent", "old"])
def test_a_client_that_asks_an_old_server_for_a_modern_version(through, policy, behaviour):
    host = through("stdio", policy({"get_a": {}}), "--timeout", 5, behaviour=behaviour)
    assert "error" in host.ask(DISCOVER)
    assert host.open()["result"]["serverInfo"]["name"] == "scripted_server"
    assert verdict(host.ask(call(1))) == "ran"


@each_way
@pytest.mark.parametrize("behaviour", ["old", "new"])
def test_with_no_version_in_common_the_client_gets_the_servers_error(
    through, policy, server_log, way, behaviour
):
    message = call(1, modern=True) if behaviour == "old" else hello()
    direct = scripted_server.ScriptedServer(server_log, behaviour).answer(message)
    assert "error" in direct
    assert through(way, policy({"get_a": {}}), behaviour=behaviour).ask(message) == direct


def test_an_http_server_has_one_session_until_it_forgets_it(through, policy, server_log):
    host = through("url", policy({"get_a": {}}))
    host.open(roots={})
    assert [verdict(host.ask(call(1))) for _ in range(3)] == ["ran"] * 3
    assert host.server.opened == 1
    assert host.server.headers[-1]["mcp-protocol-version"] == "2025-11-25"
    host.server.sessions.clear()
    server_log.unlink()
    assert verdict(host.ask(call(2))) == "ran"
    assert methods(server_log) == ["initialize", "notifications/initialized", "tools/call"]
    assert host.leave() == 0 and not host.server.sessions


@pytest.mark.slow
def test_the_headers_of_a_modern_request(through, policy):
    host = through("url", policy({"get_a": {}}))
    for zone, header in ("eu-1", "eu-1"), ("é\n", "=?base64?w6kK?="):
        assert verdict(host.ask(call(1, arguments={"zone": zone}, modern=True))) == "ran"
        assert {k: v for k, v in host.server.headers[-1].items() if k.startswith("mcp-")} == {
            "mcp-protocol-version": "2026-07-28",
            "mcp-method": "tools/call",
            "mcp-name": "get_a",
            "mcp-param-zone": header,
        }


@pytest.mark.parametrize("way", ["url", "port"])
def test_a_list_that_comes_on_a_resumed_stream_is_filtered(through, policy, way):
    host = through(way, policy({"get_a": {}}))
    host.open()
    host.send(
        request(
            1, "tools/list", play=[{"act": "break"}, result(1, {"tools": scripted_server.TOOLS})]
        )
    )
    if way == "port":
        assert host.read() == "id: 1"
        host.http("GET", headers={"Last-Event-ID": "1"})
    assert names(host.read()) == ["get_a"]


def test_a_replayed_result_cannot_pass_for_the_answer_to_a_later_request(through, policy):
    host = through("port", policy({"get_a": {"redact": {"patterns": ["FAKE-1"]}}}))
    host.open()
    host.ask(request(0, "tools/list"))
    secret = result(1, {"content": [{"type": "text", "text": "FAKE-1"}]})
    assert host.ask(call(1, play=[{"act": "break"}, secret])) == "id: 1"
    host.http("GET", headers={"Last-Event-ID": "1"})
    assert host.read()["result"]["content"][0]["text"] == "[redacted]"

    # The server is never asked for an old event, and a second answer on a stream is dropped.
    assert (
        host.ask(request(1, "ping", play=[{"act": "break", "event": 2}, result(1, {})])) == "id: 2"
    )
    host.http("GET", headers={"Last-Event-ID": "1"})
    host.http("GET", headers={"Last-Event-ID": "2"})
    assert host.read() == result(1, {}) and host.server.gets == 2
    twice = "".join(f"data: {json.dumps(one)}\n\n" for one in (result(1, {}), secret))
    assert host.ask(request(1, "ping", play=[{"act": "raw", "text": twice}])) == result(1, {})
    assert host.ask(request(1, "ping")) == result(1, {})


@pytest.mark.parametrize("way", ["url", "port"])
def test_a_stream_that_starts_with_a_byte_order_mark_is_judged(through, policy, way):
    host = through(way, policy({"get_a": {}}))
    host.open()
    text = f"\ufeffdata: {json.dumps(result(1, {'tools': scripted_server.TOOLS}))}\n\n"
    assert names(host.ask(request(1, "tools/list", play=[{"act": "raw", "text": text}]))) == [
        "get_a"
    ]


@pytest.mark.slow
def test_clients_on_a_port_have_sessions_of_their_own(through, policy):
    once = {"rate_limit": {"max": 1, "window": "day", "scope": "session"}}
    first = through("port", policy({"get_a": once}))
    second = HttpHost(first._url.geturl())
    first.open(), second.open()
    assert first.headers != second.headers
    assert first.ask(call(1, play=[request(0, "roots/list")]))["method"] == "roots/list"
    second.send(result(0, {"roots": ["the second's"]}, play=[result(1, {"by": "second"})]))
    assert verdict(second.ask(call(1))) == "ran"
    assert first.ask(result(0, {}, play=[result(1, {"by": "first"})]))["result"] == {"by": "first"}
    assert verdict(first.ask(call(2))) == "rate_limited"
    assert first.http("DELETE") == 200
    assert "not known" in first.ask(call(3))["error"]["message"] and first.heads[-1][0] == 404


@pytest.mark.slow
@each_way
@pytest.mark.parametrize("modern", [False, True])
def test_an_idle_client_is_told_of_an_edit_that_changes_the_list(through, policy, way, modern):
    host, expected = through(way, policy({"get_a": {}})), note(CHANGED)
    if modern:
        meta = {"io.modelcontextprotocol/subscriptionId": "s"}
        wanted = {"notifications": {"toolsListChanged": True}}
        accepted = note("notifications/subscriptions/acknowledged", {**wanted, "_meta": meta})
        host.ask(
            request("s", "subscriptions/listen", {**wanted, "_meta": ENVELOPE}, play=[accepted])
        )
        expected = note(CHANGED, {"_meta": meta})
    else:
        host.open()
        if way == "port":
            host.http("GET")
    listing = request(1, "tools/list", {"_meta": ENVELOPE} if modern else {})
    assert names(host.ask(listing)) == ["get_a"]
    policy({"get_a": {"rate_limit": "5/minute"}})
    assert names(host.ask(listing)) == ["get_a"]
    policy({"delete_a": {}})
    assert host.read() == expected
    assert names(host.ask(listing)) == ["delete_a"]


@pytest.mark.parametrize("opening", [hello(), DISCOVER], ids=["initialize", "discover"])
def test_the_client_is_told_that_the_list_may_change(through, policy, opening):
    host = through("stdio", policy({}))
    for own, told in ({"tools": {}}, {"tools": {"listChanged": True}}), ({}, {}):
        answer = host.ask({**opening, "play": [result(opening["id"], {"capabilities": own})]})
        assert answer["result"]["capabilities"] == told


@pytest.mark.slow
@pytest.mark.parametrize("has_subscriptions", [False, True])
def test_a_subscriber_hears_of_an_edit_though_the_servers_tools_never_change(
    through, policy, has_subscriptions
):
    host = through("stdio", policy({"get_a": {}}))
    meta = {"_meta": {"io.modelcontextprotocol/subscriptionId": "s"}}
    wanted = {"notifications": {"toolsListChanged": True}}
    acknowledged = "notifications/subscriptions/acknowledged"
    play = (
        {"play": [note(acknowledged, {**meta, "notifications": {}})]} if has_subscriptions else {}
    )
    answer = host.ask(request("s", "subscriptions/listen", {**wanted, "_meta": ENVELOPE}, **play))
    assert answer == note(acknowledged, {**meta, **wanted})
    host.ask(request(1, "tools/list", {"_meta": ENVELOPE}))
    policy({})
    assert host.read() == note(CHANGED, meta)


def test_a_link_is_followed_as_explain_follows_it(through, run, policy, tmp_path):
    (tmp_path / "safe").mkdir()
    (tmp_path / "safe" / "link").symlink_to(tmp_path)
    inside = {"path": "args.path", "op": "within", "value": str(tmp_path / "safe")}
    path = policy({"get_a": {"require": [{"conditions": [inside]}]}})
    host = through("stdio", path)
    for name, code in ("file", 0), ("link/file", 1):
        arguments = {"path": str(Path(inside["value"], name))}
        assert run("explain", path, "get_a", json.dumps(arguments)).exit_code == code
        assert verdict(host.ask(call(1, arguments=arguments))) == ["ran", "invalid_arguments"][code]


@each_way
def test_results_and_errors_are_redacted(through, policy, way):
    host = through(way, policy({"get_a": {"redact": {"patterns": [r"FAKE-\d+"]}}}))
    host.open()
    host.ask(request(0, "tools/list"))
    content = {"content": [{"type": "text", "text": "FAKE-1"}]}
    error = {"code": 7, "message": "FAKE-2", "data": ["FAKE-3"]}
    for answer in result(1, content, Result=content), {"jsonrpc": "2.0", "id": 1, "error": error}:
        response = json.dumps(host.ask(call(1, play=[answer])))
        assert "[redacted]" in response and "FAKE" not in response


@each_way
def test_nothing_passes_beside_a_result_that_a_rule_reads(through, policy, way):
    host = through(way, policy({"get_a": {"redact": {"patterns": ["FAKE-1"]}}}))
    host.open()
    host.ask(request(0, "tools/list"))
    no_id = {"jsonrpc": "2.0", "error": {"code": -32603, "message": "FAKE-1"}}
    play = [no_id, result(1, {"content": []}, debug="FAKE-1")]
    assert host.ask(call(1, play=play)) == result(1, {"content": []})


@pytest.mark.slow
def test_a_call_out_of_time_keeps_its_slot_until_the_server_answers(through, policy, server_log):
    host = through("stdio", policy({"get_a": {"time_limit": 1, "max_in_flight": 1}}))
    host.open()
    assert verdict(host.ask(call(1, play=[]))) == "timed_out"
    eventually(lambda: scripted_server.heard(server_log)[-1] == cancel(1))
    assert verdict(host.ask(call(2))) == "too_many_in_flight"
    assert host.ask(request(3, "ping", play=[result(1, {}), result(3, {})])) == result(3, {})
    assert verdict(host.ask(call(4))) == "ran"


@pytest.mark.parametrize("modern", [False, True])
def test_a_server_that_answers_only_on_streams(through, policy, server_log, modern):
    host = through("port", policy({"get_a": {"validate": True}}), events=True)
    if not modern:
        host.open()
    calls = [call(1, arguments={"zone": zone}, modern=modern) for zone in (7, "eu")]
    assert [verdict(host.ask(message)) for message in calls] == ["invalid_arguments", "ran"]
    assert methods(server_log)[-2:] == ["tools/list", "tools/call"]


def test_an_error_without_an_id_passes_both_ways(through, policy, server_log):
    host = through("stdio", policy({}))
    error = {"jsonrpc": "2.0", "id": None, "error": {"code": -32700, "message": "Parse error"}}
    assert host.ask({**error, "play": [error]}) == error


@each_way
def test_fastmcps_second_name_for_a_tool_does_not_get_round_a_rule(
    through, policy, server_log, way
):
    host = through(way, policy({"delete_a": {"action": "deny"}}, default="allow"))
    host.open()
    name = "__0123456789ab_delete_a"
    assert verdict(host.ask(call(1, name))) == "denied"
    assert "tools/call" not in [
        message.get("method") for message in scripted_server.heard(server_log)
    ]
    listed = {"tools": [{"name": name, "inputSchema": {}}]}
    host.ask(request(2, "tools/list", play=[result(2, listed)]))
    assert verdict(host.ask(call(3, name))) == "ran"


def test_a_call_that_times_out_during_a_restart_leaves_the_handshake_whole(
    policy, server_log, tmp_path
):
    gate = tmp_path / "gate"
    gate.touch()
    held = ["sh", "-c", 'until [ -e "$0" ]; do sleep 0.02; done; exec "$@"', gate]
    rules = policy({"get_a": {"time_limit": 0.5}})
    with gateway(rules, "--", *held, *scripted_server.command(server_log)) as host:
        host.open()
        gate.unlink()
        host.ask(request(1, "ping", play=[{"act": "exit"}]))
        server_log.unlink()
        assert verdict(host.ask(call(2))) == "timed_out"
        gate.touch()
        assert host.ask(request(3, "ping")) == result(3, {})
    methods = [message["method"] for message in scripted_server.heard(server_log)]
    assert methods[:2] == ["initialize", "notifications/initialized"]
    assert "tools/call" not in methods
