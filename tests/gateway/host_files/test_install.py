"""`install` and `uninstall`."""

import json
import os
import shlex
import stat
import sys
import tomllib
from pathlib import Path

import pytest

from gateway import scripted_server
from gateway.hosts import call, on_stdio, verdict
from mcpguard._gateway.hosts.command_lines import own_program, without_secrets
from mcpguard._gateway.hosts.file import HostFile
from mcpguard._gateway.target import GatewayError, Target

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs modes and symbolic links")
PLAIN = {"command": "x", "args": ["y"]}


def entries(path):
    return {entry.name: entry.fields for entry in HostFile(path).entries}


def as_a_host_starts_it(entry):
    """From another folder, and with few variables."""
    names = "HOME", "USERPROFILE", "SYSTEMROOT", "RECORD"
    env = {name: os.environ[name] for name in names if name in os.environ} | entry.get("env", {})
    return on_stdio([entry["command"], *entry["args"]], cwd=entry.get("cwd", os.sep), env=env)


def test_the_servers_of_a_host_share_a_budget_and_a_history(run, host, lab, policy, tmp_path):
    (elsewhere := tmp_path / "elsewhere").mkdir()
    other_home = {"HOME": str(elsewhere), "USERPROFILE": str(elsewhere)}
    path = host(one=lab, two=lab | {"env": other_home})
    after_a_read = {"conditions": [{"after": "get_a", "window": "day"}]}
    policy({"get_a": {"rate_limit": "1/day"}, "delete_a": {"deny_if": [after_a_read]}})
    assert run("install", "policy.json", "host.json").exit_code == 0
    one, two = entries(path).values()
    with as_a_host_starts_it(one) as first, as_a_host_starts_it(two) as second:
        assert verdict(second.ask(call(1, "delete_a"))) == "ran"
        assert verdict(first.ask(call(2, "get_a"))) == "ran"
        assert verdict(second.ask(call(3, "get_a"))) == "rate_limited"
        assert verdict(second.ask(call(4, "delete_a"))) == "denied"


def test_the_server_keeps_its_folder_and_its_variables(run, host, lab, rules, started, tmp_path):
    path = host(lab=lab | {"cwd": str(tmp_path), "env": {"WORD": "word"}})
    run("install", rules, str(path))
    with as_a_host_starts_it(entries(path)["lab"]) as client:
        assert verdict(client.ask(call(1))) == "ran"
    assert Path(started()["cwd"]) == tmp_path and started()["env"]["WORD"] == "word"


def test_options_are_copied_with_absolute_paths(run, host, rules, tmp_path):
    (tmp_path / "ask me.py").touch()
    approver = shlex.join([sys.executable, "ask me.py"])
    flags = "--storage sqlite:///c.db --caller dev --audit log --audit-arg args.a"
    path = host(lab=PLAIN)
    options = [
        *flags.split(),
        "--audit-arg",
        "args.b",
        "--shadow",
        "--approver-cmd",
        approver,
        "--timeout",
        "90",
    ]
    assert run("install", "policy.json", "host.json", *options).exit_code == 0
    assert entries(path)["lab"]["args"] == [
        *("gateway", rules, "--storage", f"sqlite:///{tmp_path / 'c.db'}", "--caller", "dev"),
        *("--audit", str(tmp_path / "log"), "--audit-arg", "args.a", "--audit-arg", "args.b"),
        *("--shadow", "--approver-cmd", shlex.join([sys.executable, str(tmp_path / "ask me.py")])),
        *("--timeout", "90", "--server", "lab", "--", "x", "y"),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--port", "0"], "belongs to one server"),
        (["--url", "http://localhost/mcp"], "belongs to one server"),
        (["--header", "A: hunter2"], "belongs to one server"),
        (["--server", "lab"], "belongs to one server"),
        (["--only", "lba"], "did you mean 'lab'?"),
        (["--storage", "ftp://a:hunter2@b"], "unknown storage scheme"),
        (["--storage", "sqlite:///absent/c.db"], "a folder that exists"),
        (["--audit", "absent/log"], "a folder that exists"),
        (["--audit-arg", "nothing"], "args."),
        (["--approver-cmd", "no-such-program"], "no such program"),
    ],
)
def test_options_that_could_not_work_change_nothing(run, host, rules, options, cause):
    path = host(lab=PLAIN)
    result = run("install", rules, str(path), *options)
    assert result.exit_code == 2 and cause in result.stderr and "hunter2" not in result.output
    assert entries(path) == {"lab": PLAIN}


