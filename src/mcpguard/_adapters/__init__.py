"""The ways in to the engine. Only these modules know the MCP SDK or an agent framework."""
