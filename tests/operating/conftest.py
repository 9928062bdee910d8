import pytest
from limits.storage import storage_from_string

from mcpguard import Guard


@pytest.fixture
async def open_guard(clock):
    """Makes guards on the test's clock, and closes them afterwards."""
    guards = []

    def make(storage, build=Guard, *args, **options):
        options = {"storage": storage, "storage_timeout": 30, "clock": clock, **options}
        guards.append(build(*args, **options))
        return guards[-1]

    yield make
    for guard in guards:
        await guard.aclose()


@pytest.fixture
def make(open_guard, storage):
    """Makes guards that share one storage, of each kind."""
    shared = storage_from_string("async+memory://") if storage == "memory://" else storage
    return lambda *args, **options: open_guard(shared, *args, **options)
