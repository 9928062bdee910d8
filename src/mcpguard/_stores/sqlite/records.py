"""Records in a SQLite file. They are rows of `states`, which any release sweeps as they expire."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any

import anyio

from ..packing import record_key
from ..protocol import BLOCKS, Reading, Write, settled
from ..shared import LastBlocks
from .database import Database, Locked
from .tables import Tables

_KEYS_PER_SWEEP = 16
_PAUSE = 0.005


class SqliteRecords:
    def __init__(
        self,
        database: Database,
        name: str,
        run: Callable[[Callable[[Tables], Any]], Any],
        timeout: float,
        blocks: LastBlocks,
    ) -> None:
        """`run` is the store's way to make a transaction, which deals with locks and outages."""
        self._database, self._name, self._run = database, name, run
        self._timeout, self._blocks = timeout, blocks

    async def read(self, keys: Sequence[str]) -> Reading:
        reading: Reading = await settled(self._run(partial(self._read, keys)))
        return reading

    async def swap(self, seen: Reading, writes: Mapping[str, Write]) -> bool:
        def work(tables: Tables) -> bool:
            if self._read(list(seen.texts), tables).texts != seen.texts:
                return False
            for key, (text, seconds) in writes.items():
                tables.write_record(self._key(key), text, seconds)
            tables.sweep(_KEYS_PER_SWEEP)
            return True

        if not await settled(self._run(work)):
            return False
        self._blocks.was_swapped(seen, writes)
        return True

    def recent_blocks(self) -> Reading | Awaitable[Reading | None] | None:
        if self._blocks.is_due and not self._try_for_blocks(is_last_try=self._blocks.is_failing):
            return self._wait_for_blocks()
        return self._blocks.reading()

    async def _wait_for_blocks(self) -> Reading | None:
        """A reader is locked out only while the file is being made, or mended after a crash."""
        deadline = anyio.current_time() + self._timeout
        while self._blocks.is_due and not self._try_for_blocks(anyio.current_time() >= deadline):
            await anyio.sleep(_PAUSE)
        return self._blocks.reading()

    def _try_for_blocks(self, is_last_try: bool) -> bool:
        """Return False if the file is locked, and it is worth trying again."""
        asked_at = self._blocks.clock()
        try:
            reading = self._database.transact(
                lambda connection: self._read([BLOCKS], Tables(connection, self._name)),
                lock_first=False,
            )
        except Exception as error:
            if isinstance(error, Locked) and not is_last_try:
                return False
            self._blocks.was_not_read(error)
        else:
            self._blocks.was_read(reading, asked_at)
        return True

    def _read(self, keys: Sequence[str], tables: Tables) -> Reading:
        return Reading(tables.now / 1e6, {key: tables.read_record(self._key(key)) for key in keys})

    def _key(self, key: str) -> bytes:
        return b"%b:%b" % (self._name.encode(), record_key(key))