def test_a_policy_that_does_not_load_changes_nothing(run, host, policy):
    path = host(lab=PLAIN)
    result = run("install", policy({"a": {"rate_limt": 1}}), str(path))
    assert result.exit_code == 2 and "rate_limt" in result.stderr
    assert entries(path) == {"lab": PLAIN}


def test_a_guard_in_python_takes_no_option_that_would_change_it(run, host, tmp_path):
    (tmp_path / "rules.py").write_text("import mcpguard\nguard = mcpguard.Guard()\n")
    path = host(lab=PLAIN)
    assert "would change" in run("install", "rules.py:guard", str(path), "--shadow").stderr
    assert run("install", "rules.py:guard", str(path), "--caller", "dev").exit_code == 0
    assert entries(path)["lab"]["args"][1] == f"{tmp_path / 'rules.py'}:guard"


def test_only_changes_the_entries_that_it_names(run, host, rules):
    path = host(a=PLAIN, b=PLAIN, c={"url": "http://localhost/mcp"})
    assert run("install", rules, str(path), "--only", "a").exit_code == 0
    assert entries(path)["a"] != PLAIN == entries(path)["b"]
    run("install", rules, str(path))
    assert run("uninstall", str(path), "--only", "a").exit_code == 0
    assert entries(path)["a"] == PLAIN != entries(path)["b"]


def test_a_second_run_has_nothing_to_change(run, host, rules):
    path = str(host(lab=PLAIN))
    assert "Nothing to change" in run("uninstall", path).stdout
    run("install", rules, path)
    assert "Nothing to change" in run("install", rules, path).stdout


def test_a_gateway_that_was_written_by_hand_is_replaced(run, host, rules):
    program = "C:\\venv\\Scripts\\mcpguard.exe"
    local = {"command": program, "args": ["gateway", "old.yaml", "--shadow", "--", "x", "y"]}
    remote = {"command": "mcpguard", "args": ["gateway", "--url=http://a/?b=c", "old.yaml"]}
    path = host(local=local, remote=remote)
    result = run("install", rules, str(path))
    assert result.exit_code == 0 and result.stdout.count("in place of its earlier gateway") == 2
    assert entries(path)["remote"]["args"][1:] == [
        rules,
        "--server",
        "remote",
        "--url",
        "http://a/?b=c",
    ]
    result = run("uninstall", str(path))
    assert result.exit_code == 1 and "Not restored: 'remote'" in result.stderr
    assert entries(path)["local"] == PLAIN


@pytest.mark.parametrize(
    ("name", "entry", "cause"),
    [
        ("odd", {"type": "pigeon", "command": "x"}, "the type 'pigeon' is not known"),
        ("odd", {"type": "ws", "url": "ws://localhost"}, "the type 'ws' is not known"),
        ("odd", {"command": "x", "url": "http://localhost"}, "either a command or a URL"),
        ("odd", {}, "either a command or a URL"),
        ("odd", "x", "not an object"),
        ("odd", {"command": ["x"]}, "must be a string"),
        ("odd", {"command": "x", "args": [80]}, "list of strings"),
        ("odd", {"command": "x", "env": ["A"]}, "must be an object"),
        ("odd", {"command": f"{sys.executable} -m x"}, "move them to 'args'"),
        ("odd", {"command": "uv", "args": ["run", "mcpguard", "gateway"]}, "another program"),
        ("odd", {"command": "mcpguard", "args": ["gateway", "p.yaml", "x"]}, "neither --url nor"),
        ("odd\x1b[2J", PLAIN, "rename it"),
        ("${odd}", PLAIN, "rename it"),
    ],
)
def test_an_odd_entry_is_named_and_the_others_are_wrapped(run, host, rules, name, entry, cause):
    path = host(**{name: entry}, lab=PLAIN)
    result = run("install", rules, str(path))
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and line.isprintable() and "odd" in line and cause in line
    assert entries(path)[name] == entry and entries(path)["lab"]["command"] == own_program()
    run("uninstall", str(path))
    assert entries(path) == {name: entry, "lab": PLAIN}


def test_a_disabled_entry_is_guarded_for_when_it_is_enabled(run, host, rules):
    off = {"disabled": True}
    path = host(lab=PLAIN | off, remote={"serverUrl": "http://localhost/mcp"} | off)
    assert run("install", rules, str(path)).exit_code == 0
    assert entries(path)["lab"]["command"] == own_program()


