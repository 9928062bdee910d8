import pytest

from mcpguard import Guard


@pytest.fixture(params=["memory", "sqlite", pytest.param("redis", marks=pytest.mark.redis)])
def storage(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return "memory://" if request.param == "memory" else f"sqlite:///{tmp_path}/marks.db"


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
