"""Guards the MultiServerMCPClient of langchain-mcp-adapters. Its tools open a session for each
call, out of our reach, so they are guarded by an interceptor."""

import asyncio
import contextlib
import copy
import functools
from collections.abc import AsyncIterator
from typing import Any

from ..client.outbound import Outbound
from ..client.session import guard_session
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

        return Outbound(wrap, page)

    async def intercept(request: Any, handler: Any) -> Any:
        return await outbound(request.server_name).call_for_model(
            request.name,
            request.args,
            lambda checked: handler(request.override(args=checked["arguments"])),
        )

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
        for tool in tools:
            tool.args_schema = outbound(server_name).offer(
                tool.name.removeprefix(prefix), tool.args_schema
            )
        outbound(server_name).seen_all()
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


async def _through(layer: Any, handler: Any, request: Any) -> Any:
    return await layer(request, handler)
