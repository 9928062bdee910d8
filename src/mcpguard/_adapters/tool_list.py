"""What a server has listed on one connection, and how to ask it for the rest."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from typing import Any

import anyio

from .._conditions.paths import Schema
from .._engine.route import Connection, Definition
from .._observe.log import log
from .protocol import Json, dumped
from .wrapping import flags_added

Page = Callable[[str | None], Awaitable[Any]]
"""Gives one page of a list, for its cursor."""

Definitions = dict[str, list[Definition]]

MAX_PAGES = 1_000
_MAX_ENTRIES = 100_000
_TRIES = 3
_IN_SNAKE_CASE = {"input": "input_schema", "output": "output_schema"}


class ToolList:
    """Whoever sees a page of the server's list hands it to `learn`. So must each `page`
    function."""

    def __init__(self) -> None:
        self.edition = 0
        """Goes up when the server says that its list has changed."""
        self.latest: dict[str, Definition] = {}
        """The last entry that was seen of each tool, in this list or an earlier one."""
        self._asking = anyio.Lock()
        self._entries: Definitions = {}
        self._next_cursor: object = None
        self._followed: set[str] = set()
        self._size, self._is_whole = 0, False

    def learn(
        self, found: Definitions, edition: int, cursor: object = None, next_cursor: object = None
    ) -> None:
        """Take in one page, with the edition and the cursor that it was asked for with."""
        if edition != self.edition:
            return  # the server may have written it before the change
        if self._size > _MAX_ENTRIES or len(self.latest) > _MAX_ENTRIES:
            self.latest = {}
        if cursor is None or self._size > _MAX_ENTRIES:
            self._start()
        for name, entries in found.items():
            self._entries.setdefault(name, []).extend(entries)
            self._size += len(entries)
            self.latest.update((name, entry) for entry in entries if schema_of(entry) is not None)
        # Two readers may turn pages at once, so a last page does not prove that none is missing.
        if not self._is_whole and cursor == self._next_cursor:
            if isinstance(cursor, str):
                self._followed.add(cursor)
            self._next_cursor, self._is_whole = next_cursor, ends_list(next_cursor, self._followed)

    def forget(self) -> None:
        self.edition += 1
        self.latest = {}
        self._start()

    async def find(self, tool: str, page: Page | None) -> Definition | None:
        """The tool's latest entry. The server is asked only if none has been seen."""
        if tool not in self.latest and page is not None:
            async with self._asking:
                for _ in range(_TRIES):  # the list may change while it is read
                    edition = self.edition
                    if tool not in self.latest:
                        await read_pages(tool, page, until=lambda: tool in self.latest)
                    if edition == self.edition:
                        break
        return self.latest.get(tool)

    async def entries(self, tool: str, page: Page | None) -> Sequence[Definition] | None:
        """All that a whole list has under this name, or None if the server gives no whole list."""
        if not (self._is_whole and tool in self._entries):
            async with self._asking:
                is_known = self._is_whole and tool in self._entries
                if not is_known and not await self._read_whole(tool, page):
                    return None
        return self._entries.get(tool, ())

    async def names(self, page: Page | None) -> Collection[str]:
        if not self._is_whole:
            async with self._asking:
                await self._read_whole("*", page)
        return self.latest.keys()

    async def _read_whole(self, tool: str, page: Page | None) -> bool:
        for _ in range(_TRIES):  # a change, or another reader, may come between two pages
            if page is None or await read_pages(tool, page) is None:
                return False
            if self._is_whole:
                return True
        return False

    def _start(self) -> None:
        self._entries, self._next_cursor, self._followed = {}, None, set()
        self._size, self._is_whole = 0, False


class ListingConnection(Connection):
    """A connection that answers questions about tools from the server's list."""

    tools: ToolList
    page: Page | None

    async def schema(self, tool: str) -> Schema | None:
        return schema_of(await self.tools.find(tool, self.page))

    async def output_schema(self, tool: str) -> Schema | None:
        return schema_of(await self.tools.find(tool, self.page), "output")

    async def definitions(self, tool: str) -> Sequence[Definition] | None:
        return await self.tools.entries(tool, self.page)

    async def names(self) -> Collection[str]:
        return await self.tools.names(self.page)


def definitions_in(tools: object, target: object = None) -> Definitions:
    """The entries of a list, malformed ones too, which have passed the guards on `target`."""
    found: Definitions = {}
    for tool in tools if isinstance(tools, Iterable) else ():
        name = tool.get("name") if isinstance(tool, dict) else getattr(tool, "name", None)
        if isinstance(name, str):
            flags = () if target is None else flags_added(target, name)
            found.setdefault(name, []).append(Definition(name, tool, flags))
    return found


def schema_of(definition: Definition | None, kind: str = "input") -> Schema | None:
    """The input or the output schema in an entry, be that a dict or a model of either SDK."""
    sent = None if definition is None else definition.sent
    if isinstance(sent, dict):
        schema = sent.get(f"{kind}Schema")
    else:
        fields = getattr(sent, "__dict__", {})
        schema = fields.get(f"{kind}Schema", fields.get(_IN_SNAKE_CASE[kind]))
    return schema if isinstance(schema, dict) else None


def ends_list(cursor: object, followed: Collection[object]) -> bool:
    """Whether a page that gives this cursor is the last. "" is a cursor like any other, but some
    servers mean the end by it, and start again when they are given it."""
    return cursor is None or (isinstance(cursor, str) and "" in followed and cursor in followed)


async def read_pages(
    tool: str, page: Page, until: Callable[[], bool] | None = None
) -> list[Json] | None:
    """Turn the pages of a list for the sake of one tool. Return None if the server fails, or goes
    on for ever."""
    pages: list[Json] = []
    cursor: str | None = None
    seen: set[str | None] = set()
    try:
        while cursor not in seen and len(seen) < MAX_PAGES:
            seen.add(cursor)
            pages.append(dumped(await page(cursor)))
            cursor = pages[-1].get("nextCursor")
            if ends_list(cursor, seen) or (until is not None and until()):
                return pages
    except Exception as error:
        log.warning("schema_unavailable", tool=tool, cause=type(error).__name__)
    return None
