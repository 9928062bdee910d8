"""A host's file as the source of `scan` and `lint`."""

import json
import sys

import pytest

from advisor.catalogs import tool
from gateway import scripted_server
from mcpguard import Guard
from mcpguard._advisor.catalog import read_tools
from mcpguard._advisor.draft import draft_for_host


def servers(result):
    return list(dict.fromkeys(row["server"] for row in json.loads(result.stdout)))


def test_one_draft_has_a_section_for_each_server(run, host, lab, server_log):
    with scripted_server.over_http(server_log) as server:
        path = str(host(lab=lab, remote={"url": server.url}))
        result = run("scan", "--host", path, "-o", "policy.yaml", "--save", "tools.json")
        assert result.exit_code == 0 and "2 listed, 2 hidden" in result.stderr
        assert "Server 'remote'" in result.stdout and "mcpguard install" in result.stderr
        assert run("lint", "policy.yaml", "--host", path).stdout == "No findings.\n"
    for name, status in ("lab", 0), ("remote", 0), ("other", 1):
        assert run("explain", "policy.yaml", "get_a", "--server", name).exit_code == status


async def test_a_tool_with_rules_is_allowed_on_its_own_server_alone():
    tools = {"a": [tool("add_x"), tool("frob")], "b": [tool("get_x")]}
    policy, left_out, _ = draft_for_host({name: read_tools(tools[name]) for name in tools})
    guard = Guard.from_dict(policy)
    assert [(await guard.authorize("add_x", server=s)).code for s in "ab"] == ["allowed", "denied"]
    assert list(left_out) == ["a: frob"]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"command": "no-such-program"}, "No such file"),
        ({"cwd": "absent"}, "absent does not exist"),
        ({"envFile": "absent.env"}, "absent.env"),
        ({"args": ["${input:token}"]}, "only its host knows the value of ${input:token}"),
        ({"env": {"A": "${env:UNSET}"}}, "the variable UNSET"),
        ({"env": {"A": "\0"}}, "embedded null"),
        ({"type": "pigeon"}, "not known"),
    ],
)
def test_an_entry_that_cannot_be_scanned_is_named(run, host, lab, rules, changes, cause):
    path = str(host(odd=lab | changes, lab=lab))
    result = run("scan", "--json", "--host", path)
    assert result.exit_code == 1 and servers(result) == ["lab"]
    assert result.stderr.startswith("Not scanned: 'odd': ") and cause in result.stderr
    assert run("lint", rules, "--host", path).exit_code == 1


def test_a_server_that_fails_cannot_print_its_secrets(run, host, monkeypatch, tmp_path):
    monkeypatch.setenv("WORD", "hunter2-c")
    script = "import os, sys; sys.exit(f'\\x1b[2J {os.environ[sys.argv[1]]} {sys.argv[3:]}')"
    arguments = ["-c", script, "DB", "--password", "hunter2-a", "${WORD}"]
    path = host(lab={"command": sys.executable, "args": arguments, "env": {"DB": "hunter2-b"}})
    result = run("scan", "--host", str(path), "-o", "policy.yaml")
    assert result.exit_code == 1 and result.stderr.count("[masked]") == 3
    assert "hunter2" not in result.output and "\x1b" not in result.output
    assert not (tmp_path / "policy.yaml").exists()


def test_a_draft_from_a_log_allows_what_ran_on_that_server(run, host, lab, save):
    event = {"version": 1, "time": "2026-12-01T10:00:00+00:00", "tool": "get_a", "caller": "ann"}
    event |= {"server": "one", "code": "allowed", "rule": None, "outcome": "ok", "shadow": False}
    log = save("audit.json", event)
    result = run("scan", "--host", str(host(one=lab, two=lab)), "--log", log, "-o", "policy.yaml")
    assert result.exit_code == 0
    for name, status in ("one", 0), ("two", 1):
        assert run("explain", "policy.yaml", "get_a", "--server", name).exit_code == status


def test_a_disabled_entry_is_not_started(run, save, lab):
    broken = {"command": "no-such-program"}
    entries = {"a": broken | {"disabled": True}, "b": broken | {"enabled": False}, "c": broken}
    for switches in {"excluded": ["c"]}, {"allowed": ["a", "lab"]}:
        path = save("settings.json", {"mcpServers": entries | {"lab": lab}, "mcp": switches})
        result = run("scan", "--json", "--host", path)
        assert result.exit_code == 0 and servers(result) == ["lab"]
        assert result.stderr.count("it is disabled") == 3


@pytest.mark.parametrize(
    "fields",
    [
        {"headers": {"Authorization": "Bearer ${env:WORD}"}},
        {"http_headers": {"Authorization": "Bearer word"}},
        {"bearer_token_env_var": "WORD"},
        {"env_http_headers": {"Authorization": "WHOLE", "X-Other": "UNSET"}},
        {"args": ["--header", "Authorization: Bearer ${WORD}"]},
        {"args": ["--header-env", "Authorization=OWN"], "env": {"OWN": "Bearer word"}},
    ],
)
def test_a_url_gets_its_headers(run, host, server_log, monkeypatch, fields):
    monkeypatch.setenv("WORD", "word")
    monkeypatch.setenv("WHOLE", "Bearer word")
    with scripted_server.over_http(server_log) as server:
        entry = {"httpUrl": server.url} | fields
        if "args" in fields:
            arguments = ["gateway", "policy.yaml", "--url", server.url, *fields["args"]]
            entry = fields | {"command": "mcpguard", "args": arguments}
        assert run("scan", "--host", str(host(remote=entry))).exit_code == 0
    assert {headers["authorization"] for headers in server.headers} == {"Bearer word"}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"url": "unix:///run/hunter2"}, "not an http"),
        ({"url": "http://["}, "not an http"),
        ({"url": "http://localhost/mcp", "headers": {"A": "hunter2\n"}}, "printable ASCII"),
    ],
)
def test_a_url_that_cannot_be_asked(run, host, entry, cause):
    result = run("scan", "--host", str(host(remote=entry)))
    assert result.exit_code == 1 and cause in result.stderr and "hunter2" not in result.output


def test_the_draft_never_replaces_the_hosts_file(run, host, lab):
    assert run("scan", "--host", str(host(lab=lab)), "-o", "host.json", "--force").exit_code == 2


def test_only_one_kind_of_source_is_taken(run):
    assert "only one of" in run("scan", "--host", "a.json", "--tools", "b.json").stderr


def test_each_saved_list_is_read(run, save, policy):
    first, second = save("a.json", [tool("get_a")]), save("b.json", [tool("get_b"), tool("get_a")])
    lists = "--tools", first, "--tools", second
    assert [row["name"] for row in json.loads(run("scan", "--json", *lists).stdout)] == [
        "get_a",
        "get_b",
    ]
    rules = policy({"get_a": {}, "get_b": {}})
    assert run("lint", rules, *lists).exit_code == 0
    assert run("explain", rules, "get_b", "--tools", second, "--tools", first).exit_code == 0
