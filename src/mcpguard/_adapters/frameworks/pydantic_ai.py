"""Guards a Pydantic AI MCPToolset through the FastMCP clients that it holds and builds."""

import sys
from dataclasses import replace
from typing import Any

from ..._engine.engine import ListedTool
from ..._names import Kind
from ..client.clients import guard_fastmcp_client
from ..client.outbound import Outbound
from ..tool_list import Definitions, definitions_in
from ..wrapping import Wrap, extend, need


def guard_toolset(toolset: Any, wrap: Wrap) -> None:
    base, errors = type(toolset), sys.modules["pydantic_ai.exceptions"]
    outbound = Outbound(wrap, None, toolset)
    failed = need(errors, "ToolFailed")

    def build_client(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrap.once(base._build_client(self, *args, **kwargs), guard_fastmcp_client)

    async def list_tools(self: Any) -> Any:
        if wrap.engine.policy.lists_by_caller:
            self._cached_tools = None  # it holds the list as another caller may have been given it
        return await base.list_tools(self)

    def uncached(name: str, cache: str, kind: Kind) -> Any:
        async def listed(self: Any) -> Any:
            if (await wrap.engine.current_policy()).governs(kind):
                setattr(self, cache, None)  # it may be another caller's, or another policy's
            return await getattr(base, name)(self)

        return listed

    async def definitions(self: Any) -> Definitions | None:
        """The framework's own form of a tool lacks its title."""
        if not (await wrap.engine.current_policy()).reads_definitions:
            return None
        kept = self._kept_tools
        return definitions_in(await self.list_tools() if kept is None else kept, self.client)

    async def get_tools(self: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        # The list may come from a cache or from `tools=`, and so not by way of the client.
        offered, listed, found = {}, [], await definitions(self)
        tools = await base.get_tools(self, *args, **kwargs)
        for name, tool in tools.items():
            entries = None if found is None else found.get(name, ())
            listed.append(ListedTool(name, tool.tool_def.parameters_json_schema, (), entries))
        for (name, tool), schema in zip(tools.items(), outbound.offer(listed), strict=True):
            if schema is not None:
                definition = replace(tool.tool_def, parameters_json_schema=schema)
                offered[name] = replace(tool, tool_def=definition)
        return offered

    async def call_tool(self: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return await base.call_tool(self, *args, **kwargs)
        except errors.ModelRetry as retry:
            # Retries are rationed, and a second refusal in a row would end the run.
            if retry.message.startswith("Policy violation"):
                raise failed(retry.message) from None
            raise

    need(toolset, "_cached_tools")
    need(toolset, "_cached_resources")
    need(toolset, "_cached_prompts")
    need(toolset, "_kept_tools")
    wrap.once(need(toolset, "client"), guard_fastmcp_client)
    extend(
        toolset,
        _build_client=build_client,
        list_tools=list_tools,
        list_resources=uncached("list_resources", "_cached_resources", "resource"),
        list_prompts=uncached("list_prompts", "_cached_prompts", "prompt"),
        get_tools=get_tools,
        call_tool=call_tool,
    )
