import contextlib
import json

import pytest
from click.testing import CliRunner

from cli import puppet
from cli.hosts import HttpHost, gateway, gateway_on_port
from mcpguard._cli import main


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run the command in a folder of its own."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(main, args, catch_exceptions=False)


@pytest.fixture
def save(tmp_path):
    def save(name, data):
        (tmp_path / name).write_text(json.dumps(data))
        return str(tmp_path / name)

    return save


@pytest.fixture
def policy(save):
    return lambda tools, **top: save(
        "policy.json", {"version": "1", "default": "deny", "tools": tools, **top}
    )


@pytest.fixture
def diary(tmp_path):
    """Where the puppet writes down what it gets."""
    return tmp_path / "diary"


@pytest.fixture
def through(diary):
    """Connects a raw host to the puppet through a gateway, by one of `WAYS`."""
    with contextlib.ExitStack() as stack:

        def connect(way, *args, behaviour="both", **http_options):
            if way == "stdio":
                command = puppet.command(diary, behaviour)
                return stack.enter_context(gateway(*args, "--", *command))
            server = stack.enter_context(puppet.over_http(diary, behaviour, **http_options))
            if way == "url":
                host = stack.enter_context(gateway(*args, "--url", server.url))
            else:
                host = HttpHost(stack.enter_context(gateway_on_port(*args, "--url", server.url)))
                diary.unlink()  # it has asked whether the server is there
            host.server = server
            return host

        yield connect
