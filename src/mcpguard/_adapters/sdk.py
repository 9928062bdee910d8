"""Tells the two major versions of the MCP SDK apart."""

from mcp import types

MCP2 = "is_error" in types.CallToolResult.model_fields
