"""What a wrapped server would list for a tool, for rules that read definitions."""

from collections.abc import Awaitable, Callable, Hashable
from typing import NamedTuple

from ..._engine.definitions import Entries

_MAX_KEPT = 10_000
_FIELDS = ("title", "description", "parameters", "output_schema", "annotations")


class _Kept(NamedTuple):
    fields: list[object]
    entries: Entries


class OwnList:
    """Only a list shows what middleware makes of a tool, but a list is too slow for each call. So
    its entries are kept for whoever asked, until the server lists again or the tool changes."""

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}

    def forget(self) -> None:
        self._kept = {}

    async def entries(
        self, key: Hashable, tool: object, ask: Callable[[], Awaitable[Entries | None]]
    ) -> Entries | None:
        """Without the server's own `tool`, no change would show, so it is asked each time."""
        if tool is None:
            return await ask()
        kept, fields = self._kept, [getattr(tool, name, None) for name in _FIELDS]
        if key in kept and kept[key].fields == fields:
            return kept[key].entries
        entries = await ask()
        if len(kept) >= _MAX_KEPT:
            kept.clear()
        if entries:
            kept[key] = _Kept(fields, entries)
        return entries
