import pytest

from mcpguard import Guard


@pytest.fixture
async def stored(storage, events):
    """A guard on each storage, with the real clock."""
    async with Guard(storage=storage, storage_timeout=30, audit=events.append) as guard:
        yield guard
