"""One HTTP request of a client on its way to an HTTP server, and the response on its way back.

Status, protocol headers and event ids pass as they are, so the client and the server manage their
own session, and take up their own broken streams.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakValueDictionary

from .relay import Relay
from .reply import Reply
from .session import Road
from .transports.endpoint import LAST_EVENT, SESSION, Endpoint, Response
from .transports.eras import envelope
from .transports.headers import PROTOCOL_VERSION, mirrored
from .transports.messages import (
    INTERNAL_ERROR,
    Payload,
    RequestId,
    Tasks,
    Unreachable,
    cancelled_id,
    decode,
    error_response,
    request_ids,
    response_ids,
)

RESUME_SECONDS = 300.0

OnResponse = Callable[[Response, bytes], Awaitable[bool]]
"""Sees the server's response, and its body unless that is a stream, before the client does. If it
returns False, it has given the session another endpoint, and the request is sent again."""

_FROM_CLIENT = ("mcp-", "accept", LAST_EVENT)
_FROM_SERVER = ("mcp-", "allow", "cache-control", "content-type", "retry-after", "x-accel-")


@dataclass(eq=False)
class HttpSession:
    relay: Relay
    endpoint: Endpoint
    name: str | None = None
    """Its `Mcp-Session-Id`. None if it lasts for one request."""
    known_to_server: bool = False
    """If the server keeps no sessions we name one, so that the client's answers find their way."""
    listeners: list[Reply] = field(default_factory=list)
    """The streams that the client has opened for what comes unasked."""
    owed_after: WeakValueDictionary[str, set[RequestId]] = field(
        default_factory=WeakValueDictionary
    )
    """By an event's id, the answers that its stream still owes. An entry ends with its passages."""
    tasks: Tasks = field(default_factory=Tasks)

    async def close(self) -> None:
        await self.relay.close()
        await self.tasks.cancel()


