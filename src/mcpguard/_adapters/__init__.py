"""Picks the adapter for a target by its type. No framework is imported here: the user who holds
one of its objects has done that."""

import importlib
import sys
from typing import Any

from .wrapping import Wrap

# Where the class lives, its name, and the module and function that guard it.
_ADAPTERS = (
    ("mcp.client.session", "ClientSession", "client.session", "guard_session"),
    ("mcp.client.client", "Client", "client.clients", "guard_client"),
    ("mcp.client.session_group", "ClientSessionGroup", "client.clients", "guard_group"),
    ("mcp.server.lowlevel.server", "Server", "server.sdk_servers", "guard_lowlevel"),
    ("mcp.server.mcpserver", "MCPServer", "server.sdk_servers", "guard_server"),
    ("mcp.server.fastmcp.server", "FastMCP", "server.sdk_servers", "guard_server"),
    ("fastmcp.client.client", "Client", "client.clients", "guard_fastmcp_client"),
    ("fastmcp.server.server", "FastMCP", "fastmcp.server", "guard_server"),
    ("agents.mcp.server", "MCPServer", "frameworks.openai_agents", "guard_server"),
    ("pydantic_ai.mcp", "MCPToolset", "frameworks.pydantic_ai", "guard_toolset"),
    (
        "langchain_mcp_adapters.client",
        "MultiServerMCPClient",
        "frameworks.langchain",
        "guard_client",
    ),
    ("google.adk.tools.mcp_tool.mcp_toolset", "McpToolset", "frameworks.adk", "guard_toolset"),
    ("claude_agent_sdk.types", "ClaudeAgentOptions", "frameworks.claude", "guard_options"),
)


def wrap(target: Any, options: Wrap) -> None:
    if isinstance(target, dict) and target.get("type") == "sdk":  # from create_sdk_mcp_server
        target = target.get("instance")
    for home, name, module, function in _ADAPTERS:
        if isinstance(target, getattr(sys.modules.get(home), name, ())):
            adapter = importlib.import_module(f".{module}", __name__)
            options.once(target, getattr(adapter, function))
            return
    supported = ", ".join(f"{home}.{name}" for home, name, _, _ in _ADAPTERS)
    raise TypeError(f"cannot guard this {type(target).__name__}; wrap takes {supported}")


__all__ = ["Wrap", "wrap"]
