"""Guards a server object of the OpenAI Agents SDK, above the sessions that it opens and drops."""

import dataclasses
import sys
from typing import Any

from ..client.outbound import Outbound
from ..listing import definitions_in
from ..wrapping import Wrap, extend, need


def guard_server(server: Any, wrap: Wrap) -> None:
    async def page(cursor: object) -> Any:
        await server.list_tools()
        return {}

    base, outbound = type(server), Outbound(wrap, page, server)
    util = sys.modules["agents.mcp.util"]
    invoked, digest = need(util, "_mcp_invocation_tool"), need(util, "_tool_definition_digest")
    altered: dict[str, tuple[Any, Any]] = {}  # a definition as we offered it, and as it came

    def offer(tools: list[Any]) -> list[Any]:
        offered, found = [], definitions_in(tools, server)
        outbound.latest.learn(found, outbound.latest.edition)
        for own in tools:
            for tool in outbound.tools([own], found):
                offered.append(tool)
                if tool is not own:
                    altered[tool.name] = tool, own
        outbound.seen_all()
        return offered

    def unaltered(invocation: Any) -> Any:
        """The SDK checks that the model saw the server's definition, which lacks our flags."""
        offered, own = altered.get(invocation.tool.name, (None, None))
        if offered != invocation.tool:
            return invocation
        approved = invocation.approval_digest and digest(own)
        return dataclasses.replace(invocation, tool=own, approval_digest=approved)

    def cached_tools(self: Any) -> list[Any] | None:
        tools = base.cached_tools.fget(self)
        return None if tools is None else offer(tools)

    async def list_tools(self: Any, *args: Any, **kwargs: Any) -> Any:
        await wrap.engine.catch_up()
        return offer(await base.list_tools(self, *args, **kwargs))

    async def call_tool(
        self: Any, tool_name: str, arguments: Any, *args: Any, **kwargs: Any
    ) -> Any:
        async def send(checked: dict[str, Any]) -> Any:
            token = invoked.set(invoked.get() and unaltered(invoked.get()))
            try:
                return await base.call_tool(self, tool_name, checked["arguments"], *args, **kwargs)
            finally:
                invoked.reset(token)

        return await outbound.call_for_model(tool_name, arguments, send)

    extend(server, cached_tools=property(cached_tools), list_tools=list_tools, call_tool=call_tool)
