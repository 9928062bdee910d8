"""Guards a Google ADK McpToolset where it, and each of its tools, gets a session."""

from typing import Any

from ..client.session import guard_session
from ..wrapping import Wrap, extend, need


def guard_toolset(toolset: Any, wrap: Wrap) -> None:
    wrap.for_client()
    manager, cache = need(toolset, "_mcp_session_manager"), need(toolset, "_tool_list_cache")
    base, own_key = type(manager), need(toolset, "_tool_list_cache_key").__func__

    async def create_session(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrap.once(await base.create_session(self, *args, **kwargs), guard_session)

    def cache_key(self: Any, *args: Any, **kwargs: Any) -> Any:
        # The cache lies above the session, so it holds a list as one caller was given it.
        if wrap.engine.policy.lists_by_caller:
            return None
        return own_key(self, *args, **kwargs)

    extend(manager, create_session=create_session)
    extend(toolset, _tool_list_cache_key=cache_key)
    cache.clear()
