import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from advisor.catalogs import tool
from gateway import scripted_server
from gateway.upstream import COMMAND, over_http

SECRET = "s3cr3t-t0ken"
HEADER = ("--header", f"Authorization: Bearer {SECRET}")


def names(result):
    assert result.exit_code == 0, result.output
    return [row["name"] for row in json.loads(result.stdout)]


def one_line(result):
    assert (result.exit_code, result.stdout) == (2, "")
    (line,) = result.stderr.splitlines()
    assert line.isprintable() and SECRET not in line
    return line


def test_a_command_gets_the_environment_and_every_page_is_read(run, monkeypatch):
    monkeypatch.setenv("UPSTREAM_TOOL", "add_b")
    assert names(run("scan", "--json", "--", *COMMAND, "sound")) == ["get_a", "add_b"]


@pytest.mark.parametrize("behaviour", ["brittle", "silent", "new", "new-32020", "new-32602"])
def test_a_server_of_one_protocol_version(run, server_log, behaviour):
    listed = ["get_a", "delete_a"]
    assert (
        names(run("scan", "--json", "--", *scripted_server.command(server_log, behaviour)))
        == listed
    )
    with scripted_server.over_http(server_log, behaviour) as server:
        assert names(run("scan", "--json", "--url", server.url)) == listed


def test_an_empty_cursor_is_followed_unless_it_leads_back(run, server_log):
    for behaviour, listed in ("cursor", ["get_a", "delete_a"]), ("loop", ["get_a"]):
        assert (
            names(run("scan", "--json", "--", *scripted_server.command(server_log, behaviour)))
            == listed
        )


def test_a_server_that_asks_gets_answers(run, server_log):
    assert (
        len(names(run("scan", "--json", "--", *scripted_server.command(server_log, "asks")))) == 2
    )
    pong, refusal = scripted_server.heard(server_log)[-2:]
    assert (pong["result"], refusal["error"]["code"]) == ({}, -32601)


def test_a_redirect_is_followed_only_within_the_origin(run, server_log):
    with (
        scripted_server.over_http(server_log) as server,
        scripted_server.over_http(server_log) as other,
    ):
        server.moved = {"/mcp/near": "/mcp", "/mcp/far": other.url}
        assert len(names(run("scan", "--json", "--url", f"{server.url}/near", *HEADER))) == 2
        assert "HTTP 307" in one_line(run("scan", "--url", f"{server.url}/far", *HEADER))
    assert other.headers == []


def test_a_url_gets_the_headers(run):
    with over_http() as (url, seen):
        assert names(run("scan", "--json", "--url", url, *HEADER)) == ["get_a", "delete_a"]
    assert set(seen) == {f"Bearer {SECRET}"}


def test_a_header_can_come_from_the_environment(run, monkeypatch):
    monkeypatch.setenv("LAB_KEY", f"Bearer {SECRET}\n")
    flags = "--header-env", "Authorization=LAB_KEY"
    with over_http() as (url, seen):
        assert len(names(run("scan", "--json", "--url", url, *flags))) == 2
    assert set(seen) == {f"Bearer {SECRET}"}
    with over_http("error") as (url, _):
        assert "bad key [masked]" in one_line(run("scan", "--url", url, *flags))


@pytest.fixture
def no_proxy(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "127.1"])
@pytest.mark.parametrize("variable", ["HTTP_PROXY", "all_proxy"])
def test_loopback_never_goes_through_a_proxy(run, monkeypatch, no_proxy, host, variable):
    with over_http() as (proxy, seen_by_proxy), over_http() as (url, _):
        monkeypatch.setenv(variable, proxy.removesuffix("/mcp"))
        assert len(names(run("scan", "--json", "--url", url.replace("127.0.0.1", host)))) == 2
    assert seen_by_proxy == []


def test_another_host_goes_through_the_proxy(run, monkeypatch, no_proxy):
    with over_http() as (proxy, _):
        monkeypatch.setenv("HTTP_PROXY", proxy.removesuffix("/mcp"))
        assert len(names(run("scan", "--json", "--url", "http://lab.invalid/mcp"))) == 2
    assert "check the proxy" in one_line(run("scan", "--url", "http://lab.invalid/mcp"))


