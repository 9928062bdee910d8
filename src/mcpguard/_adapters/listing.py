"""What a wrapped object offers to a model: the server's list of tools, as the policy leaves it."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from .._conditions.paths import Schema
from .._engine.engine import Engine, ListedTool
from .._engine.mistakes import prefixed_name
from .._engine.policy import Decorated
from .._engine.route import Definition
from .._engine.rule import is_pattern, matcher
from .protocol import Json, tools_in

_MAX_REMEMBERED = 10_000
_SEPARATOR = re.compile(r"[_.:/-]+")


class Offers:
    """Filters the lists of one wrapped object. It remembers what it has offered, to tell whether a
    reload changes that, and warns of rules whose names match nothing that it has seen."""

    def __init__(self, engine: Engine, server: str | None) -> None:
        self.on_change: Callable[[], None] | None = None
        """Set by whoever can tell clients. It is called on the thread that reloads."""
        self._engine, self._server = engine, server
        self._offered: dict[tuple[str | None, str], tuple[ListedTool, Schema | None]] = {}
        self._names: set[str] = set()
        self._names_checked: object = None
        engine.listeners.add(self)

    async def filtered(
        self,
        listing: Json,
        caller: str | None,
        definitions: Mapping[str, Sequence[Definition]],
        decorated: Mapping[str, tuple[Decorated, ...]] | None = None,
    ) -> Json:
        """Filter one page of a list. It keeps its cursor, even when nothing else is left."""
        tools, functions = list(tools_in(listing)), decorated or {}
        listed = [
            ListedTool(name, tool["inputSchema"], functions.get(name, ()), definitions.get(name))
            for tool in tools
            if (name := tool["name"]) is not None
        ]
        schemas = await self.offer(listed, caller)
        if listing.get("nextCursor") is None:
            self.seen_whole_list()
        if self._engine.shadow:
            return listing
        # Some clients would take `Tools`, which no rule has seen, for the list.
        page = {k: value for k, value in listing.items() if k == "tools" or k.casefold() != "tools"}
        if isinstance(listing.get("tools"), list):
            pairs = zip(tools, schemas, strict=True)
            page["tools"] = [{**tool, "inputSchema": new} for tool, new in pairs if new is not None]
            if "cacheScope" in page:  # a cache that others share must not mix their lists
                page["cacheScope"] = "private"
        return page

    async def offer(self, tools: Sequence[ListedTool], caller: str | None) -> list[Schema | None]:
        """For each tool, the input schema to list, or None if it is hidden."""
        return self._remember(tools, caller, await self._engine.offer(tools, caller, self._server))

    def offer_now(self, tools: Sequence[ListedTool], caller: str | None) -> list[Schema | None]:
        return self._remember(tools, caller, self._engine.offer_now(tools, caller, self._server))

    def policy_replaced(self) -> None:
        has_changed = len(self._offered) >= _MAX_REMEMBERED  # there is more than we know of
        by_caller: dict[str | None, list[ListedTool]] = {}
        for (caller, _), (tool, _) in list(self._offered.items()):
            by_caller.setdefault(caller, []).append(tool)
        for caller, tools in by_caller.items():
            schemas = self._engine.offer_now(tools, caller, self._server)
            for tool, schema in zip(tools, schemas, strict=True):
                has_changed |= schema != self._offered[caller, tool.name][1]
                self._offered[caller, tool.name] = tool, schema
        if has_changed and self.on_change is not None:
            self.on_change()

    def seen_whole_list(self) -> None:
        """Warn of each rule that matches no tool, but would if its name had no prefix."""
        policy = self._engine.policy
        state = policy.digest(), len(self._names)
        if state == self._names_checked:
            return
        self._names_checked = state
        places: dict[str, str] = {}
        # A restriction comes first, so that the refusal of a call adds no second line.
        for target, rule in sorted(policy, key=lambda attached: attached.rule.only_permits):
            if isinstance(target, str):
                places.setdefault(target, rule.where)
        for target, where in places.items():
            for meant in () if self._first_match(target) else _without_prefix(target):
                if (tool := self._first_match(meant)) is not None:
                    self._engine.services.mistakes.report(prefixed_name(target, tool, meant, where))
                    break

    def _remember(
        self, tools: Sequence[ListedTool], caller: str | None, schemas: list[Schema | None]
    ) -> list[Schema | None]:
        if len(self._names) < _MAX_REMEMBERED:
            self._names.update(tool.name for tool in tools)
        pairs: Iterable[tuple[ListedTool, Schema | None]] = zip(tools, schemas, strict=True)
        for tool, schema in pairs if self.on_change is not None else ():
            known = self._offered.get((caller, tool.name))
            if known is None and len(self._offered) < _MAX_REMEMBERED:
                self._offered[caller, tool.name] = tool, schema
            elif known is not None and tool.definitions is not None:
                # The first schema of a tool is kept: on FastMCP, a second is the one we offered.
                first = tool._replace(schema=known[0].schema)
                self._offered[caller, tool.name] = first, schema and (known[1] or schema)
        return schemas

    def _first_match(self, target: str) -> str | None:
        if not is_pattern(target):
            return target if target in self._names else None
        return min(filter(matcher(target), self._names), default=None)


def _without_prefix(target: str) -> Iterator[str]:
    for separator in _SEPARATOR.finditer(target):
        rest = target[separator.end() :]
        # A bare `*` is left of any pattern, and says nothing unless the prefix is plainly a host's.
        if rest.strip("*?") or (rest and target.startswith("mcp__")):
            yield rest
