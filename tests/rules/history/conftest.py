import pytest

from mcpguard import Guard


@pytest.fixture
async def make(storage):
    """Makes guards on one storage."""
    guards = []

    def make(build=Guard, *args, **options):
        guards.append(build(*args, storage=storage, **{"storage_timeout": 30} | options))
        return guards[-1]

    yield make
    for guard in guards:
        await guard.aclose()
