"""A Streamable HTTP server, for a client that knows only a stream of messages: this keeps the
session, sets the headers, and takes up streams that break."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from .endpoint import EVENT_STREAM, LAST_EVENT, SESSION, Endpoint, Event, Response
from .eras import Handshake, envelope
from .headers import PROTOCOL_VERSION, mirrored
from .messages import (
    Listener,
    Payload,
    RequestId,
    Say,
    SchemaFor,
    Tasks,
    Unreachable,
    cancelled_id,
    decode,
    method_of,
    part,
    request_ids,
    response_ids,
)

_IN_ORDER_SECONDS = 2.0
_LINGER_SECONDS = 1.0
_LONGEST_PAUSE = 30.0


class _Expired(Unreachable):
    """The server no longer knows the session, so it has not acted on the message."""


@dataclass
class _Stream:
    """What is owed on one stream of events, and where to take it up if it breaks."""

    deliver: Callable[[Payload], Awaitable[None]]
    unanswered: set[RequestId] = field(default_factory=set)
    last_event: str | None = None
    pause: float = 1.0

    def note(self, event: Event) -> None:
        self.last_event = event.get(b"id") or self.last_event
        retry = event.get(b"retry") or ""
        if retry.isdecimal() and len(retry) < 10:
            self.pause = int(retry) / 1000


class Remote:
    """A `Server`."""

    def __init__(
        self, endpoint: Endpoint, listener: Listener, say: Say, schema_for: SchemaFor | None = None
    ) -> None:
        self._endpoint, self._listener, self._say = endpoint, listener, say
        self._schema_for = schema_for
        self._session: dict[str, str] = {}
        """The headers of the session. Another session is another object."""
        self._handshake = Handshake()
        self._renewing = asyncio.Lock()
        self._tasks = Tasks()
        self._listening: asyncio.Task[None] | None = None
        self._modern = False
        self._posts: dict[RequestId | None, asyncio.Task[None]] = {}
        self._admitted = False

    async def start(self) -> None:
        # No message, and so no part of the client's session. Any answer shows that it is there.
        async with self._endpoint.request("OPTIONS", {}) as response:
            if response.status in (502, 503, 504):
                raise Unreachable(str(response))

    async def send(self, payload: Payload) -> None:
        self._handshake.note(payload)
        requests, cancelled = request_ids(payload), cancelled_id(payload)
        if requests:
            self._modern = bool(envelope(payload))
        if cancelled is not None and self._modern:  # in this era, to hang up is to cancel
            if cancelled in self._posts:
                self._posts[cancelled].cancel()
            return
        post = self._tasks.start(self._carry(payload))
        if requests:
            self._posts[requests[0]] = post
            post.add_done_callback(lambda _: self._forget(requests[0], post))
        else:  # the next request must not overtake `notifications/initialized`
            await asyncio.wait([post], timeout=_IN_ORDER_SECONDS)

    async def close(self, patience: float) -> None:
        await self._tasks.cancel()
        if SESSION in self._session:
            with contextlib.suppress(Unreachable, TimeoutError):
                async with asyncio.timeout(max(patience, 1)):
                    async with self._endpoint.request("DELETE", self._session):
                        pass
        await self._endpoint.close()

    def _forget(self, request_id: RequestId, post: asyncio.Task[None]) -> None:
        if self._posts.get(request_id) is post:  # the id may be in use again
            del self._posts[request_id]

    async def _carry(self, payload: Payload) -> None:
        stream = _Stream(self._listener.receive, set(request_ids(payload)))
        try:
            async with self._renewing:
                session = self._session
            try:
                await self._post(payload, stream, session)
            except _Expired:
                if not stream.unanswered:  # it was meant for the session that has gone
                    return
                await self._renew(session, payload)
                await self._post(payload, stream, self._session)
        except Unreachable as error:
            if not request_ids(payload):
                self._say(f"passed over a message that the server did not take: {error}")
            for request_id in stream.unanswered:
                await self._listener.fail(request_id, str(error))

    async def _renew(self, expired: dict[str, str], before: Payload) -> None:
        async def keep_from_client(payload: Payload) -> None:
            if not response_ids(payload):
                await self._listener.receive(payload)

        async with self._renewing:
            if self._session is not expired:  # another request found out first
                return
            self._say("the server has forgotten the session; opening another")
            await self._listener.expired()
            for message in self._handshake.replay(before):
                stream = _Stream(keep_from_client, set(request_ids(message)))
                await self._post(message, stream, self._session)

    async def _post(self, payload: Payload, stream: _Stream, session: dict[str, str]) -> None:
        opens = method_of(payload) == "initialize"
        headers = {} if opens else await self._headers(payload, session)
        async with self._endpoint.request("POST", headers, payload) as response:
            if response.status == 404 and SESSION in headers:
                raise _Expired(str(response))
            if response.status in (401, 403) and not self._admitted:
                raise Unreachable(str(response))
            if response.status < 300:
                self._admitted = True
                if opens:
                    self._open(response, stream)
            await self._read(response, stream)
        if method_of(payload) == "notifications/initialized":
            self._listen()
        while stream.unanswered:
            await self._resume(stream)

    async def _headers(self, payload: Payload, session: dict[str, str]) -> dict[str, str]:
        if isinstance(payload, list) or "method" not in payload or not envelope(payload):
            return session
        if payload["method"] == "tools/call" and self._schema_for is not None:
            return mirrored(payload, await self._schema_for(payload))
        return mirrored(payload, {})

    def _open(self, response: Response, stream: _Stream) -> None:
        """Take the session's id from this response, and its version from the answer to come."""
        session = {SESSION: response.headers[SESSION]} if SESSION in response.headers else {}
        self._session, deliver = session, stream.deliver

        async def note_version(payload: Payload) -> None:
            version = part(payload, "result").get("protocolVersion")
            if isinstance(version, str) and version.isascii():
                session[PROTOCOL_VERSION] = version
            await deliver(payload)

        stream.deliver = note_version

    async def _read(self, response: Response, stream: _Stream) -> None:
        if response.streams and response.status < 300:
            return await self._read_events(response, stream)
        payload = decode(await response.body())
        if payload is not None and stream.unanswered:
            # An error may come before the id was read. It still answers this POST.
            if isinstance(payload, dict) and "error" in payload and len(stream.unanswered) == 1:
                payload = {**payload, "id": next(iter(stream.unanswered))}
            await self._hear(payload, stream)
        if response.status >= 300 and (payload is None or stream.unanswered):
            raise Unreachable(str(response))
        if stream.unanswered:
            raise Unreachable("its answer is not a valid MCP message")

    async def _read_events(self, response: Response, stream: _Stream) -> None:
        owed = bool(stream.unanswered)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                async for event in response.events():
                    stream.note(event)
                    if (payload := decode(event.data)) is not None:
                        await self._hear(payload, stream)
                    elif event.data:
                        self._say("passed over an event of the server's that is no JSON-RPC")
                    # A stream that is read to its end leaves a connection that can be used again.
                    if owed and not stream.unanswered and deadline.when() is None:
                        deadline.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)

    async def _hear(self, payload: Payload, stream: _Stream) -> None:
        stream.unanswered.difference_update(response_ids(payload))
        await stream.deliver(payload)

    async def _resume(self, stream: _Stream) -> None:
        if stream.last_event is None:
            raise Unreachable("it closed the stream without an answer")
        await asyncio.sleep(stream.pause)
        response = await self._get(stream)
        if not response.streams:
            raise Unreachable(f"it closed the stream without an answer, and then said {response}")

    async def _get(self, stream: _Stream) -> Response:
        headers = {**self._session, "accept": EVENT_STREAM}
        if stream.last_event is not None:
            headers[LAST_EVENT] = stream.last_event
        async with self._endpoint.request("GET", headers) as response:
            if response.streams:
                await self._read_events(response, stream)
        return response

    def _listen(self) -> None:
        if self._listening is not None:
            self._listening.cancel()
        self._listening = self._tasks.start(self._keep_listening())

    async def _keep_listening(self) -> None:
        """For what the server says unasked, until it shows that it has no such stream."""
        stream = _Stream(self._listener.receive)
        while True:
            try:
                response = await self._get(stream)
                if not response.streams and response.status < 502:
                    return
            except Unreachable:
                stream.pause = min(max(stream.pause, 0.5) * 2, _LONGEST_PAUSE)
            await asyncio.sleep(max(stream.pause, 0.1))
