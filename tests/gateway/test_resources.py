"""What only a raw client can send about resources and prompts."""

from gateway import scripted_server
from gateway.hosts import note, request

READ = "resources/read"
SMUGGLED = [
    request(1, READ, {"uri": "docs://a", "URI": "keys://a"}),
    request(1, "Resources/Read", {"uri": "keys://a"}),
    request(1, READ, {"uri": ["keys://a"]}),
    request(1, READ, {"uri": "keys://a", "arguments": {"uri": "docs://a"}}),
    request(1, "prompts/get", {"name": None}),
    request(1, "completion/complete", {"ref": {"uri": "docs://a", "Uri": "keys://{a}"}}),
    request(1, "subscriptions/listen", {"notifications": {"resourceSubscriptions": "keys://a"}}),
    note(READ, {"uri": "keys://a"}),
    [request(1, READ, {"uri": "keys://a"})],
    [request(1, "ping"), request(2, "resources/list")],
]


def test_none_of_these_reaches_the_server(through, policy, server_log):
    host = through("stdio", policy({}, resources={"docs://*": {}}))
    host.open()
    for message in SMUGGLED:
        assert "error" in host.ask(message), message
    host.ask(request(3, "ping"))
    heard = [message["method"] for message in scripted_server.heard(server_log)]
    assert heard == ["initialize", "notifications/initialized", "ping"]
