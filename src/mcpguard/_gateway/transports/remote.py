"""One session with a Streamable HTTP server. It sets the headers, resumes the streams that break,
and opens another session when the server has forgotten this one."""

import asyncio
import contextlib
import math
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from .endpoint import Endpoint, Pace, Response, TooLarge
from .headers import EVENT_STREAM, LAST_EVENT, PROTOCOL_VERSION, SESSION, mirrored
from .interfaces import LIST_SECONDS, Channel, Listener, Say, Server, Tasks, Unreachable
from .messages import (
    INVALID_REQUEST,
    NOT_MCP,
    Json,
    Payload,
    RequestId,
    cancelled_id,
    each,
    method_of,
    own_request,
    part,
    request_ids,
    response_ids,
)
from .versions import Handshake, envelope

_IN_ORDER_SECONDS = 2.0
_LINGER_SECONDS = 1.0
_LATE_ANSWER_SECONDS = 2.0
_LONGEST_PAUSE = 30.0
_RESUME_TRIES = 5
_TRANSPORT_ERRORS = (None, INVALID_REQUEST, -32000, -32001)
"""The codes with which the SDKs turn a request away before any handler has seen it."""

_CLOSED = "it closed the stream without an answer"
_OLD_SSE = (
    "if this is the old SSE transport, which is not supported, give the server's Streamable HTTP "
    "URL, which often ends in /mcp"
)


class _SessionLost(Unreachable):
    """The server no longer knows the session, so it has not acted on the message."""


@dataclass
class _Stream:
    """What is owed on one stream of events, and where to resume it if it breaks."""

    deliver: Callable[[Payload, Channel | None], Awaitable[None]]
    channel: Channel | None = None
    unanswered: set[RequestId] = field(default_factory=set)
    last_event: str = ""
    pause: float = 1.0
    events: int = 0


