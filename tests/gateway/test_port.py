"""Many clients on one port, and the processes that serve them."""

import gc
import http.client
import json
import socket
from urllib.parse import urlsplit

import pytest

from gateway import scripted_server
from gateway.hosts import (
    ENVELOPE,
    HttpHost,
    call,
    eventually,
    is_gone,
    note,
    pid,
    request,
    result,
)
from mcpguard._gateway import port as port_front

SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"


@pytest.fixture
def serve(port, policy, server_log):
    def serve():
        url = port(policy({"get_a": {}}), command=scripted_server.command(server_log))
        server_log.unlink()
        return url

    return serve


def opened(url):
    host = HttpHost(url)
    host.open()
    return host


def test_each_session_has_a_process_until_it_ends(serve):
    url = serve()
    first, second = opened(url), opened(url)
    processes = [pid(host.ask(call(1))) for host in (first, second, first)]
    assert processes[0] == processes[2] != processes[1]
    assert first.http("DELETE") == 200
    assert is_gone(processes[0]) and pid(second.ask(call(2))) == processes[1]


def test_what_the_server_says_unasked_waits_for_a_stream(serve):
    host = opened(serve())
    host.send(note("x/go", play=[request(0, "roots/list")]))
    host.http("GET")
    assert host.read() == request(0, "roots/list")


def test_the_number_of_processes_is_bounded(serve, monkeypatch):
    monkeypatch.setattr(port_front, "MAX_PROCESSES", 2)
    url = serve()
    listening, idle = opened(url), opened(url)
    listening.http("GET")
    process = pid(idle.ask(call(1)))
    third = HttpHost(url)
    eventually(lambda: "result" in third.open())
    assert is_gone(process) and "not known" in idle.ask(call(2))["error"]["message"]
    third.http("GET")
    fourth = HttpHost(url)
    assert "too many sessions" in fourth.open()["error"]["message"]
    assert fourth.heads[0][0] == 503 and pid(listening.ask(call(1)))


def test_a_process_is_ended_once_its_client_has_been_away(serve, monkeypatch):
    monkeypatch.setattr(port_front, "IDLE_SECONDS", 1)
    host = opened(serve())
    host.http("GET")
    stream, process = host.socket, pid(host.ask(call(1)))
    stream.shutdown(socket.SHUT_RDWR)
    eventually(lambda: is_gone(process))
    assert "not known" in host.ask(call(2))["error"]["message"]


def test_requests_without_a_session_share_a_process_and_nothing_else(serve, server_log):
    url = serve()
    first, second, third = HttpHost(url), HttpHost(url), HttpHost(url)
    meta = {**ENVELOPE, "progressToken": "p"}
    for host in first, second:  # the same id and the same token
        waiting = request(1, "x/wait", {"_meta": meta}, play=[])
        host.send_without_waiting(waiting)
        count = 1 if host is first else 2
        eventually(lambda count=count: len(scripted_server.heard(server_log)) == count)
    one, two = scripted_server.heard(server_log)

    def progress(to, value):
        token = to["params"]["_meta"]["progressToken"]
        return note("notifications/progress", {"progressToken": token, "progress": value})

    nobodys = [note("notifications/message", {"data": "x"}), request(0, "roots/list")]
    play = [*nobodys, progress(two, 2), progress(one, 1)]
    play += [note("x/news", {"_meta": {SUBSCRIPTION: two["id"]}})]
    play += [result(two["id"], {"for": 2}), result(one["id"], {"for": 1})]
    third.send_without_waiting(request(1, "x/go", {"_meta": ENVELOPE}, play=play))
    own = {"params": {"_meta": meta}}
    assert [first.read(), first.read()] == [progress(own, 1), result(1, {"for": 1})]
    assert [second.read() for _ in range(3)] == [
        progress(own, 2),
        note("x/news", {"_meta": {SUBSCRIPTION: 1}}),
        result(1, {"for": 2}),
    ]
    assert third.inbox.empty()
    eventually(lambda: "error" in scripted_server.heard(server_log)[-1])
    assert pid(first.ask(call(1, modern=True))) == pid(second.ask(call(1, modern=True)))


def test_to_hang_up_cancels_ones_own_request_and_no_other(serve, server_log):
    url = serve()
    leaving, other = HttpHost(url), HttpHost(url)
    leaving.send_without_waiting(call(1, modern=True, play=[]))
    (sent,) = eventually(lambda: scripted_server.heard(server_log))
    for request_id in 1, sent["id"]:
        other.send(note("notifications/cancelled", {"requestId": request_id, "_meta": ENVELOPE}))
    other.ask(request(1, "ping", {"_meta": ENVELOPE}))
    assert len(scripted_server.heard(server_log)) == 2
    leaving.socket.shutdown(socket.SHUT_RDWR)
    cancelled = note("notifications/cancelled", {"requestId": sent["id"]})
    eventually(lambda: scripted_server.heard(server_log)[-1] == cancelled)


def test_a_modern_error_of_a_process_gets_its_http_status(serve):
    host = HttpHost(serve())
    assert host.ask(request(1, "x/unknown", {"_meta": ENVELOPE}))["error"]["code"] == -32601
    assert (host.heads[-1][0], host.http("GET"), host.http("DELETE")) == (404, 405, 405)


@pytest.mark.slow
def test_a_client_that_does_not_read_holds_its_own_process_back(serve, server_log):
    url = serve()
    host, other = opened(url), opened(url)
    headers = {"Content-Type": "application/json", **host.headers}
    connections = [http.client.HTTPConnection(urlsplit(url).netloc) for _ in range(8)]
    for number, connection in enumerate(connections):
        flood = call(number, play=[{"act": "flood", "id": number, "size": 20 * 2**20}])
        connection.request("POST", "/mcp", json.dumps(flood), headers)
    connections[0].sock.recv(1, socket.MSG_PEEK)
    for _ in range(50):
        assert other.ask(request(1, "ping")) == result(1, {})
    assert sum("play" in message for message in scripted_server.heard(server_log)) <= 3
    for number, connection in enumerate(connections):
        assert json.load(connection.getresponse())["id"] == number
        connection.close()


def test_sessions_share_equal_lists(port, policy, server_log, monkeypatch):
    tools = [{"name": "get_a", "inputSchema": {}, "description": "held once"}]
    monkeypatch.setattr(scripted_server, "TOOLS", tools)
    with scripted_server.over_http(server_log) as server:
        url = port(policy({"get_a": {}}), url=server.url)
        for _ in range(10):
            assert opened(url).ask(request(1, "tools/list"))["result"]["tools"] == tools
        gc.collect()
        held = [one for one in gc.get_objects() if type(one) is dict and one == tools[0]]
    assert len(held) <= 4
