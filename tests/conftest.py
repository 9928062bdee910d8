import json

import pytest
from hypothesis import settings

from support import Clock

pytest.register_assert_rewrite("endings")
pytest_plugins = ["redis_servers"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def logged(caplog):
    """The events of one name that the standard logger has had so far."""

    def events(name):
        lines = [record.getMessage() for record in caplog.records if record.name == "mcpguard"]
        return [event for event in map(json.loads, lines) if event["event"] == name]

    return events
