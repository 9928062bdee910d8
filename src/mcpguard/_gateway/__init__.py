"""The gateway: a relay between a client and a server that changes only what the guard must.

A front (`stdio` or `port`) reads the client's messages, and `parsing` refuses the ambiguous ones.
Each session has a `relay`, which every message passes in both directions. It reaches the server
through `transports`, and hands calls and lists to `judge`. Only `judge` and `catalog` know the
engine and the adapters.
"""
