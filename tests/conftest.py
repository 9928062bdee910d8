import pytest
from hypothesis import settings

from support import Clock

pytest_plugins = ["redis_servers"]

settings.register_profile("quick", derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture
def clock():
    return Clock()
