"""Guards the SDK's own servers: the low-level Server, MCPServer, and FastMCP of 1.x."""

from collections.abc import Iterable
from typing import Any

from ..client.session import MCP2
from ..wrapping import Wrap, need
from . import lowlevel
from .served import Registered, Served


def guard_lowlevel(server: Any, wrap: Wrap) -> None:
    lowlevel.install(server, Served(server, wrap))


def guard_server(server: Any, wrap: Wrap) -> None:
    served = _WithTools(server, wrap)
    inner = need(server, "_tool_manager.call_tool")
    need(server, "_tool_manager.get_tool")

    async def call_tool(
        name: str, arguments: Any, context: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if served.expects(name, arguments):
            return await inner(name, arguments, context, *args, **kwargs)
        request = getattr(context, "_request_context", None)
        return await served.gate(
            request,
            name,
            arguments,
            None,
            lambda given: inner(name, given, context, *args, **kwargs),
        )

    below = need(server, "_lowlevel_server" if MCP2 else "_mcp_server")
    wrap.once(below, lambda below, _: lowlevel.install(below, served))
    server._tool_manager.call_tool = call_tool


class _WithTools(Served):
    async def find(self, name: str, meta: Any) -> Registered | None:
        tool = self.server._tool_manager.get_tool(name)
        return None if tool is None else Registered(name, tool.parameters, tool.fn)

    def functions(self) -> Iterable[object]:
        return (tool.fn for tool in self.server._tool_manager.list_tools())
