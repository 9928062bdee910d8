import json

import pytest
from click.testing import CliRunner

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