class Remote(Server):
    def __init__(self, endpoint: Endpoint, listener: Listener, say: Say) -> None:
        self._endpoint, self._listener, self._say = endpoint, listener, say
        self._pace = Pace(listener.drain)
        self._session: dict[str, str] = {}
        """The headers of the session. Another session is another object."""
        self._handshake = Handshake()
        self._renewing = asyncio.Lock()
        self._tasks = Tasks()
        self._posts: dict[asyncio.Task[None], _Stream] = {}
        self._modern = self._initialized = self._wants_to_listen = False
        self._listening: asyncio.Task[None] | None = None
        self._listening_since = math.inf
        self._last_gap = -math.inf
        """When the latest gap in our listening ended. It is infinite while one lasts."""

    async def start(self) -> None:
        # This is no message, and so no part of the session. Any answer shows that it is there.
        async with self._endpoint.request("OPTIONS", {}, self._pace) as response:
            if response.status in (502, 503, 504):
                raise Unreachable(str(response))

    async def send(self, payload: Payload, channel: Channel | None = None) -> None:
        self._handshake.note(payload)
        requests = request_ids(payload)
        if requests:
            self._modern = bool(envelope(payload))
        if (cancelled := cancelled_id(payload)) is not None:
            self._hang_up(cancelled)
            if self._modern:  # there, to hang up is to cancel
                return
        stream = _Stream(self._listener.receive, channel, set(requests))
        post = self._tasks.start(self._carry(payload, stream))
        self._posts[post] = stream
        post.add_done_callback(self._posts.pop)
        if not requests:  # the next request must not overtake `notifications/initialized`
            await asyncio.wait([post], timeout=_IN_ORDER_SECONDS)

    def listen(self, wanted: bool) -> None:
        self._wants_to_listen = wanted
        if self._listening is not None:
            self._listening.cancel()
        self._end_gap(listening=False)
        if wanted and self._initialized:
            self._listening = self._tasks.start(self._keep_listening())

    def lists_stale_before(self) -> float:
        return max(self._last_gap, min(self._listening_since, time.monotonic() - LIST_SECONDS))

    async def close(self, patience: float) -> None:
        # A response that is read to its end leaves a connection that can be used again.
        if patience and (ending := [p for p, s in self._posts.items() if not s.unanswered]):
            await asyncio.wait(ending, timeout=_LINGER_SECONDS)
        await self._tasks.cancel()
        if SESSION in self._session:
            with contextlib.suppress(Unreachable, TimeoutError):
                async with asyncio.timeout(max(patience, 1)):
                    async with self._endpoint.request("DELETE", self._session, self._pace):
                        pass

    def _hang_up(self, request_id: RequestId) -> None:
        """A server that is told of a cancellation gets a moment in which to answer, since that
        frees the call's slot."""
        delay = 0 if self._modern else _LATE_ANSWER_SECONDS
        for post, stream in self._posts.items():
            if stream.unanswered == {request_id}:
                asyncio.get_running_loop().call_later(delay, post.cancel)

    async def _carry(self, payload: Payload, stream: _Stream) -> None:
        try:
            async with self._renewing:
                session = self._session
            try:
                await self._post(payload, stream, session)
            except _SessionLost:
                if not stream.unanswered:  # it was meant for the session that has gone
                    return
                await self._renew(session, payload)
                for request_id in list(stream.unanswered):
                    await self._listener.check_resend(request_id)
                await self._post(payload, stream, self._session)
        except Unreachable as error:
            if not request_ids(payload):
                self._say(f"passed over a message that the server did not take: {error}")
                if stream.channel is not None:
                    await stream.channel.begin(502, {}, streams=False)
            unanswered, stream.unanswered = stream.unanswered, set()
            for request_id in unanswered:
                await self._listener.fail(request_id, str(error))

    async def _renew(self, lost: dict[str, str], before: Payload) -> None:
        async def keep_from_client(payload: Payload, channel: Channel | None) -> None:
            if "error" in part(payload):
                raise Unreachable("it has forgotten the session, and did not accept another")
            if not response_ids(payload):
                await self._listener.receive(payload, None)

        async with self._renewing:
            if self._session is not lost:  # another request found out first
                return
            await self._listener.session_lost("it has forgotten the session")
            try:
                for message in self._handshake.replay(before):
                    stream = _Stream(keep_from_client, None, set(request_ids(message)))
                    await self._post(message, stream, self._session)
            except BaseException:  # the next request starts over, and joins no half-open session
                self._session = lost
                raise

    async def _post(self, payload: Payload, stream: _Stream, session: dict[str, str]) -> None:
        method = method_of(payload)
        headers = await self._headers(payload, stream.channel, session)
        try:
            async with self._endpoint.request("POST", headers, self._pace, payload) as response:
                body = None if response.streams else await response.message()
                if SESSION in headers and await self._is_lost(response, body, session):
                    raise _SessionLost(str(response))
                if stream.channel is not None:
                    status, streams = response.status, response.streams and bool(stream.unanswered)
                    await stream.channel.begin(status, response.headers, streams=streams)
                if method == "initialize" and response.status < 300:
                    self._open(response, stream)
                if not response.streams:
                    await self._read_body(response, body, stream, method)
                elif stream.unanswered:
                    await self._read_events(response, stream, set(stream.unanswered))
        except TooLarge:
            raise
        except Unreachable:
            if not stream.last_event:  # with one, the stream was cut, and is resumed below
                raise
        else:
            if stream.unanswered and stream.channel is not None:
                await stream.channel.pause()
        if method == "notifications/initialized":
            self._initialized = True
            self.listen(self._wants_to_listen)
        await self._resume(stream, self._session if method == "initialize" else session)

    async def _headers(
        self, payload: Payload, channel: Channel | None, session: dict[str, str]
    ) -> dict[str, str]:
        given = None if channel is None else channel.headers
        if isinstance(payload, list) or not envelope(payload) or "method" not in payload:
            return {**({} if method_of(payload) == "initialize" else session), **(given or {})}
        if given is not None:  # the server must see any mistakes in them, as it would without us
            return dict(given)
        is_call = payload["method"] == "tools/call"
        return mirrored(payload, await self._listener.schema_for(payload) if is_call else {})

    async def _is_lost(
        self, response: Response, body: Payload | None, session: dict[str, str]
    ) -> bool:
        """The protocol says 404, but many servers say 400, as they do to any bad request. So a 400
        counts only if a ping in that session is turned away too."""
        if response.status != 400 or not _is_turned_away(response, body):
            return response.status == 404
        ping = own_request("ping", {})
        async with self._endpoint.request("POST", session, self._pace, ping) as answer:
            return not answer.streams and _is_turned_away(answer, await answer.message())

    def _open(self, response: Response, stream: _Stream) -> None:
        """Take the session's id from this response, and its version from the answer to come."""
        session = {SESSION: response.headers[SESSION]} if SESSION in response.headers else {}
        self._session, deliver = session, stream.deliver

        async def note_version(payload: Payload, channel: Channel | None) -> None:
            version = part(payload, "result").get("protocolVersion")
            if isinstance(version, str) and version.isascii():
                session[PROTOCOL_VERSION] = version
            await deliver(payload, channel)

        stream.deliver = note_version

    async def _read_body(
        self, response: Response, body: Payload | None, stream: _Stream, method: str | None
    ) -> None:
        opens = method in ("initialize", "server/discover")
        is_old_sse = response.status == 405 or self._endpoint.url.path.rstrip("/").endswith("/sse")
        if opens and response.status in (404, 405) and is_old_sse:
            raise Unreachable(f"{response}; {_OLD_SSE}")
        if body is not None and stream.unanswered and not (opens and response.status == 403):
            # An error may come before the id was read. It still answers this POST.
            if isinstance(body, dict) and "error" in body and len(stream.unanswered) == 1:
                body = {**body, "id": next(iter(stream.unanswered))}
            stream.unanswered.difference_update(response_ids(body))
            await stream.deliver(body, stream.channel)
        if stream.unanswered or (response.status >= 300 and body is None):
            raise Unreachable(str(response) if response.status >= 300 else NOT_MCP)

    async def _read_events(
        self, response: Response, stream: _Stream, posted: set[RequestId] | None = None
    ) -> None:
        """`posted` has the requests of the POST that this answers. It is None for a GET."""

        def is_replayed(message: Json) -> bool:
            """If the client has used an id again, an old answer would pass for the new one's."""
            if "method" in message or message.get("id") in stream.unanswered:
                return False
            return posted is None or message.get("id") in posted

        owed = bool(stream.unanswered)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None) as deadline:
                async for event, payload in response.events():
                    stream.events += 1
                    stream.last_event = event.id or stream.last_event
                    if event.retry is not None:
                        stream.pause = max(min(event.retry, _LONGEST_PAUSE * 1000) / 1000, 0.01)
                    if payload is None and event.data:
                        self._say("passed over an event of the server's that is no JSON-RPC")
                    elif payload is None and event.id and stream.channel is not None:
                        await stream.channel.mark(event.id, event.retry)
                    elif payload is not None and not any(map(is_replayed, each(payload))):
                        stream.unanswered.difference_update(response_ids(payload))
                        await stream.deliver(payload, stream.channel)
                    if owed and not stream.unanswered and deadline.when() is None:
                        deadline.reschedule(asyncio.get_running_loop().time() + _LINGER_SECONDS)

    async def _resume(self, stream: _Stream, session: dict[str, str]) -> None:
        """Read the rest of a response's stream. The request itself is never sent again."""
        failures = 0
        while stream.unanswered:
            if not stream.last_event:
                raise Unreachable(_CLOSED)
            await asyncio.sleep(stream.pause * 2**failures)
            events = stream.events
            try:
                async with self._get(stream, session) as response:
                    if not response.streams:
                        if response.status not in (409, 429) and response.status < 500:
                            failures = _RESUME_TRIES
                        raise Unreachable(str(response))
                    await self._read_events(response, stream)
                failures = 0
            except Unreachable as error:
                failures = 0 if stream.events > events else failures + 1
                if isinstance(error, TooLarge) or failures >= _RESUME_TRIES:
                    raise Unreachable(f"{_CLOSED}, and it could not be resumed: {error}") from None

    async def _keep_listening(self) -> None:
        """Read what belongs to no request, until the server says that it has no such stream."""
        stream, failures = _Stream(self._listener.receive), 0
        while True:
            failures += 1
            with contextlib.suppress(Unreachable):
                async with self._get(stream, self._session) as response:
                    if response.status == 405:
                        return self._end_gap(listening=False)
                    if response.streams:
                        failures = 0
                        self._end_gap(listening=True)
                        await self._read_events(response, stream)
                    else:  # it may have forgotten that event
                        stream.last_event = ""
            self._last_gap = math.inf
            await asyncio.sleep(min(max(stream.pause, 0.1) * 2 ** min(failures, 9), _LONGEST_PAUSE))

    def _end_gap(self, *, listening: bool) -> None:
        now = time.monotonic()
        self._listening_since = now if listening else math.inf
        self._last_gap = min(self._last_gap, now)

    def _get(
        self, stream: _Stream, session: dict[str, str]
    ) -> contextlib.AbstractAsyncContextManager[Response]:
        headers = {**session, "accept": EVENT_STREAM}
        if stream.last_event:
            headers[LAST_EVENT] = stream.last_event.encode().decode("latin-1")
        return self._endpoint.request("GET", headers, self._pace)


def _is_turned_away(response: Response, body: Payload | None) -> bool:
    code = part(body, "error").get("code")
    return (
        response.status in (400, 404) and code in _TRANSPORT_ERRORS and "result" not in part(body)
    )
