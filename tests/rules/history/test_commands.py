"""History in `explain` and through the gateway."""

import json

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


@pytest.mark.parametrize(
    ("verb", "kept", "codes", "warns"),
    [
        ("deny_if", False, [["ran", "denied"], ["ran", "denied"]], True),
        ("deny_if", True, [["ran", "denied"], ["denied", "denied"]], False),
        ("require", False, [[MISSING, MISSING], [MISSING, MISSING]], False),
    ],
)
def test_a_gateway_that_would_forget_what_restricts_says_so(tmp_path, verb, kept, codes, warns):
    rules = {verb: [{"conditions": [{"after": "get_a", "window": "day"}]}]}
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps({"version": "1", "default": "deny", "tools": {"get_a": rules}}))
    flags = ["--storage", f"sqlite:///{tmp_path}/marks.db"] if kept else []
    for expected in codes:
        with gateway(
            str(policy), *flags, "--", *scripted_server.command(tmp_path / "server_log", "both")
        ) as host:
            assert [verdict(host.ask(call(n))) for n in (1, 2)] == expected
            host.leave()
            assert ("--storage sqlite:///FILE" in host.said()) == warns
