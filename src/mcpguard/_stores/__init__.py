"""Counting: a `limits` strategy with token buckets and quotas. Nothing here knows MCP or rules."""