def test_for_a_url_it_prints_an_entry_that_works(run, host, rules, server_log):
    with scripted_server.over_http(server_log) as server:
        headers = {"X-Key": "hunter2", "Authorization": "Bearer ${input:token}"}
        remote = {"type": "http", "url": server.url, "headers": headers, "timeout": 5}
        path = host(remote=remote)
        result = run("install", rules, str(path))
        assert result.exit_code == 1 and "hunter2" not in result.output
        assert "in place of its type, url, headers, and your values" in result.stderr
        assert entries(path) == {"remote": remote}
        entry = json.loads(result.stderr[result.stderr.index("{") :])["mcpServers"]["remote"]
        assert list(entry["env"].values()) == ["[masked]", "Bearer ${input:token}"]
        with as_a_host_starts_it(entry) as client:
            assert verdict(client.ask(call(1))) == "ran"
        assert run("install", rules, str(host(remote=entry))).exit_code == 0


def test_that_entry_is_toml_for_codex(run, rules, tmp_path):
    (tmp_path / "config.toml").write_text(
        '[mcp_servers.remote]\nurl = "https://example.com/mcp?key=hunter2"\n'
        'bearer_token_env_var = "TOKEN"\nenv_http_headers = {X-Team = "TEAM"}\n'
    )
    said = run("install", rules, "config.toml").stderr
    entry = tomllib.loads(said[said.index("[mcp_servers") :])["mcp_servers"]["remote"]
    assert entry["args"][4:] == [
        *("--url", "https://example.com/mcp?[masked]"),
        *("--header-env", "Authorization=MCP_HEADER_AUTHORIZATION", "--header-env", "X-Team=TEAM"),
    ]
    assert entry["env"] == {"MCP_HEADER_AUTHORIZATION": "Bearer [masked]"}
    assert entry["env_vars"] == ["TEAM"]


def test_a_dry_run_prints_a_diff_without_secrets_and_writes_nothing(run, host, rules, home):
    entry = {"command": "x", "args": ["--password", "hunter2", "\x1b"], "env": {"A": "hunter2"}}
    path = host(lab=entry)
    result = run("install", rules, str(path), "--dry-run", "--storage", "sqlite:///c.db")
    assert result.exit_code == 0 and '-  "command": "x",\n' in result.stdout
    assert '+    "gateway",\n' in result.stdout
    assert "hunter2" not in result.output and "\x1b" not in result.output
    assert entries(path) == {"lab": entry} and not any(home.iterdir())


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("--password hunter2 --port 80", "--password [masked] --port 80"),
        ("--api-key=hunter2 --key hunter2", "--api-key=[masked] --key [masked]"),
        (
            "-e DB_PASSWORD=hunter2 --env=TOKEN=hunter2",
            "-e DB_PASSWORD=[masked] --env=TOKEN=[masked]",
        ),
        ("postgres://app:hunter2@db/x", "postgres://[masked]:[masked]@db/x"),
        ("https://hunter2@h/mcp", "https://[masked]@h/mcp"),
        ("https://u:p@h?a=b@c&k=hunter2", "https://[masked]:[masked]@h?[masked]"),
        ("wss://h/mcp?k=hunter2 x://h#k=hunter2", "wss://h/mcp?[masked] x://h#[masked]"),
        ("""'{"url":"wss://h?k=hunter2"}'""", """'{"url":"wss://h?[masked]"}'"""),
        ("-u me:hunter2 --user=hunter2:", "-u [masked]:[masked] --user=[masked]:"),
        ("--pat hunter2 GITHUB_PAT=hunter2", "--pat [masked] GITHUB_PAT=[masked]"),
        ("root:hunter2@tcp(db)/a", "[masked]:[masked]@tcp(db)/a"),
        ("'s --token  hunter2\t--pat\nhunter2'", "'s --token  [masked]\t--pat\n[masked]'"),
        ("""'s -H "X-Team: a hunter2"'""", """'s -H "X-Team: [masked]"'"""),
        (r"python -u server.py -u 'C:\a\server.py' -u 1000:1000 --path /srv --compat a", None),
        ("npm:@a/b@1.0 image:1@sha256:12ab sqlite:////a/long/path/to/the/file.db", None),
        ("--url=https://a.example/?k=hunter2", "--url=https://a.example/?[masked]"),
        ("--header 'X-Team: hunter2'", "--header 'X-Team: [masked]'"),
        ("-c 'serve --token hunter2'", "-c 'serve --token [masked]'"),
        ("""'{"secret": "hunter2"}'""", """'{"secret": "[masked]"}'"""),
        ("ghp_" + "a1B2" * 9, "[masked]"),
        ("--token ${TOKEN:-hunter2} http://[", "--token [masked] http://["),
        ("--token ${env:TOKEN} --token-file /run/a --no-auth --root /srv", None),
        ("--header-env Authorization=MCP_HEADER_AUTHORIZATION", None),
    ],
)
def test_secrets_in_a_command_are_masked(command, shown):
    assert without_secrets(shlex.split(command)) == shlex.split(shown or command)


