"""Where counts live: one protocol and its implementations. Nothing here knows MCP or rules."""
