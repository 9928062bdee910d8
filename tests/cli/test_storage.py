"""The storage that commands use when none is given."""

import json
import stat
import sys
from pathlib import Path

import pytest

from gateway import scripted_server
from gateway.hosts import call, gateway, verdict
from mcpguard._cli.loading import PolicyName
from mcpguard._cli.storage import storage_for_gateway

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symbolic links")


def default_for(path):
    return storage_for_gateway(PolicyName(Path(path)), None)


@pytest.mark.slow
def test_counts_outlast_a_gateway_and_usage_finds_them(run, policy, tmp_path, home):
    path, server = (
        policy({"get_a": {"rate_limit": "1/day"}}),
        scripted_server.command(tmp_path / "log"),
    )
    for options, code in ([], "ran"), ([], "rate_limited"), (["--storage", "memory://"], "ran"):
        with gateway(path, *options, "--", *server, cwd=home) as host:
            assert verdict(host.ask(call(1))) == code
    result = run("usage", "policy.json", "--json")
    assert json.loads(result.stdout)[0]["remaining"] == 0
    assert result.stderr == f"Using the storage {default_for(path)}\n"


def test_usage_makes_no_file_that_no_gateway_has_made(run, policy, home):
    result = run("usage", policy({"get_a": {"rate_limit": "1/day"}}))
    assert result.exit_code == 2 and "no gateway has run" in result.stderr
    assert not any(home.iterdir())


def test_a_gateway_makes_the_file_before_any_call_is_counted(run, policy):
    path = policy({"get_a": {"rate_limit": "1/day"}})
    run("gateway", path, "--", "no-such-program")
    assert "1 of 1" in run("usage", path).stdout


@posix_only
def test_the_file_is_private_and_its_name_is_frozen(home):
    path = home / ".mcpguard/my_policy-3ecadb1b6434d8e7.db"
    assert default_for("/etc/mcp/../mcp/my policy.yaml") == f"sqlite:///{path}"
    assert [stat.S_IMODE(each.stat().st_mode) for each in (path.parent, path)] == [0o700, 0o600]


@posix_only
def test_a_link_has_counts_of_its_own(policy, tmp_path):
    (tmp_path / "etc").mkdir()
    (link := tmp_path / "etc/policy.json").symlink_to(policy({}))
    assert default_for(link) != default_for(link.resolve())


def test_a_gateway_that_cannot_keep_its_counts_does_not_start(run, policy, home):
    (home / ".mcpguard").touch()
    result = run("gateway", policy({}), "--", "x")
    assert result.exit_code == 2 and "--storage memory://" in result.stderr
