"""A gateway without `--server` knows its server by its command or its URL."""

import pytest

from gateway import scripted_server
from gateway.hosts import call, gateway, verdict
from mcpguard._gateway.target import Target


@pytest.mark.parametrize(
    ("one", "other", "shown"),
    [
        (Target(None, ("/bin/db", "hunter2")), Target(None, ("/bin/db", "hunter3")), "db#"),
        (Target("https://u:hunter2@a.test/"), Target("https://u:hunter2@a.test/b"), "a.test#"),
        (Target("https://a.test/?key=hunter2"), Target("https://a.test/?key=x"), "a.test#"),
    ],
)
def test_a_label_tells_servers_apart_and_shows_no_secret(one, other, shown):
    assert one.label != other.label
    assert one.label.startswith(shown) and "hunter" not in one.label


@pytest.mark.slow
def test_a_call_through_one_gateway_permits_nothing_on_another_server(policy, tmp_path):
    needs_a = {"require": [{"conditions": [{"after": "get_a", "window": "day"}]}]}
    options = policy({"get_a": {}, "get_b": needs_a}), "--storage", f"sqlite:///{tmp_path}/s.db"

    def verdict_on(server, tool):
        with gateway(*options, "--", *scripted_server.command(tmp_path / server, "both")) as host:
            host.open()
            return verdict(host.ask(call(1, tool)))

    assert verdict_on("staging", "get_a") == "ran"
    assert verdict_on("production", "get_b") == "prerequisite_missing"
    assert verdict_on("staging", "get_b") == "ran"
