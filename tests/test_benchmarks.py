"""The benchmark of a user's own policy. Only what it says is checked, and none of its times."""

import json
import subprocess
import sys

import pytest

from support import ROOT

TOOLS = {
    "reboot": {"rate_limit": "1/day", "approval": True},
    "checked": {"validate": True},
    "once": {"deny_if": [{"conditions": [{"after": "once", "window": "day"}]}]},
}


@pytest.fixture
def bench(tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_text(json.dumps({"version": "1", "default": "deny", "tools": TOOLS}))

    def run(*options):
        command = [sys.executable, "-m", "benchmarks.own_policy", "--policy", policy, *options]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("tool", "row"), [("reboot", "allowed"), ("other", "refused as denied")])
def test_a_call_is_timed_with_its_verdict(bench, tool, row):
    assert f"Your call, {row}" in bench("--tool", tool, "--arguments", '{"vmid": 1}').stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "TOOL="),
        (["--tool", "reboot", "--arguments", "{vmid: 1}"], "ARGUMENTS is not JSON"),
        (["--tool", "reboot", "--arguments", "[1]"], "must be a JSON object"),
        (["--tool", "reboot", "--policy", "absent.yaml"], "absent.yaml"),
        (["--tool", "checked"], "SCHEMA="),
        (["--tool", "once"], "when it is repeated"),
    ],
)
def test_bad_input_gets_an_error_without_a_traceback(bench, options, words):
    process = bench(*options)
    assert (process.returncode, process.stderr[:6]) == (1, "Error:")
    assert words in process.stderr
