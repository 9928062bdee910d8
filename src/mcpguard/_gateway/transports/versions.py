"""The two kinds of protocol version. In the older ones, `initialize` opens a session. In the modern
ones, from 2026-07-28, each request says in its `_meta` who sends it; that part is its envelope."""

from .messages import Json, Payload, is_request, method_of, own_id, part

FIRST_MODERN = "2026-07-28"

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"

_OURSELVES = {"name": "mcpguard", "version": "1"}
OWN_ENVELOPE: Json = {VERSION: FIRST_MODERN, CAPABILITIES: {}, CLIENT_INFO: _OURSELVES}
OWN_HELLO: Json = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": _OURSELVES}


class Handshake:
    """What a client said to open its session, kept to open another in its name."""

    def __init__(self) -> None:
        self._initialize: Json | None = None
        self._initialized: Json | None = None

    def note(self, payload: Payload) -> None:
        if isinstance(payload, list):
            return
        if payload.get("method") == "initialize" and is_request(payload):
            self._initialize, self._initialized = payload, None
        elif payload.get("method") == "notifications/initialized":
            self._initialized = payload

    def replay(self, before: Payload) -> list[Json]:
        """What a new session must be sent before this message. The client has had its answer to
        `initialize`, so that goes under an id of ours."""
        if self._initialize is None or method_of(before) in ("initialize", "server/discover"):
            return []
        hello = {**self._initialize, "id": own_id()}
        return [hello] if self._initialized is None else [hello, self._initialized]


def envelope(payload: Payload) -> Json:
    """What makes this a modern request. Empty if it is not one."""
    meta = part(payload, "params", "_meta")
    if method_of(payload) == "initialize" or not is_modern(meta.get(VERSION)):
        return {}
    return {key: meta[key] for key in (VERSION, CAPABILITIES, CLIENT_INFO) if key in meta}


def is_modern(version: object) -> bool:
    return isinstance(version, str) and version >= FIRST_MODERN
