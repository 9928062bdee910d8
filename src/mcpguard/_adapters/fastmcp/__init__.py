"""Guards FastMCP's servers."""