class Passage:
    def __init__(
        self,
        session: HttpSession,
        headers: dict[str, str],
        reply: Reply,
        safe: Callable[[str], str],
        on_response: OnResponse,
    ) -> None:
        self.session, self.reply = session, reply
        self._safe, self._on_response = safe, on_response
        self._headers = {
            name: value
            for name, value in headers.items()
            if name.startswith(_FROM_CLIENT) and not name.startswith("accept-")
        }
        if not session.known_to_server:
            self._headers.pop(SESSION, None)
        self._payload: Payload = []
        self._forwarding: asyncio.Task[None] | None = None
        self._resumable = False
        self._owed = session.owed_after.get(headers.get(LAST_EVENT, ""), set())
        """The requests that this stream has yet to answer. Those that resume it share the set."""

    async def post(self, payload: Payload, size: int) -> None:
        """Raises Rejected."""
        relay, requests = self.session.relay, request_ids(payload)
        self._payload, self._owed = payload, set(requests)
        await relay.from_client(payload, size, Road(self._to_server, self.reply.deliver))
        if requests:
            await relay.judged(requests[0])
        if self._forwarding is not None:
            await asyncio.wait([self._forwarding])
        await self.reply.whole(202)

    async def other(self, method: str) -> None:
        """A GET or a DELETE."""
        self._forwarding = self.session.tasks.start(self._forward(method, None))
        await asyncio.wait([self._forwarding])

    def client_left(self) -> None:
        """In the old era that cancels nothing. The client may come back for the rest of the stream
        if it can, and otherwise the call is seen to its end."""
        requests = request_ids(self._payload)
        if self.session.name is None:
            for request_id in requests:
                self.session.relay.cancel(request_id)
        elif requests and not self._resumable:
            return
        if self._forwarding is not None:
            self._forwarding.cancel()

    async def _to_server(self, payload: Payload) -> None:
        if self._forwarding is None and self._is_the_clients(payload):
            self._forwarding = self.session.tasks.start(self._forward("POST", payload))
        elif cancelled_id(payload) is not None and self.session.name is None:
            if self._forwarding is not None:  # with no session, to hang up is to cancel
                self._forwarding.cancel()
        else:
            self.session.tasks.start(self._send_own(payload))

    def _is_the_clients(self, payload: Payload) -> bool:
        return request_ids(payload) == request_ids(self._payload)

    async def _forward(self, method: str, payload: Payload | None) -> None:
        requests = request_ids(payload or [])
        try:
            await self._exchange(method, payload)
            cause = "it closed the stream without an answer"
        except Unreachable as error:
            cause = self._safe(str(error))
            if not requests:
                self.reply.status = 502
                await self.reply.deliver(error_response(None, INTERNAL_ERROR, cause))
        finally:
            unanswered = [request_id for request_id in requests if request_id in self._owed]
            if self._resumable and unanswered:
                self.session.tasks.start(self._expire(unanswered))
        if not self._resumable:
            for request_id in unanswered:
                await self.session.relay.fail(request_id, cause, self.reply.deliver)
                await self.session.relay.judged(request_id)
        await self.reply.whole(202)

    async def _exchange(self, method: str, payload: Payload | None) -> None:
        async with self.session.endpoint.request(method, self._headers, payload) as response:
            streams = response.streams and response.status == 200
            body = b"" if streams else await response.body()
            self.reply.status = response.status
            for name, value in response.headers.items():
                if name.startswith(_FROM_SERVER):
                    self.reply.headers[name] = value
            go_on = await self._on_response(response, body)
            if go_on and streams:
                await self._pass_events(response, listens=payload is None)
            elif go_on:
                await self._pass_body(response, body, request_ids(payload or []))
        if not go_on:
            self.reply.headers.clear()
            await self._exchange(method, payload)

    async def _pass_body(self, response: Response, body: bytes, requests: list[RequestId]) -> None:
        payload = decode(body)
        if payload is not None and set(response_ids(payload)) & set(requests):
            return await self._hear(payload, [])
        if requests and response.status < 300:
            self.reply.status = 200
            raise Unreachable("its answer is not a valid MCP message")
        if self.reply.streams:
            raise Unreachable(str(response))
        # No answer to a request, but a word about the HTTP exchange, which is the client's to read.
        # Its body may be a stack trace, though, which no rule on results would see.
        unjudged = _has_result(payload) or any(map(self.session.relay.is_watched, self._owed))
        await self.reply.whole(response.status, b"" if unjudged else body)

    async def _pass_events(self, response: Response, *, listens: bool) -> None:
        await self.reply.begin_stream()
        with contextlib.ExitStack() as stack:
            if listens:
                self.session.listeners.append(self.reply)
                stack.callback(self.session.listeners.remove, self.reply)
            async for event in response.events():
                event_id = event.get(b"id")
                if event_id and self._owed and self.session.name is not None:
                    self._resumable = True
                    self.session.owed_after[event_id.strip()] = self._owed
                if (payload := decode(event.data)) is not None:
                    await self._hear(payload, event.fields)
                elif event_id:  # it only marks a place from which to resume
                    await self.reply.event([*event.fields, b"data: "])
                elif event.fields and not event.data:
                    await self.reply.event(event.fields)

    async def _hear(self, payload: Payload, fields: list[bytes]) -> None:
        relay = self.session.relay
        answered = set(response_ids(payload))
        repeats = set(filter(self._is_repeat, answered))
        self._owed.difference_update(answered)
        await relay.from_server(payload, partial(self.reply.deliver, fields=fields), repeats)
        for request_id in answered - repeats:
            await relay.judged(request_id)  # the stream must not end before the result is on it

    def _is_repeat(self, request_id: RequestId | None) -> bool:
        """A server replays old answers for whoever resumes a stream. If the client has used the id
        again, such an answer would be judged by the rules of the new request, or by none."""
        if request_id in self._owed:
            return False
        return LAST_EVENT in self._headers or request_id in request_ids(self._payload)

    async def _expire(self, requests: list[RequestId]) -> None:
        """Give up on a client that does not come back for its answers."""
        relay = self.session.relay
        while True:
            try:
                return await asyncio.wait_for(relay.settled(requests), RESUME_SECONDS)
            except TimeoutError:
                if not self.session.listeners:
                    break
        for request_id in requests:
            relay.cancel(request_id)

    async def _send_own(self, message: Payload) -> None:
        """A request or a cancellation of the gateway's, whose response is not for the client."""
        kept = (SESSION, PROTOCOL_VERSION)
        headers = {name: value for name, value in self._headers.items() if name in kept}
        if isinstance(message, dict) and envelope(message):
            headers = mirrored(message, {})
        relay, cause = self.session.relay, "its answer is not a valid MCP message"
        try:
            async with self.session.endpoint.request("POST", headers, message) as response:
                if response.streams:
                    async for event in response.events():
                        await self._hear_own(event.data)
                else:
                    await self._hear_own(await response.body())
        except Unreachable as error:
            cause = self._safe(str(error))
        for request_id in request_ids(message):
            await relay.fail(request_id, cause, self.reply.deliver)

    async def _hear_own(self, data: bytes) -> None:
        payload = decode(data)
        if payload is not None and None not in response_ids(payload):
            await self.session.relay.from_server(payload, self.reply.deliver)


def _has_result(payload: Payload | None) -> bool:
    return isinstance(payload, list) or (payload is not None and "result" in payload)
