"""Strict parsing of what a client sent. It refuses whatever a server might read as another message
than the one that was judged. It knows no session and no policy."""

import json
import math
from collections.abc import Iterable

from .._adapters.protocol import ITEM_CALLS, ITEM_METHODS
from .transports.exact_numbers import Number, parse_constant, parse_float, parse_int
from .transports.messages import (
    INVALID_REQUEST,
    PARSE_ERROR,
    TOO_LARGE,
    Json,
    Payload,
    RequestId,
    each,
    error_response,
    id_at_either_end,
    is_id,
    is_message,
    part,
)

JUDGED = ("tools/call", "tools/list", *ITEM_CALLS)
"""The requests that the relay hands to the judge, whatever the policy says."""


class Rejected(Exception):
    """The message is not passed on, and `response` is the client's answer."""

    def __init__(self, request_id: RequestId | None, code: int, text: str) -> None:
        super().__init__(text)
        self.response = error_response(request_id, code, text)


def parse(data: bytes) -> Payload:
    reader = _Reader()
    try:
        payload: Payload = reader.decode(data.decode("utf-8-sig"))
    except (ValueError, RecursionError):
        raise Rejected(None, PARSE_ERROR, "the message cannot be read as JSON in UTF-8") from None
    if fault := _fault(payload, reader):
        # An error under the id of a response would be taken for an answer to the client's request.
        request_id = part(payload).get("id")
        answerable = is_id(request_id) and not {"result", "error"} & part(payload).keys()
        raise Rejected(request_id if answerable else None, INVALID_REQUEST, fault)
    return payload


def too_large(start: bytes, end: bytes) -> Rejected:
    is_request = b'"method"' in start or b'"method"' in end
    return Rejected(
        id_at_either_end(start, end) if is_request else None, INVALID_REQUEST, TOO_LARGE
    )


class _Reader(json.JSONDecoder):
    """Notes what parsers do not agree on."""

    ambiguity: str | None = None

    def __init__(self) -> None:
        super().__init__(
            object_pairs_hook=self._object,
            parse_int=parse_int,
            parse_float=lambda text: self._finite(parse_float(text)),
            parse_constant=lambda text: self._finite(parse_constant(text)),
        )

    def _object(self, pairs: list[tuple[str, object]]) -> Json:
        value = dict(pairs)
        if len(value) < len(pairs):
            self.ambiguity = "a repeated key"
        return value

    def _finite(self, value: float | Number) -> float | Number:
        if not math.isfinite(value):
            self.ambiguity = "a number that is not finite"
        return value


def _fault(payload: Payload, reader: _Reader) -> str | None:
    if payload == []:
        return "the batch is empty"
    for message in each(payload):
        if misspelt := _misspelt(part(message), _MESSAGE_KEYS):
            return misspelt
        if not is_message(message):
            return "the message is no JSON-RPC request, notification or response"
        method = message.get("method", "")
        if misspelt := _misspelt([method], _METHODS):
            return misspelt
        for holder in _NAMING_AN_ITEM if method in ITEM_METHODS else ():
            if misspelt := _misspelt(part(message, "params", *holder), _ITEM_KEYS):
                return misspelt
        if method not in JUDGED:
            continue
        if isinstance(payload, list):
            return f"{method} cannot be part of a batch"
        if message.get("id") is None:
            return f"{method} needs an id"
        if not isinstance(message.get("params"), dict | None):
            return f"the params of {method} must be an object"
        if reader.ambiguity and method != "tools/list":
            return f"the call has {reader.ambiguity}"
        return _misspelt(part(message, "params"), _PARAMS_KEYS)
    return None


def _misspelt(words: Iterable[str], known: dict[str, str]) -> str | None:
    for word in words:
        meant = known.get(_folded(word), word)
        if meant != word:
            return f"{word[:40]!a} must be written {meant!r}"
    return None


def _folded(word: str) -> str:
    """As the most lenient server reads it: Go ignores case, and C ends a string at a NUL."""
    return word.partition("\0")[0].strip().upper().casefold()


def _by_folded(*words: str) -> dict[str, str]:
    return {_folded(word): word for word in words}


_METHODS = _by_folded(*JUDGED, *ITEM_METHODS)
_MESSAGE_KEYS = _by_folded("jsonrpc", "id", "method", "params", "result", "error")
_NAMING_AN_ITEM = (), ("ref",), ("notifications",)
_ITEM_KEYS = _by_folded("uri", "name", "type", "ref", "notifications", "resourceSubscriptions")
_PARAMS_KEYS = _by_folded(
    "name", "arguments", "_meta", "task", "requestState", "inputResponses", "cursor"
)
