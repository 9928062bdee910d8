"""Guards the SDK's own servers: the low-level Server, MCPServer, and FastMCP of 1.x."""

import sys
from collections.abc import Awaitable, Iterable, Sequence
from typing import Any

from ..._engine.policy import Decorated
from ..._engine.route import Definition
from ..sdk import MCP2
from ..tool_list import Page, definitions_in
from ..wrapping import Wrap, need, need_later
from . import lowlevel
from .served import Registered, Served


def guard_lowlevel(server: Any, wrap: Wrap) -> None:
    lowlevel.install(server, Served(server, wrap))


def guard_server(server: Any, wrap: Wrap) -> None:
    served = _WithTools(server, wrap)
    inner = need(server, "_tool_manager.call_tool")
    need(server, "_tool_manager.get_tool")
    package = sys.modules["mcp.server.mcpserver" if MCP2 else "mcp.server.fastmcp"]
    need_later(package.Context, "_request_context")

    def call_tool(
        name: str, arguments: Any, context: Any = None, *args: Any, **kwargs: Any
    ) -> Awaitable[Any]:
        def run(checked: Any) -> Any:
            return inner(name, checked, context, *args, **kwargs)

        def request() -> Any:
            return None if context is None else context._request_context

        return served.gate(request, name, arguments, None, run)

    below = need(server, "_lowlevel_server" if MCP2 else "_mcp_server")
    wrap.once(below, lambda below, _: lowlevel.install(below, served))
    server._tool_manager.call_tool = call_tool


class _WithTools(Served):
    async def find(self, name: str, meta: Any) -> Registered | None:
        return self._registered(name)

    async def ask_for(self, name: str, page: Page | None) -> Sequence[Definition] | None:
        if page is not None:
            return await super().ask_for(name, page)
        return definitions_in(await self.server.list_tools(), self.server).get(name, ())

    def functions(self) -> Iterable[object]:
        return (tool.fn for tool in self.server._tool_manager.list_tools())

    def decorators_at_hand(self, name: str) -> tuple[Decorated, ...]:
        return self.decorators(self._registered(name))

    def _registered(self, name: str) -> Registered | None:
        tool = self.server._tool_manager.get_tool(name)
        return None if tool is None else Registered(name, tool.parameters, tool.fn, tool)
