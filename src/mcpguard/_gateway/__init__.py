"""The gateway: a relay between a client and a server that changes nothing but the guard's verdicts.

A front (`stdio`, `port`) reads the client's messages, and `screen` refuses the ambiguous ones. A
`relay` for each session pairs requests with answers, and hands calls and lists to `judge`, the one
file that knows the engine. `proxy` stands in for a server that cannot be relayed to.
"""
