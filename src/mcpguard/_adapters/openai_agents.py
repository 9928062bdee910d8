"""Guards a server object of the OpenAI Agents SDK, above the sessions that it opens and drops."""

from typing import Any

from .outbound import Outbound
from .wrapping import Wrap, extend


def guard_server(server: Any, wrap: Wrap) -> None:
    async def page(cursor: object) -> Any:
        await server.list_tools()
        return {}

    base, route = type(server), Outbound(wrap, page)

    async def list_tools(self: Any, *args: Any, **kwargs: Any) -> Any:
        return route.tools(await base.list_tools(self, *args, **kwargs))

    async def call_tool(
        self: Any, tool_name: str, arguments: Any, *args: Any, **kwargs: Any
    ) -> Any:
        return await route.call_for_model(
            tool_name,
            arguments,
            lambda checked: base.call_tool(self, tool_name, checked["arguments"], *args, **kwargs),
        )

    extend(server, list_tools=list_tools, call_tool=call_tool)
