"""The protocol's HTTP headers, and those in which a modern request repeats parts of its body."""

import base64
import re
from collections.abc import Iterator

from .exact_numbers import Number, dumps
from .messages import Json, part
from .versions import VERSION, envelope

PROTOCOL_VERSION = "mcp-protocol-version"
SESSION = "mcp-session-id"
LAST_EVENT = "last-event-id"
EVENT_STREAM = "text/event-stream"

HEADER_MISMATCH = -32020

_NAMED_BY = {
    "tools/call": "name",
    "prompts/get": "name",
    "resources/read": "uri",
    **dict.fromkeys(("tasks/get", "tasks/update", "tasks/cancel"), "taskId"),
}
_ENCODED = re.compile(r"=\?base64\?(.*)\?=")
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)


def mirrored(request: Json, schema: Json) -> dict[str, str]:
    """The headers for a modern request. `schema` is that of the tool which it calls."""
    params = part(request, "params")
    values = {PROTOCOL_VERSION: envelope(request)[VERSION], "mcp-method": request["method"]}
    name = params.get(_NAMED_BY.get(request["method"], ""))
    if isinstance(name, str):
        values["mcp-name"] = name
    values.update(_arguments(schema, part(params, "arguments")))
    return {header: _encode(value) for header, value in values.items()}


def contradiction(message: Json, headers: dict[str, str]) -> str | None:
    """A header that names another method or tool than the body does. Only the body is judged."""
    method = message.get("method")
    if method is not None and headers.get("mcp-method", method) != method:
        return "Mcp-Method"
    name = part(message, "params").get(_NAMED_BY.get(method or "", ""))
    if method in _NAMED_BY and "mcp-name" in headers and _decode(headers["mcp-name"]) != name:
        return "Mcp-Name"
    return None


def _arguments(schema: Json, arguments: Json) -> Iterator[tuple[str, str]]:
    for name, value in arguments.items():
        declared = part(schema, "properties", name)
        token = declared.get("x-mcp-header")
        has_header = isinstance(token, str) and _TOKEN.fullmatch(token)
        if declared and isinstance(value, dict):
            yield from _arguments(declared, value)
        elif has_header and isinstance(value, str | int | float | Number):
            text = value if isinstance(value, str) else dumps(value)
            yield f"mcp-param-{token}".lower(), text


def _encode(value: str) -> str:
    plain = value.isascii() and value.isprintable() and value == value.strip()
    if plain and not _ENCODED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def _decode(value: str) -> str | None:
    encoded = _ENCODED.fullmatch(value)
    try:
        return base64.b64decode(encoded[1], validate=True).decode() if encoded else value
    except ValueError:
        return None