@pytest.mark.parametrize(
    ("variable", "value", "url"),
    [
        ("ALL_PROXY", f"gopher://me:{SECRET}@127.0.0.1:1", "http://lab.invalid"),
        ("ALL_PROXY", "http://127.0.0.1:port", "http://lab.invalid"),
        ("SSL_CERT_FILE", "absent.pem", "https://127.0.0.1:1"),
        ("SSL_CERT_FILE", __file__, "https://127.0.0.1:1"),
    ],
)
def test_a_bad_variable_is_named(run, policy, monkeypatch, no_proxy, variable, value, url):
    monkeypatch.setenv(variable, value)
    for command in ["scan"], ["gateway", policy({})], ["gateway", policy({}), "--port", "0"]:
        line = one_line(run(*command, "--url", url))
        assert variable in line and "unset that variable" in line


def test_a_refusal_over_http_names_its_cure(run):
    with over_http("locked") as (url, _):
        assert f"run: mcpguard login {url}" in one_line(run("scan", "--url", url))
        assert "not accept the credentials" in one_line(run("scan", "--url", url, *HEADER))
    with over_http("sse") as (url, _):
        assert "old SSE transport" in one_line(run("scan", "--url", url))


def test_a_file_holds_a_result_its_tools_or_the_whole_response(run, save):
    tools = [tool("get_a")]
    for saved in tools, {"tools": tools}, {"jsonrpc": "2.0", "id": 1, "result": {"tools": tools}}:
        assert names(run("scan", "--json", "--tools", save("tools.json", saved))) == ["get_a"]


@pytest.mark.parametrize("content", [None, b"", b"\xff{", b"7", b"[" * 100_000, b'{"tools": [7]}'])
def test_a_bad_file(run, content):
    if content is not None:
        Path("tools.json").write_bytes(content)
    assert one_line(run("scan", "--tools", "tools.json")).startswith("Error: tools.json: ")


@pytest.mark.parametrize(
    ("behaviour", "timeout", "text"),
    [
        ("crash", "30", "it last said: \\x1b[31mTOKEN is not set"),
        ("hang", "0.3", "no valid answer in 0.3 s"),
        ("babble", "0.3", "no valid answer in 0.3 s"),
        ("nonsense", "30", "not a valid MCP message"),
        ("error", "30", "\\x1b[2Jbad key"),
        ("endless", "60", "past 1,000 pages"),
    ],
)
def test_a_server_that_misbehaves(run, behaviour, timeout, text):
    assert text in one_line(run("scan", "--timeout", timeout, "--", *COMMAND, behaviour))


@pytest.mark.slow
def test_the_sdks_own_logging_stays_off_the_terminal():
    command = [sys.executable, "-c", "from mcpguard._cli import main; main()", "scan"]
    command += ["--timeout", "1", "--", *COMMAND, "babble"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_a_command_that_does_not_exist(run):
    assert "No such file" in one_line(run("scan", "--", "./absent"))


def test_a_url_where_nothing_listens(run):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}/mcp"
        assert "cannot list the tools of 127.0.0.1: " in one_line(run("scan", "--url", url))


@pytest.mark.parametrize(("behaviour", "text"), [("error", "bad key [masked]"), ("locked", "401")])
def test_credentials_stay_out_of_errors(run, behaviour, text):
    with over_http(behaviour) as (url, _):
        result = run("scan", "--url", f"{url}?key={SECRET}", *HEADER, "--header", "X-Version: 1")
    assert text in one_line(result) and "127.0.0.1" in result.stderr


@pytest.mark.parametrize(
    "args",
    [
        (),
        ("--tools", "tools.json", "--", "server"),
        ("--url", f"localhost/{SECRET}"),
        ("--url", f"http://[{SECRET}"),
        ("--url", "http://127.0.0.1", "--header", SECRET),
        ("--url", "http://127.0.0.1", "--header", f"Key: {SECRET}\nOther: 1"),
        ("--url", "http://127.0.0.1", "--header", "Authorization:", "Bearer", SECRET),
        ("--tools", "tools.json", *HEADER),
        ("--url", "http://127.0.0.1", "--header-env", f"Key={SECRET}"),
        ("--url", "http://127.0.0.1", "--header-env", f"Key: {SECRET}"),
        ("--header-env", "Key=PATH", "--", "server"),
    ],
)
def test_misuse(run, args):
    result = run("scan", *args)
    assert result.exit_code == 2 and "Usage:" in result.stderr and SECRET not in result.output
