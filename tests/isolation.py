"""A pytest plugin that keeps each test from the user's files, and from the tests around it."""

import logging
import os
import tempfile
from pathlib import Path

import pytest

# Each of these would lead a program back to the real home folder.
_FOLDERS = "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"


def pytest_configure(config):
    """Some libraries look for the home folder when they are imported, before any fixture runs."""
    scratch = tempfile.TemporaryDirectory(prefix="mcpguard-home-", ignore_cleanup_errors=True)
    environment = pytest.MonkeyPatch()
    config.add_cleanup(scratch.cleanup)
    config.add_cleanup(environment.undo)
    environment.setenv("HOME", scratch.name)
    environment.setenv("FASTMCP_CHECK_FOR_UPDATES", "off")
    for name in _FOLDERS:
        environment.delenv(name, raising=False)


@pytest.fixture(autouse=True)
def home():
    """An empty home folder for this test, and for the processes that inherit its environment."""
    with pytest.MonkeyPatch.context() as environment:
        folder = tempfile.mkdtemp(dir=os.environ["HOME"])
        environment.setenv("HOME", folder)
        environment.setenv("USERPROFILE", folder)  # the name that Windows has for it
        yield Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol():
    """Undo what a command that ran in this process has done to the root logger.

    A handler left there would print the log lines of every later test. This is not a fixture,
    because pytest has handlers of its own on the root logger while fixtures run.
    """
    root = logging.getLogger()
    handlers, level = root.handlers[:], root.level
    try:
        return (yield)
    finally:
        root.handlers[:] = handlers
        root.setLevel(level)
