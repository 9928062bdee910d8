import pytest

from mcpguard import Guard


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
async def stored(storage, events):
    """A guard on each storage, with the real clock."""
    async with Guard(storage=storage, storage_timeout=30, audit=events.append) as guard:
        yield guard
