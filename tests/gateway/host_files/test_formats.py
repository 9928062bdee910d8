"""The file of each host, and the layouts that people give such files."""

import codecs
import json
import os
import tomllib
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcpguard._gateway.hosts import jsonc
from mcpguard._gateway.hosts.command_lines import own_program
from mcpguard._gateway.hosts.file import HostFile

# For each sample, the arguments that its server must get, and the folder in which it must start.
SAMPLES = {
    "claude_desktop_config.json": (["${NOT_EXPANDED}"], "."),
    ".mcp.json": (["word", "spare", "$WORD"], "project"),
    ".claude.json": ([], "project"),
    ".cursor/mcp.json": ([f"PROJECT{os.sep}docs", "word"], "project"),
    ".vscode/mcp.json": (["Müller"], "project/docs"),
    ".codex/config.toml": (["${NOT_EXPANDED}"], "project/docs"),
    ".gemini/settings.json": (["word", "$UNSET"], "project"),
    "mcp_config.json": (["word"], "."),
}


@pytest.mark.parametrize("name", SAMPLES)
def test_scan_starts_the_server_as_its_host_would(run, sample, started, rules, tmp_path, name):
    path, (arguments, folder) = sample(name), SAMPLES[name]
    run("install", rules, str(path), "--audit", "audit.jsonl")
    result = run("scan", "--json", "--host", str(path))
    assert result.exit_code == 0, result.stderr
    rows = [(row["server"], row["name"]) for row in json.loads(result.stdout)]
    assert rows == [("lab", "get_a"), ("lab", "delete_a")]  # a gateway would hide the second
    assert started()["args"] == [a.replace("PROJECT", str(tmp_path / "project")) for a in arguments]
    assert Path(started()["cwd"]) == tmp_path / folder
    assert started()["env"]["LAB_TOKEN"] == "hunter2"
    assert not (tmp_path / "audit.jsonl").exists()


def test_a_variable_may_be_a_number_or_be_removed(run, sample, started):
    run("scan", "--host", str(sample(".vscode/mcp.json")))
    assert started()["env"]["PORT"] == "80" and "WORD" not in started()["env"]


SAVED_AS = {
    "it is": lambda content: content,
    "Windows does": lambda content: codecs.BOM_UTF8 + content.replace(b"\n", b"\r\n"),
    "with trailing spaces": lambda content: content.replace(b"\n", b"  \n"),
    "with mixed line endings": lambda content: content.replace(b"\n", b"\r\n").replace(
        b"\r", b"", 1
    ),
}


