"""Carries JSON-RPC to and from an MCP server, as plain data.

Nothing here knows of a policy. Nor does it import `mcp`, which would double the time to start, and
whose models drop what they do not know.
"""
