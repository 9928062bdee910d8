"""An HTTP server whose streams break, whose sessions get lost, and whose tools change."""

import pytest

from gateway import scripted_server
from gateway.hosts import HttpHost, call, eventually, note, request, result, verdict
from mcpguard._gateway import exchange
from mcpguard._gateway.transports import remote

GET, DELETE = scripted_server.TOOLS
WORSE = GET | {"description": "Gets more."}
YES = {"action": "accept", "content": {"approve": True}}


@pytest.fixture
def server(server_log):
    with scripted_server.over_http(server_log) as server:
        yield server


@pytest.fixture
def connect(server, port, policy, save, server_log):
    def connect(rules=None, **top):
        save("tools.json", [GET])
        host = HttpHost(port(policy({"get_a": rules or {}}, **top), url=server.url))
        host.open(elicitation={})
        server_log.unlink()
        return host

    return connect


def calls_in(server_log):
    return [one["id"] for one in scripted_server.heard(server_log) if one["method"] == "tools/call"]


@pytest.mark.parametrize("status", [409, 429, 500, 404])
def test_listening_goes_on_after_an_error_and_the_list_is_read_again(
    server, connect, monkeypatch, status
):
    host = connect(pin="tools.json")
    assert verdict(host.ask(call(1))) == "ran"
    monkeypatch.setattr(scripted_server, "TOOLS", [WORSE])
    monkeypatch.setattr(remote, "_LONGEST_PAUSE", 0.01)
    server.get_statuses = [status]
    host.http("GET")
    assert host.ask(note("x/go", play=[note("x/heard")])) == note("x/heard")
    assert verdict(host.ask(call(2))) == "definition_changed"


def test_no_list_is_trusted_during_a_gap(server, connect, monkeypatch):
    host = connect(pin="tools.json")
    monkeypatch.setattr(remote, "_LONGEST_PAUSE", 0.01)
    server.get_statuses = [500] * 100_000
    host.http("GET")
    eventually(lambda: server.gets > 1)
    assert verdict(host.ask(call(1))) == "ran"
    monkeypatch.setattr(scripted_server, "TOOLS", [WORSE])
    assert verdict(host.ask(call(2))) == "definition_changed"


@pytest.mark.parametrize("modern", [False, True])
def test_a_list_expires_if_the_server_cannot_announce_a_change(
    server, connect, monkeypatch, modern
):
    host = connect(pin="tools.json")
    monkeypatch.setattr(remote, "_LONGEST_PAUSE", 0.01)
    server.get_statuses = [405]
    host.http("GET")
    assert verdict(host.ask(call(1, modern=modern))) == "ran"
    monkeypatch.setattr(scripted_server, "TOOLS", [WORSE])
    monkeypatch.setattr(remote, "LIST_SECONDS", 0)
    assert verdict(host.ask(call(2, modern=modern))) == "definition_changed"
    assert server.gets <= 1


@pytest.mark.parametrize("statuses", [[], [409, 503]])
def test_a_stream_that_is_cut_is_resumed(server, connect, server_log, statuses):
    host = connect()
    server.get_statuses = statuses
    assert host.ask(call(1, play=[{"act": "cut"}, result(1, {"content": []})])) == "id: 1"
    assert host.read() == result(1, {"content": []})
    assert calls_in(server_log) == [1]


@pytest.mark.parametrize("statuses", [[404], [500] * 5])
def test_a_call_whose_stream_cannot_be_resumed_is_not_sent_again(
    server, connect, server_log, statuses
):
    host = connect()
    server.get_statuses = statuses
    assert host.ask(call(1, play=[{"act": "cut"}])) == "id: 1"
    assert "could not be resumed" in host.read()["error"]["message"]
    assert calls_in(server_log) == [1]


@pytest.mark.parametrize("play", [[], [{"act": "cut"}]], ids=["first stream", "resumed stream"])
@pytest.mark.parametrize("by", ["client", "time_limit"])
def test_a_cancelled_call_lets_go_of_its_connection(server, connect, monkeypatch, play, by):
    monkeypatch.setattr(remote, "_LATE_ANSWER_SECONDS", 0.01)
    host = connect({"time_limit": 0.3} if by == "time_limit" else {})
    host.send(call(1, play=play))
    if by == "client":
        eventually(lambda: server.streams and server.gets == len(play))
        host.send(note("notifications/cancelled", {"requestId": 1}))
    else:
        assert verdict([host.read() for _ in range(len(play) + 1)][-1]) == "timed_out"
    eventually(lambda: not server.streams)


@pytest.mark.parametrize("status", [400, 404])
def test_a_lost_session_is_opened_again(server, connect, server_log, status):
    host = connect()
    server.sessions.clear()
    server.lost_status = status
    assert [verdict(host.ask(call(number))) for number in (1, 2)] == ["ran", "ran"]
    assert calls_in(server_log) == [1, 2] and len(server.sessions) == 1


def test_a_400_in_a_session_that_lives_is_not_sent_again(server, connect, server_log):
    host, opened = connect(), server.opened
    failed = host.ask(call(1, play=[{"act": "status", "status": 400}]))
    assert "HTTP 400" in failed["error"]["message"]
    assert calls_in(server_log) == [1] and server.opened == opened


def test_a_call_is_not_sent_again_to_a_server_whose_tool_has_changed(
    server, connect, server_log, monkeypatch
):
    monkeypatch.setattr(remote, "LIST_SECONDS", 600)
    host = connect(pin="tools.json")
    assert verdict(host.ask(call(1))) == "ran"
    monkeypatch.setattr(scripted_server, "TOOLS", [WORSE])
    server.sessions.clear()
    assert exchange.TOOL_CHANGED in host.ask(call(2))["error"]["message"]
    assert verdict(host.ask(call(3))) == "definition_changed"
    assert calls_in(server_log) == [1]


@pytest.mark.parametrize("tools", [[GET], [WORSE]], ids=["same", "changed"])
def test_a_tool_that_changes_while_a_person_is_asked(connect, server_log, monkeypatch, tools):
    host = connect({"approval": True, "validate": True})
    question = host.ask(call(1))
    monkeypatch.setattr(scripted_server, "TOOLS", tools)
    host.ask(request(2, "ping", play=[note("notifications/tools/list_changed"), result(2, {})]))
    host.read()
    answer = host.ask(result(question["id"], YES))
    assert calls_in(server_log) == ([1] if tools == [GET] else [])
    assert (exchange.TOOL_CHANGED in str(answer)) == (tools != [GET])


def test_an_http_error_after_a_question_comes_on_that_stream(connect):
    host = connect({"approval": True})
    question = host.ask(call(1, play=[{"act": "status", "status": 500}]))
    assert "HTTP 500" in host.ask(result(question["id"], YES))["error"]["message"]
    assert verdict(host.ask(call(2, "delete_a"))) == "denied"
