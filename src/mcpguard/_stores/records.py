"""Records: short texts under keys, which are read together and replaced all or none.

Blocks, the breaker's counts and the inbox are kept in them. This is the way to change them in any
store.
"""

import contextlib
import json
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import anyio

from .protocol import Reading, Records, StorageDown, StorageFull, Write

T = TypeVar("T")

_TRIES = 50
_LONGEST_PAUSE = 0.05
_jitter = random.SystemRandom()  # which leaves alone a generator that the program has seeded


class Draft:
    """Some records as JSON values, with the changes that are to be made to them."""

    def __init__(self, reading: Reading) -> None:
        self.now, self._texts = reading
        self.writes: dict[str, Write] = {}

    def get(self, key: str) -> Any:
        """A copy of what the record held when it was read, or None."""
        text = self._texts[key]
        return None if text is None else json.loads(text)

    def put(self, key: str, value: object, until: float) -> None:
        """The storage may drop the record once `until` has come, but need not do so at once."""
        self.writes[key] = Write(json.dumps(value, separators=(",", ":")), until - self.now)

    def delete(self, key: str) -> None:
        if self._texts[key] is not None:
            self.writes[key] = Write(None, 0)


async def change(records: Records, keys: Sequence[str], edit: Callable[[Draft], T]) -> T:
    """Let `edit` change these records in one atomic step. It is called again if another writer
    came first, so it must do nothing else. Raises StorageDown or StorageFull."""
    for tries in range(_TRIES):
        reading = await records.read(keys)
        draft = Draft(reading)
        result = edit(draft)
        if not draft.writes or await records.swap(reading, draft.writes):
            return result
        await anyio.sleep(_jitter.uniform(0, min(tries / 200, _LONGEST_PAUSE)))
    raise StorageFull("other writers kept changing the same record")


@contextlib.contextmanager
def as_connection_error() -> Iterator[None]:
    """For what an operator asks, which has no true answer without the storage."""
    try:
        yield
    except (StorageDown, StorageFull) as error:
        cause = str(error) or "the log has the cause"
        raise ConnectionError(f"the storage is unavailable: {cause}") from None