@pytest.mark.parametrize("saved_as", SAVED_AS)
@pytest.mark.parametrize("name", SAMPLES)
def test_install_changes_only_the_command_and_uninstall_restores_each_byte(
    run, sample, rules, name, saved_as
):
    path = sample(name)
    path.write_bytes(original := SAVED_AS[saved_as](path.read_bytes()))
    (before,) = HostFile(path).entries
    assert run("install", rules, str(path), "--shadow").exit_code == 0
    assert run("install", rules, str(path)).exit_code == 0
    (after,) = HostFile(path).entries
    arguments = ["gateway", rules, "--server", "lab", "--", *before.command()]
    assert after.fields == before.fields | {"command": own_program(), "args": arguments}
    for mark in b"//", b"/*", b"#":
        assert path.read_bytes().count(mark) == original.count(mark)
    assert run("uninstall", str(path)).exit_code == 0
    assert path.read_bytes() == original


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"servers": {"lab": {"command": "x"}}}'),
        ("a.json", '{"servers": {"lab": {\n  "command": "x", // ours\n  "env": {}\n}}}'),
        ("a.json", '{"servers": {"lab": {"command": "x", "args": [\n  // "-v"\n]}}}'),
        ("a.json", '{"servers": {"lab": {"args": [], "command": "x"}}}'),
        ("a.json", '{"servers": {"lab": {"command": "x", "args": ["--", "x", "--server"]}}}'),
        ("a.json", '{"servers": {"lab": {"command": "y"}, "lab": {"command": "x"}}}'),
        ("a.toml", '[mcp_servers.lab]\ncommand = "x"\n\n[mcp_servers.lab.env]\nA = "b"\n'),
        ("a.toml", '[mcp_servers."lab"]\ncommand = "x"\nargs = [] # none\n'),
        ("a.toml", 'mcp_servers = { lab = { command = "x", args = ["y"] } }\n'),
        ("a.toml", '[mcp_servers]\nlab = { command = "x" }\n'),
        ("a.toml", '[mcp_servers]\nlab.command = "x"\nlab.args = ["y"]\n'),
        ("a.toml", 'mcp_servers.lab.command = "x"\nmodel = "m"\n'),
        ("a.toml", '[mcp_servers.lab]\ncommand = "x"\n[other]\n[mcp_servers.lab.env]\nA = "b"\n'),
    ],
)
def test_other_layouts(run, rules, tmp_path, name, text):
    (path := tmp_path / name).write_bytes(text.encode())
    assert run("install", rules, name).exit_code == 0
    (entry,) = HostFile(path).entries
    assert entry.command()[1:7] == ["gateway", rules, "--server", "lab", "--", "x"]
    assert run("uninstall", name).exit_code == 0
    if name == "a.toml":  # the library may leave a space behind in an inline table
        assert tomllib.loads(path.read_text()) == tomllib.loads(text)
        assert path.read_text().count("#") == text.count("#")
    else:
        assert path.read_text() == text


GAPS = st.sampled_from(["", " ", "\n", "\n  ", "\r\n", ' /* ,"] */ ', ' // ,"]\n'])
WORDS = st.lists(st.text('ab/*,]"\\\né', max_size=3), max_size=4)


@given(WORDS, WORDS, st.data())
def test_any_change_of_arguments_keeps_each_comment(old, new, data):
    elements = [token for word in old for token in (json.dumps(word), ",")]
    if data.draw(st.booleans()):
        del elements[-1:]
    tokens = ["{", '"e"', ":", "{", '"command"', ":", '"x"', ",", '"args"', ":", "[", *elements]
    text = "".join(data.draw(GAPS) + token for token in [*tokens, "]", "}", "}"])
    changed = jsonc.with_commands(text, {("e",): ["y", *new]})
    assert {"args": []} | jsonc.parse(changed)["e"] == {"command": "y", "args": new}
    for comment in '/* ,"] */', '// ,"]':
        assert changed.count(comment) == text.count(comment)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'{"servers": {\n"a": {"env": hunter2}}}', "line 2, column 14"),
        ("a.json", b'{"servers": {"a": {"command": "x",,}}}', "not valid JSON"),
        ("a.json", b'{"servers": {"a": {"command": "x", "args": [,]}}}', "not valid JSON"),
        ("a.json", b'{"servers": {"a": {"command": "x"}}} /* open', "not valid JSON"),
        ("a.json", b"{'servers': {}}", "not valid JSON"),
        ("a.json", b"", "not valid JSON"),
        pytest.param("a.json", b"[" * 100_000, "not valid JSON", id="deep"),
        ("a.json", "{}".encode("utf-16"), "save it as UTF-8"),
        ("a.json", b"[]", "no servers"),
        ("a.json", b'{"mcpServers": {}}', "no servers"),
        ("a.json", b'{"mcpServers": ["a"]}', "must be an object"),
        ("a.toml", b"[mcp_servers.a]\ncommand = hunter2\n", "line 2"),
    ],
)
def test_a_broken_file_is_an_error_and_is_left_alone(run, rules, tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    for command in ("install", rules), ("uninstall",), ("scan", "--host"):
        result = run(*command, name)
        assert result.exit_code == 2 and result.stderr.startswith(f"Error: {name}: ")
        assert cause in result.stderr and "hunter2" not in result.output
    assert (tmp_path / name).read_bytes() == content
