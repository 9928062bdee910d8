"""JSON-RPC messages as plain data: their kinds, their parts and their bytes."""

import json
import re
import secrets
from typing import Any, TypeGuard

from .exact_numbers import Number, dumps, parse_constant, parse_float, parse_int

Json = dict[str, Any]
Payload = Json | list[Json]
"""One message, or a batch."""
RequestId = str | int | float | Number

MAX_MESSAGE = 64 * 2**20
TOO_LARGE = f"a message is larger than {MAX_MESSAGE // 2**20} MiB"
NOT_MCP = "its answer is not a valid MCP message"

LIST_CHANGED = "notifications/tools/list_changed"

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INTERNAL_ERROR = -32603

_ID = rb'"id"\s*:\s*(-?\d{1,20}|"[\w .:/-]{0,200}")'
_ID_FIRST = re.compile(
    rb'\s*\{\s*(?:"(?:jsonrpc|method)"\s*:\s*"[^"\\]*"\s*,\s*)*' + _ID + rb"\s*,"
)
_ID_LAST = re.compile(rb",\s*" + _ID + rb'\s*(?:,\s*"jsonrpc"\s*:\s*"2\.0"\s*)?\}\s*$')
_decode = json.JSONDecoder(
    parse_float=parse_float, parse_int=parse_int, parse_constant=parse_constant
).decode


class RpcError(Exception):
    """A request ended in an error. `error` is the JSON-RPC error object."""

    def __init__(self, error: Json) -> None:
        super().__init__(error.get("message"))
        self.error = error


def encode(payload: Payload) -> bytes:
    """ASCII on one line, which no peer can split or decode in another way."""
    return dumps(payload).encode()


def decode(text: str) -> Payload | None:
    """What a server wrote, or None if that is not JSON-RPC."""
    try:
        payload: Payload = _decode(text.removeprefix("\ufeff"))
    except (ValueError, RecursionError):
        return None
    return payload if payload and all(map(is_message, each(payload))) else None


def id_at_either_end(start: bytes, end: bytes) -> RequestId | None:
    """The id of a message that cannot be read, if it stands at either end, where SDKs put it."""
    match = _ID_FIRST.match(start[:512]) or _ID_LAST.search(end[-512:])
    if match is None:
        return None
    text = match[1].decode()
    return text[1:-1] if text.startswith('"') else int(text)


def each(payload: Payload) -> list[Json]:
    return payload if isinstance(payload, list) else [payload]


def is_id(value: object) -> TypeGuard[RequestId]:
    return isinstance(value, RequestId) and not isinstance(value, bool)


def is_message(value: object) -> bool:
    if not isinstance(value, dict) or not (value.get("id") is None or is_id(value["id"])):
        return False
    if "method" in value:
        return isinstance(value["method"], str)
    return "result" in value or "error" in value


def is_request(message: Json) -> bool:
    return "method" in message and message.get("id") is not None


def request_ids(payload: Payload) -> list[RequestId]:
    return [message["id"] for message in each(payload) if is_request(message)]


def response_ids(payload: Payload) -> list[RequestId | None]:
    return [message.get("id") for message in each(payload) if "method" not in message]


def method_of(payload: Payload) -> str | None:
    return payload.get("method") if isinstance(payload, dict) else None


def part(value: object, *keys: str) -> Json:
    """The object under these keys, or an empty one where a peer put anything else."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def with_part(value: Json, *keys: str, **members: object) -> Json:
    """A copy in which the object under these keys has these members too."""
    if not keys:
        return {**value, **members}
    return {**value, keys[0]: with_part(part(value, keys[0]), *keys[1:], **members)}


def progress_token(message: Json) -> object:
    """The token that a request offers for progress, or that a notification reports on."""
    if is_request(message):
        return part(message, "params", "_meta").get("progressToken")
    return part(message, "params").get("progressToken")


def cancelled_id(payload: Payload) -> RequestId | None:
    if method_of(payload) != "notifications/cancelled":
        return None
    request_id = part(payload, "params").get("requestId")
    return request_id if is_id(request_id) else None


def own_id() -> str:
    """An id that neither peer uses, or can guess."""
    return f"mcpguard-{secrets.token_hex(8)}"


def own_request(method: str, params: Json) -> Json:
    return {"jsonrpc": "2.0", "id": own_id(), "method": method, "params": params}


def notification(method: str, params: Json | None = None) -> Json:
    message: Json = {"jsonrpc": "2.0", "method": method}
    return message if params is None else {**message, "params": params}


def cancellation(request_id: RequestId) -> Json:
    return notification("notifications/cancelled", {"requestId": request_id})


def error_response(request_id: RequestId | None, code: int, text: str) -> Json:
    error = {"code": code, "message": f"mcpguard: {text}"}
    return {"jsonrpc": "2.0", "id": request_id, "error": error}


def result_of(response: Json) -> Json:
    """Raises RpcError for an error, and for a result that is no object."""
    if isinstance(response.get("error"), dict):
        raise RpcError(response["error"])
    result = response.get("result")
    if not isinstance(result, dict):
        text = "the server's answer is not a valid MCP message"
        raise RpcError(error_response(None, INTERNAL_ERROR, text)["error"])
    return result
