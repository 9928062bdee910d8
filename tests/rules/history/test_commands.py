"""History in `explain` and through the gateway."""

import pytest
from click.testing import CliRunner

from gateway import scripted_server
from gateway.hosts import call, gateway, verdict
from mcpguard._cli import main
from rules.history.calls import FROZEN, MISSING


@pytest.mark.parametrize(
    ("tool", "code", "noted"),
    [("delete", MISSING, True), ("send", "allowed", True), ("read_email", "allowed", False)],
)
def test_explain_says_that_it_takes_history_to_be_empty(tool, code, noted):
    shown = CliRunner().invoke(main, ["explain", str(FROZEN), tool, '{"vmid": 1}']).stdout
    assert shown.startswith(f"Verdict: {code}\n")
    assert ("history is taken to be empty" in shown) == noted


@pytest.mark.slow
def test_what_restricts_outlasts_a_gateway(policy, tmp_path):
    path = policy({"get_a": {"deny_if": [{"conditions": [{"after": "get_a", "window": "day"}]}]}})
    for expected in ["ran", "denied"], ["denied", "denied"]:
        with gateway(path, "--", *scripted_server.command(tmp_path / "server_log")) as host:
            assert [verdict(host.ask(call(n))) for n in (1, 2)] == expected
