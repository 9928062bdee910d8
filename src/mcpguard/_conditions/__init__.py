"""Paths, operators and schemas. Nothing here knows a rule, a clock or the network."""
