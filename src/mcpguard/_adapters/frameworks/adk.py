"""Guards a Google ADK McpToolset where it, and each of its tools, gets a session."""

from typing import Any

from ..client.session import guard_session
from ..wrapping import Wrap, extend, need


def guard_toolset(toolset: Any, wrap: Wrap) -> None:
    wrap.for_client()
    manager, cache = need(toolset, "_mcp_session_manager"), need(toolset, "_tool_list_cache")
    base = type(manager)

    async def create_session(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrap.once(await base.create_session(self, *args, **kwargs), guard_session)

    extend(manager, create_session=create_session)
    cache.clear()
