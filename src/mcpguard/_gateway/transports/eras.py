"""The two protocol eras: sessions that `initialize` opens, and, from 2026-07-28, requests that
each carry their own envelope in `_meta`."""

from ..._adapters.protocol import CAPABILITIES
from ..._adapters.wire import is_modern
from .messages import (
    METHOD_NOT_FOUND,
    UNSUPPORTED_VERSION,
    Json,
    Payload,
    is_request,
    method_of,
    own_id,
    own_request,
    part,
)

VERSION = "io.modelcontextprotocol/protocolVersion"
CLIENT_INFO = "io.modelcontextprotocol/clientInfo"

DISCOVER_SECONDS = 5.0
"""Some older servers never answer `server/discover`."""

_OURSELVES = {"name": "mcpguard", "version": "1"}
OWN_ENVELOPE: Json = {VERSION: "2026-07-28", CAPABILITIES: {}, CLIENT_INFO: _OURSELVES}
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
    """What makes this a request of the new era. Empty if it is not one."""
    meta = part(payload, "params", "_meta")
    if method_of(payload) == "initialize" or not is_modern(meta.get(VERSION)):
        return {}
    return {key: meta[key] for key in (VERSION, CAPABILITIES, CLIENT_INFO) if key in meta}


def own_discover() -> Json:
    return own_request("server/discover", {"_meta": OWN_ENVELOPE})


def offers_new_era(response: Json) -> bool:
    """Judged by the answer to `server/discover`."""
    offered = part(response, "result").get("supportedVersions")
    return any(map(is_modern, offered if isinstance(offered, list) else _supported(response)))


def refuses_old_era(response: Json) -> bool:
    """Judged by the answer to `initialize`."""
    code = part(response, "error").get("code")
    if code == UNSUPPORTED_VERSION:
        return all(map(is_modern, _supported(response)))
    return bool(code == METHOD_NOT_FOUND)


def _supported(response: Json) -> list[object]:
    versions = part(response, "error", "data").get("supported")
    return versions if isinstance(versions, list) else []
