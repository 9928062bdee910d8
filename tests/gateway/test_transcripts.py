"""The same exchanges, directly and through the gateway, leave the same record on both sides."""

import pytest

from gateway import scripted_server
from gateway.hosts import ENVELOPE, WAYS, HttpHost, call, hello, note, on_stdio, request, result

ODD = {"x-é": ["\u2028", "\ud83d", "😀", 2**70, 1.0, -0.0, 1e-320, None, {"Method": "Infinity"}]}
SIGN_IN = {"code": -32042, "message": "Sign in", "data": {"url": "https://login.test/"}, **ODD}
PROGRESS = note("notifications/progress", {"progressToken": "p", "progress": 1}, **ODD)
LOG = note("notifications/message", {"level": "info", "data": ODD})
FAILED = {"jsonrpc": "2.0", "id": 4, "error": SIGN_IN, **ODD}


def with_a_session():
    """Each message, and how many the host reads before it goes on."""
    capabilities = {"roots": {"listChanged": True}, "sampling": {}, "elicitation": {}, **ODD}
    yield hello(**capabilities), 1
    yield note("notifications/initialized"), 0
    yield request(1, "tools/list"), 1
    page = result("1", {"tools": scripted_server.TOOLS[:1], "nextCursor": "", **ODD}, **ODD)
    yield request("1", "tools/list", {"cursor": "c", **ODD}, play=[page]), 1
    yield call(2, arguments=ODD, play=[PROGRESS, LOG, result(2, {"content": [], **ODD})]), 3
    yield request(2, "tools/call", {"name": "get_a"}), 1
    # The server's requests have ids of their own, which may be those of the client's.
    yield call(3, play=[request(3, "elicitation/create", {"message": "Sure?"}, **ODD)]), 1
    yield result(3, {"action": "accept"}, play=[request("s", "sampling/createMessage", ODD)]), 1
    yield {**FAILED, "id": "s", "play": [request(0, "roots/list")]}, 1
    yield result(0, {"roots": []}, play=[result(3, {"content": [], "isError": True})]), 1
    yield call(4, play=[FAILED]), 1
    yield request(4, "tools/list", play=[FAILED]), 1
    yield request(5, "x/unknown", [1, 2], **ODD), 1
    yield request(2**70, "completion/complete", ODD, play=[result(2**70, None)]), 1
    listed = {"resources": [{"uri": "a:b/../c"}, 7], "cacheScope": "public", **ODD}
    yield request(6, "resources/list", play=[result(6, listed)]), 1
    read = result(6, {"contents": [{"uri": "a:b", "text": "c", **ODD}], **listed}, **ODD)
    yield request(6, "resources/read", {"uri": "a:b/../c", **ODD}, play=[LOG, read]), 2
    yield request(4, "resources/read", {"uri": 7}, play=[FAILED]), 1
    yield [request(11, "prompts/list"), request(12, "ping")], 1
    yield request(6, "resources/subscribe", {"uri": "a:b"}, play=[result(6, {})]), 1
    unasked = [note("notifications/tools/list_changed"), note("x/unknown", ODD), request(7, "ping")]
    yield note("notifications/roots/list_changed", play=unasked), 3
    yield result(7, {}), 0
    yield note("notifications/cancelled", {"requestId": 99, "reason": "late"}), 0
    yield [request(8, "ping"), note("x/unknown"), request(9, "x/unknown")], 1
    yield request(10, "ping"), 1


def modern():
    meta = {"_meta": {**ENVELOPE, **ODD}}
    yield request(1, "server/discover", meta), 1
    yield request(2, "tools/list", meta), 1
    done = result(3, {"content": [], "resultType": "complete", **ODD})
    yield call(3, arguments={"zone": "é"}, modern=True, play=[PROGRESS, done]), 2
    yield call(4, modern=True, play=[FAILED]), 1
    asks = {"resultType": "input_required", "inputRequests": {"a": ODD}, "requestState": "s"}
    yield request(5, "prompts/get", {"name": "p", **meta}, play=[result(5, asks)]), 1
    yield request(6, "x/unknown", meta, **ODD), 1


def play(host, exchanges, server_log):
    received = []
    for message, count in exchanges():
        host.send(message)
        received += [host.read() for _ in range(count)]
        if isinstance(host, HttpHost) and message == note("notifications/initialized"):
            host.http("GET")
    for message in received:  # the scripted server's process id
        if isinstance(message, dict) and (message.get("result") or {}).get("content"):
            message["result"]["content"][0]["text"] = "pid"
    # As text, since 1 == 1.0, and the order of keys counts too.
    heads = [(status, kind, bool(session)) for status, kind, session in getattr(host, "heads", [])]
    return repr(received), repr(scripted_server.heard(server_log)), heads


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("exchanges", [with_a_session, modern])
def test_the_transcripts_are_equal(through, policy, server_log, tmp_path, way, exchanges):
    own = tmp_path / "direct"
    if way == "port":
        with scripted_server.over_http(own) as server:
            direct = play(HttpHost(server.url), exchanges, own)
    else:
        with on_stdio(scripted_server.command(own)) as host:
            direct = play(host, exchanges, own)
    rules = {"get_a": {"rate_limit": "100/minute"}, "delete_a": {}}
    assert play(through(way, policy(rules, default="allow")), exchanges, server_log) == direct
    assert len(scripted_server.heard(server_log)) == len(list(exchanges()))
