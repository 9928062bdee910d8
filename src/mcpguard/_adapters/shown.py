"""What a wrapped object has listed, kept to tell whether a reload changes the list."""

from collections.abc import Callable
from dataclasses import dataclass

from .._conditions.paths import Schema
from .._engine.engine import Engine
from .._engine.route import Route

_MAX_ENTRIES = 10_000


@dataclass(slots=True)
class _Entry:
    schema: Schema
    route: Route
    offered: Schema | None


class Shown:
    def __init__(self, engine: Engine) -> None:
        self.on_change: Callable[[], None] | None = None
        """Set by whoever can tell clients. It is called on the thread that reloads."""
        self._engine = engine
        self._entries: dict[tuple[str, str | None], _Entry] = {}

    def note(
        self, name: str, schema: Schema, caller: str | None, route: Route, offered: Schema | None
    ) -> None:
        if self.on_change is None or len(self._entries) >= _MAX_ENTRIES:
            return
        # The first schema of a tool is kept: on FastMCP, a second is the one that we offered.
        entry = self._entries.setdefault((name, caller), _Entry(schema, route, offered))
        if route.definitions is not None and entry.route is not route:
            entry.route = route
            entry.offered = self._engine.offer(name, entry.schema, caller, route)

    def policy_replaced(self) -> None:
        changed = len(self._entries) >= _MAX_ENTRIES  # there is more than we know of
        for (name, caller), entry in list(self._entries.items()):
            offered = self._engine.offer(name, entry.schema, caller, entry.route)
            changed = changed or offered != entry.offered
            entry.offered = offered
        if changed and self.on_change is not None:
            self.on_change()
