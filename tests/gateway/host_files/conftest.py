import json
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parent


@pytest.fixture
def started(tmp_path, monkeypatch):
    """How `server.py` was last started."""
    monkeypatch.setenv("RECORD", str(tmp_path / "record.json"))
    return lambda: json.loads((tmp_path / "record.json").read_text())


@pytest.fixture
def lab(started):
    """An entry that starts `server.py`."""
    return {"command": sys.executable, "args": [str(HERE / "server.py")]}


@pytest.fixture
def host(save):
    """Writes a host's file with these entries."""
    return lambda **entries: Path(save("host.json", {"mcpServers": entries}))


@pytest.fixture
def rules(policy):
    return policy({"get_a": {}})


@pytest.fixture
def sample(tmp_path, monkeypatch, started):
    """Puts one of the sample files in a project's folder."""
    project = tmp_path / "project"
    (project / "docs").mkdir(parents=True)
    (project / "lab.env").write_text('# for the lab\nLAB_TOKEN="hunter2"\n')
    monkeypatch.setenv("WORD", "word")
    monkeypatch.setenv("SECRET", "hunter2")

    def copy(name):
        text = (HERE / "samples" / name).read_text(encoding="utf-8")
        paths = {"PYTHON": Path(sys.executable), "SERVER": HERE / "server.py", "FOLDER": project}
        for word, path in paths.items():
            text = text.replace(word, path.as_posix())
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_bytes(text.encode())
        return project / name

    return copy
