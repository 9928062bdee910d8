"""Records in Redis. All those of one guard's name share a hash tag, and so a shard of a Cluster."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from ..memory import default_clock
from ..packing import hashed, record_key
from ..protocol import BLOCKS, Reading, Write
from ..shared import LastBlocks
from . import scripts
from .link import Link


class RedisRecords:
    def __init__(
        self, prefix: bytes, link: Callable[[], Link], timeout: float, blocks: LastBlocks
    ) -> None:
        self._prefix = b"%b{%.8b}:" % (prefix, hashed(prefix.decode()))
        self._link, self._timeout, self._blocks = link, timeout, blocks

    async def read(self, keys: Sequence[str]) -> Reading:
        return _reading(keys, await self._link().run(scripts.READ, list(map(self._key, keys))))

    async def swap(self, seen: Reading, writes: Mapping[str, Write]) -> bool:
        terms: list[object] = []
        for key, before in seen.texts.items():
            if key not in writes:
                terms += before or "", "", ""
                continue
            text, seconds = writes[key]
            life = 0 if seconds == math.inf else max(math.ceil(seconds * 1e3), 1)
            terms += before or "", text or "", life
        if not await self._link().run(scripts.SWAP, list(map(self._key, seen.texts)), *terms):
            return False
        self._blocks.was_swapped(seen, writes)
        return True

    def recent_blocks(self) -> Reading | Awaitable[Reading | None] | None:
        blocks = self._blocks
        if not blocks.is_due:
            return blocks.reading()
        try:
            link = self._link()
        except RuntimeError as error:  # under trio
            blocks.was_not_read(error)
            return blocks.reading()
        if blocks.is_too_old(called_at := blocks.clock()):
            return self._wait_for_blocks(link, called_at)
        self._errand(link)
        return blocks.reading()

    def _errand(self, link: Link) -> asyncio.Task[None]:
        return link.errand or link.start_errand(self._read_blocks(link))

    async def _wait_for_blocks(self, link: Link, called_at: float) -> Reading | None:
        # The first reading may have been asked for long ago, before the event loop was held up.
        for _ in range(2):
            if self._blocks.is_too_old(called_at):
                await asyncio.wait([self._errand(link)])  # a cancelled call leaves it running
        return self._blocks.reading()

    async def _read_blocks(self, link: Link) -> None:
        asked_at, started = self._blocks.clock(), default_clock()
        try:
            reading = _reading([BLOCKS], await link.run_aside(scripts.READ, self._key(BLOCKS)))
        except Exception as error:
            # A time-out that is noticed late says that the loop was held up, and nothing of Redis.
            if default_clock() - started < 1.25 * self._timeout:
                self._blocks.was_not_read(error)
        else:
            self._blocks.was_read(reading, asked_at)

    def _key(self, key: str) -> bytes:
        return self._prefix + record_key(key)


def _reading(keys: Sequence[str], reply: Any) -> Reading:
    now, *stored = reply
    texts = [text.decode(errors="replace") if text else None for text in stored]
    return Reading(now / 1e6, dict(zip(keys, texts, strict=True)))
