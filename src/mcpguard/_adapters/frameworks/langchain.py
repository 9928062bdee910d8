"""Guards the MultiServerMCPClient of langchain-mcp-adapters. Its tools open a session for each
call, out of our reach, so they are guarded by an interceptor."""

import asyncio
import contextlib
import copy
import functools
from collections.abc import AsyncIterator, Awaitable
from typing import Any

import anyio
from mcp.types import PaginatedRequestParams

from ..._engine.engine import ListedTool
from ..._rules.concurrency import is_detached
from ..client.outbound import Outbound
from ..client.session import guard_session
from ..protocol import tools_in
from ..tool_list import Definitions, definitions_in, read_pages
from ..wrapping import Wrap, add_layer, extend, need


class _ForEarlierTools(functools.partial[Any]):
    """Guards the tools that were loaded before `wrap`, which hold the client's own list."""

    engine: object


def guard_client(client: Any, wrap: Wrap) -> None:
    wrap.for_client()
    base = type(client)

    @functools.cache
    def outbound(server: str) -> Outbound:
        async def page(cursor: object) -> Any:
            await client.get_tools(server_name=server)
            return {}

        return Outbound(wrap, page, client)

    async def intercept(request: Any, handler: Any) -> Any:
        def send(checked: dict[str, Any]) -> Awaitable[Any]:
            call: Awaitable[Any] = handler(request.override(args=checked["arguments"]))
            return _cancelled_once(call) if is_detached() else call

        return await outbound(request.server_name).call_for_model(request.name, request.args, send)

    async def intercept_last(owner: Any, request: Any, handler: Any) -> Any:
        # The user's list may be replaced, added to, or shared with other clients.
        theirs = [i for i in owner.tool_interceptors or () if not isinstance(i, _ForEarlierTools)]
        for layer in reversed([*theirs, intercept]):
            handler = functools.partial(_through, layer, handler)
        return await handler(request)

    async def get_tools(self: Any, *, server_name: str | None = None, **kwargs: Any) -> list[Any]:
        if server_name is None:
            lists = [get_tools(self, server_name=name, **kwargs) for name in self.connections]
            return [tool for tools in await asyncio.gather(*lists) for tool in tools]
        loader = copy.copy(self)
        loader.tool_interceptors = [functools.partial(intercept_last, self)]
        tools = await base.get_tools(loader, server_name=server_name, **kwargs)
        prefix = f"{server_name}_" if self.tool_name_prefix else ""
        found, known = None, outbound(server_name).tools
        if (await wrap.engine.current_policy()).reads_definitions:
            found = await _definitions(base.session(self, server_name), client, tools, prefix)
            known.learn(found, known.edition)
        else:
            known.forget()
        listed = []
        for tool in tools:
            name = tool.name.removeprefix(prefix)
            entries = None if found is None else found.get(name, ())
            listed.append(ListedTool(name, tool.args_schema, (), entries))
        for tool, schema in zip(tools, outbound(server_name).offer(listed), strict=True):
            tool.args_schema = schema
        wrap.offers.seen_whole_list()
        return [tool for tool in tools if tool.args_schema is not None]

    @contextlib.asynccontextmanager
    async def session(self: Any, *args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        async with base.session(self, *args, **kwargs) as opened:
            yield wrap.once(opened, guard_session)

    interceptors = need(client, "tool_interceptors")
    need(client, "tool_name_prefix")
    extend(client, get_tools=get_tools, session=session)
    if not any(getattr(layer, "engine", None) is wrap.engine for layer in interceptors):
        earlier = _ForEarlierTools(intercept)
        earlier.engine = wrap.engine
        add_layer(interceptors, earlier)


async def _cancelled_once(call: Awaitable[Any]) -> Any:
    """A time limit cancels each wait, and so would stop the request that ends the call's session.
    Only that request tells a server over HTTP."""
    task = asyncio.ensure_future(call)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])


async def _definitions(opening: Any, client: Any, loaded: list[Any], prefix: str) -> Definitions:
    """The framework's tools keep only part of a definition, so the server is asked for the rest.
    It could answer differently the second time, so what they keep is an entry too."""
    async with opening as session:
        pages = await read_pages(
            "*", lambda cursor: session.list_tools(params=PaginatedRequestParams(cursor=cursor))
        )
    sent = [tool for page in pages or () for tool in tools_in(page)]
    by_name = {prefix + tool["name"]: tool for tool in sent}
    shown = [
        {**by_name[tool.name], "description": tool.description, "inputSchema": tool.args_schema}
        for tool in loaded
        if tool.name in by_name
    ]
    return definitions_in(sent + shown, client)


async def _through(layer: Any, handler: Any, request: Any) -> Any:
    return await layer(request, handler)
