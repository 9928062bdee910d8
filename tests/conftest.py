import asyncio
import functools
import gc
import json
import re

import pytest
from click.testing import CliRunner
from hypothesis import settings

from mcpguard import Guard
from mcpguard._cli import main
from support import ROOT, Clock

pytest.register_assert_rewrite("endings")
pytest_plugins = ["isolation", "redis_servers"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")

# An import of the SDK or of a helper that is built on it, or a test for the SDK's version.
_USES_THE_SDK = re.compile(
    r"\b(from|import) (mcp|fastmcp|adapters|calls|endings|peers|ways)\b|\bMCP2\b|\bneeds_mcp1\b"
)


@functools.cache
def touches_the_sdk(path):
    return path.is_relative_to(ROOT / "tests/adapters") or _USES_THE_SDK.search(path.read_text())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if touches_the_sdk(item.path):
            item.add_marker(pytest.mark.sdk)


def pytest_collection_finish():
    # What has been collected lives to the end, so the garbage collector need not look at it again.
    gc.freeze()


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
async def jump(monkeypatch):
    """Moves the event loop's clock forward, so that a time-out passes without a wait."""
    loop, jumps = asyncio.get_running_loop(), []
    real = loop.time
    monkeypatch.setattr(loop, "time", lambda: real() + sum(jumps))

    async def forward(seconds):
        await asyncio.sleep(0.01)
        jumps.append(seconds)
        await asyncio.sleep(0.01)

    return forward


@pytest.fixture
def events():
    return []


@pytest.fixture
def guard(events, clock):
    return Guard(audit=events.append, clock=clock)


@pytest.fixture(params=["memory", "sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def storage(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/counts.db"


@pytest.fixture
def logged(caplog):
    """The events of one name that the standard logger has had so far."""

    def events(name):
        lines = [record.getMessage() for record in caplog.records if record.name == "mcpguard"]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    return events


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
