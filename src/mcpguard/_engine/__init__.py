"""The life of a call. Nothing here knows a kind of rule, a protocol or a framework."""
