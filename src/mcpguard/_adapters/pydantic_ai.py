"""Guards a Pydantic AI MCPToolset through the FastMCP clients that it holds and builds."""

import sys
from typing import Any

from .clients import guard_fastmcp_client
from .wrapping import Wrap, extend, need


def guard_toolset(toolset: Any, wrap: Wrap) -> None:
    base, errors = type(toolset), sys.modules["pydantic_ai.exceptions"]
    failed = need(errors, "ToolFailed")

    def build_client(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrap.once(base._build_client(self, *args, **kwargs), guard_fastmcp_client)

    async def call_tool(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await base.call_tool(self, *args, **kwargs)
        except errors.ModelRetry as retry:
            # Retries are rationed, and a second refusal in a row would end the run.
            if retry.message.startswith("Policy violation"):
                raise failed(retry.message) from None
            raise

    need(toolset, "_cached_tools")
    wrap.once(need(toolset, "client"), guard_fastmcp_client)
    extend(toolset, _build_client=build_client, call_tool=call_tool)
    toolset._cached_tools = None
