"""A `tools/list` result in its wire shape: what the guard learns from it, and makes of it."""

import dataclasses
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping
from typing import Any

from .._conditions.paths import Schema
from .._engine.decorated import Decorated
from .._engine.definitions import Definition
from .._engine.route import Route
from .._observe.log import log
from .request import Json
from .wire import dumped
from .wrapping import Wrap, flags_added

Page = Callable[[str | None], Awaitable[Any]]
"""Gives one page of the list, for its cursor."""

Definitions = dict[str, list[Definition]]

MAX_PAGES = 1_000


def tools_in(listing: Json) -> Iterator[Json]:
    """What is malformed is left out, since no rule could be applied to it."""
    tools = listing.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        named = isinstance(tool, dict) and isinstance(tool.get("name"), str)
        if named and isinstance(tool.get("inputSchema"), dict):
            yield tool


def schemas_in(listing: Json) -> dict[str, Schema]:
    return {tool["name"]: tool["inputSchema"] for tool in tools_in(listing)}


def definitions_in(tools: object, target: object = None) -> Definitions:
    """Of wire dicts or the SDK's models, malformed ones too. They have passed `target`'s guards."""
    found: Definitions = {}
    for tool in tools if isinstance(tools, Iterable) else ():
        name = tool.get("name") if isinstance(tool, dict) else getattr(tool, "name", None)
        if isinstance(name, str):
            flags = () if target is None else flags_added(target, name)
            found.setdefault(name, []).append(Definition(name, tool, flags))
    return found


def offer(wrap: Wrap, caller: str | None, route: Route, name: str, schema: Schema) -> Schema | None:
    """The schema to list for a tool, or None if the tool is hidden."""
    wrap.advice.see_tool(name, schema, route.decorated)
    offered = wrap.engine.offer(name, schema, caller, route)
    wrap.shown.note(name, schema, caller, route, offered)
    return offered


def filtered(
    wrap: Wrap,
    caller: str | None,
    route: Route,
    listing: Json,
    definitions: Definitions,
    decorated: Mapping[str, tuple[Decorated, ...]] | None = None,
) -> Json:
    """One page of a list. It keeps its cursor, even when nothing else is left."""
    if (
        not wrap.engine.shadow
    ):  # some clients would take `Tools`, which no rule has seen, for the list
        rivals = {key for key in listing if key != "tools" and key.casefold() == "tools"}
        listing = {key: value for key, value in listing.items() if key not in rivals}
    if not isinstance(listing.get("tools"), list):
        return listing
    wrap.advice.see_names(schemas_in(listing), whole=listing.get("nextCursor") is None)
    tools = []
    for tool in tools_in(listing):
        route = dataclasses.replace(route, definitions=definitions.get(tool["name"]))
        if decorated:
            route = dataclasses.replace(route, decorated=decorated[tool["name"]])
        schema = offer(wrap, caller, route, tool["name"], tool["inputSchema"])
        if schema is not None:
            tools.append({**tool, "inputSchema": schema})
    if wrap.engine.shadow:
        return listing
    # A cache that others share must not serve this list in place of theirs, nor theirs for it.
    private = {"cacheScope": "private"} if "cacheScope" in listing else {}
    return {**listing, "tools": tools, **private}


def output_schema_of(tool: Json | None) -> Schema | None:
    schema = None if tool is None else tool.get("outputSchema")
    return schema if isinstance(schema, dict) else None


async def find_schema(tool: str, page: Page) -> Schema | None:
    found = await find_tool(tool, page)
    return None if found is None else found["inputSchema"]


async def find_tool(tool: str, page: Page) -> Json | None:
    pages = await read_pages(tool, page, until=lambda listing: tool in schemas_in(listing))
    listed = tools_in(pages[-1]) if pages else ()
    return {each["name"]: each for each in listed}.get(tool)


def ends_list(cursor: object, followed: Collection[object]) -> bool:
    """Whether a page that gives this cursor is the last. "" is a cursor like any other, but some
    servers mean the end by it, and start again when they are given it."""
    return cursor is None or (isinstance(cursor, str) and "" in followed and cursor in followed)


async def read_pages(
    tool: str, page: Page, until: Callable[[Json], bool] | None = None
) -> list[Json] | None:
    """Turn the pages of a list, for the sake of one tool. None if the server fails, or goes on
    for ever."""
    pages: list[Json] = []
    cursor: str | None = None
    seen: set[str | None] = set()
    try:
        while cursor not in seen and len(seen) < MAX_PAGES:
            seen.add(cursor)
            pages.append(dumped(await page(cursor)))
            cursor = pages[-1].get("nextCursor")
            if ends_list(cursor, seen) or (until is not None and until(pages[-1])):
                return pages
    except Exception as error:
        log.warning("schema_unavailable", tool=tool, cause=type(error).__name__)
    return None
