"""What tests of every part share."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent

MCP2 = not version("mcp").startswith("1.")
needs_mcp2 = pytest.mark.skipif(not MCP2, reason="needs mcp 2.x")
needs_mcp1 = pytest.mark.skipif(MCP2, reason="needs mcp 1.x")


class Clock:
    def __init__(self, now=1000.0):
        self.now = now

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def modules_loaded_by(script):
    """Run the script in a new process, without coverage, which loads modules of its own."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("COVERAGE_")}
    command = [sys.executable, "-c", f"{script}\nimport sys; print(*sys.modules)"]
    return set(subprocess.check_output(command, text=True, env=env).split())
