"""One stdio server for the requests that come without a session, from any number of clients.

Clients choose their own ids and progress tokens, so the server gets an alias for each. Whatever
comes back under no alias could be meant for anybody, and is given to nobody.
"""

import time
from dataclasses import dataclass

from .interfaces import LIST_SECONDS, Channel, Connect, Listener, Server
from .messages import (
    LIST_CHANGED,
    METHOD_NOT_FOUND,
    Json,
    Payload,
    RequestId,
    cancellation,
    cancelled_id,
    each,
    error_response,
    is_id,
    is_request,
    own_id,
    part,
    progress_token,
    with_part,
)
from .versions import SUBSCRIPTION


@dataclass
class _Request:
    client: "_Client"
    id: RequestId
    token: object


class SharedProcess(Listener):
    def __init__(self, connect: Connect) -> None:
        self.server = connect(self)
        self.requests: dict[object, _Request] = {}
        """Those that are open, by their aliases."""
        self.changed_at = 0.0

    def connect(self, listener: Listener) -> Server:
        return _Client(self, listener)

    async def receive(self, payload: Payload, channel: Channel | None) -> None:
        for message in each(payload):
            if is_request(message):
                text = "a request without a session has no client to ask"
                await self.server.send(error_response(message["id"], METHOD_NOT_FOUND, text))
            elif "method" in message:
                await self._notify(message)
            elif request := self.requests.pop(message.get("id"), None):
                response = _own_subscription({**message, "id": request.id}, "result", request)
                await request.client.listener.receive(response, None)

    async def fail(self, request_id: RequestId, cause: str) -> None:
        if request := self.requests.pop(request_id, None):
            await request.client.listener.fail(request.id, cause)

    async def session_lost(self, cause: str) -> None:
        self.changed_at = time.monotonic()

    async def _notify(self, message: Json) -> None:
        if message["method"] == LIST_CHANGED:
            self.changed_at = time.monotonic()
        if (cancelled := cancelled_id(message)) is not None:
            return await self.fail(cancelled, "it has cancelled the request")
        token = progress_token(message)
        alias = part(message, "params", "_meta").get(SUBSCRIPTION, token)
        if is_id(alias) and (request := self.requests.get(alias)):
            if token == alias:
                message = with_part(message, "params", progressToken=request.token)
            message = _own_subscription(message, "params", request)
            await request.client.listener.receive(message, None)


class _Client(Server):
    """One client's view of the shared process."""

    def __init__(self, shared: SharedProcess, listener: Listener) -> None:
        self._shared, self.listener = shared, listener
        self._aliases: dict[RequestId, str] = {}

    async def send(self, payload: Payload, channel: Channel | None = None) -> None:
        for message in each(payload):
            if is_request(message):
                await self._shared.server.send(self._aliased(message))
            elif (cancelled := cancelled_id(message)) is not None:
                await self._cancel(cancelled)
            elif "method" in message:
                await self._shared.server.send(message)

    def lists_stale_before(self) -> float:
        return max(self._shared.changed_at, time.monotonic() - LIST_SECONDS)

    async def close(self, patience: float) -> None:
        for request_id in self._aliases:
            await self._cancel(request_id)

    def _aliased(self, request: Json) -> Json:
        alias = self._aliases[request["id"]] = own_id()
        token = progress_token(request)
        self._shared.requests[alias] = _Request(self, request["id"], token)
        if token is not None:
            request = with_part(request, "params", "_meta", progressToken=alias)
        return {**request, "id": alias}

    async def _cancel(self, request_id: RequestId) -> None:
        alias = self._aliases.get(request_id, "")
        if alias in self._shared.requests:
            await self._shared.server.send(cancellation(alias))
            self._shared.requests.pop(alias, None)


def _own_subscription(message: Json, key: str, request: _Request) -> Json:
    """A subscription is named by the id of the request that opened it."""
    if SUBSCRIPTION not in part(message, key, "_meta"):
        return message
    return with_part(message, key, "_meta", **{SUBSCRIPTION: request.id})
