"""Rules, and the plan they make for each tool. Nothing here knows MCP, a clock or a network."""
