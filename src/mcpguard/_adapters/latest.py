"""The latest list of one connection to a server, for rules that read tools' definitions."""

import anyio

from .._engine.definitions import Entries
from .listing import Definitions, Page, ends_list, read_pages

_MAX_ENTRIES = 100_000
_TRIES = 3


class Latest:
    def __init__(self) -> None:
        self.edition = 0
        """Goes up when the server says that its list has changed."""
        self._asking = anyio.Lock()
        self._entries: Definitions = {}
        self._next_cursor: object = None
        self._followed: set[str] = set()
        self._size = 0
        self._whole = False

    def learn(
        self, found: Definitions, edition: int, cursor: object = None, next_cursor: object = None
    ) -> None:
        """One page, with the edition and the cursor that it was asked for with."""
        if edition != self.edition:
            return  # the server may have written it before the change
        if cursor is None or self._size > _MAX_ENTRIES:
            self._start()
        for name, entries in found.items():
            self._entries.setdefault(name, []).extend(entries)
            self._size += len(entries)
        # Two readers may turn pages at once, so a last page does not prove that none is missing.
        if not self._whole and cursor == self._next_cursor:
            if isinstance(cursor, str):
                self._followed.add(cursor)
            self._next_cursor, self._whole = next_cursor, ends_list(next_cursor, self._followed)

    def forget(self) -> None:
        self.edition += 1
        self._start()

    async def entries(self, tool: str, page: Page) -> Entries | None:
        """`page` must lead to `learn`. None if the server gives no whole list."""
        if not (self._whole and tool in self._entries):
            async with self._asking:
                if not (self._whole and tool in self._entries) and not await self._ask(tool, page):
                    return None
        return self._entries.get(tool, ())

    async def _ask(self, tool: str, page: Page) -> bool:
        for _ in range(_TRIES):  # a change, or another reader, may come between two pages
            if await read_pages(tool, page) is None:
                return False
            if self._whole:
                return True
        return False

    def _start(self) -> None:
        self._entries, self._next_cursor, self._size, self._whole = {}, None, 0, False
        self._followed = set()