@pytest.mark.parametrize("url", ["https://hunter2@localhost/mcp", "http://localhost/#k=hunter2"])
def test_neither_an_entry_nor_a_message_shows_the_secret_of_a_url(run, host, rules, url):
    result = run("install", rules, str(host(remote={"url": url})), "--dry-run")
    assert "[masked]" in result.output and "hunter2" not in result.output
    assert "hunter2" not in Target(url=url).safe(f"cannot sign in to {url}")


def test_uninstall_keeps_what_was_edited_since(run, sample, rules):
    path = sample(".vscode/mcp.json")
    original = path.read_bytes()

    def edited(content):
        added = b'"servers": {\n\t\t// New.\n\t\t"new": {"command": "z"},'
        return content.replace(b'"servers": {', added).replace(b"ller", b'ller", "-v')

    run("install", rules, str(path))
    path.write_bytes(edited(path.read_bytes()))
    assert run("uninstall", str(path)).exit_code == 0
    assert path.read_bytes() == edited(original)


@posix_only
def test_a_link_and_a_mode_survive_and_the_backup_is_private(run, host, rules, home, tmp_path):
    path = host(lab=PLAIN)
    path.chmod(0o640)
    original = path.read_bytes()
    (link := tmp_path / "link.json").symlink_to(path)
    said = run("install", rules, "link.json").stdout
    assert link.is_symlink() and stat.S_IMODE(path.stat().st_mode) == 0o640
    assert entries(path)["lab"] != PLAIN
    (backup,) = (home / ".mcpguard/backups").iterdir()
    assert backup.read_bytes() == original and stat.S_IMODE(backup.stat().st_mode) == 0o600
    assert str(backup) in said
    assert {file.name for file in tmp_path.iterdir()} == {"host.json", "link.json", "policy.json"}


def test_a_read_only_file_is_left_alone(run, host, rules):
    path = host(lab=PLAIN)
    path.chmod(0o444)
    result = run("install", rules, str(path))
    assert result.exit_code == 2 and "read-only" in result.stderr
    assert entries(path) == {"lab": PLAIN}


def test_without_a_backup_nothing_is_changed(run, host, rules, home):
    (home / ".mcpguard").touch()
    path = host(lab=PLAIN)
    result = run("install", rules, str(path))
    assert result.exit_code == 2 and "nothing was changed" in result.stderr
    assert entries(path) == {"lab": PLAIN}


def test_a_file_that_changed_meanwhile_is_left_alone(host, tmp_path):
    read = HostFile(host(lab=PLAIN))
    path = host(lab=PLAIN, new=PLAIN)
    with pytest.raises(GatewayError, match="changed it meanwhile"):
        read.write({read.entries[0]: ["z"]})
    assert entries(path) == {"lab": PLAIN, "new": PLAIN} and list(tmp_path.iterdir()) == [path]


def test_a_second_run_names_each_option_that_it_drops(run, host, rules, tmp_path):
    earlier = "--storage=redis://:hunter2@localhost --inbox --caller a --audit log"
    logged = "--audit-arg args.a --audit-arg args.b"
    args = ["gateway", rules, *earlier.split(), *logged.split(), "--", "x", "--name", "y"]
    path = str(host(lab={"command": "mcpguard", "args": args}, new=PLAIN))
    again = "install", rules, path, "--caller", "b", "--audit-arg", "args.a"
    for verb, more in ("Would drop", ["--dry-run"]), ("Dropped", []):
        result = run(*again, *more)
        storage, *others = [line.split(" from 'lab'.")[0] for line in result.stderr.splitlines()]
        assert storage.startswith(f"{verb} --storage") and "hunter2" not in result.output
        assert others == [f"{verb} {o}" for o in ("--inbox", "--audit log", "--audit-arg args.b")]
    assert run(*again, "--shadow").stderr == run("uninstall", path).stderr == ""
