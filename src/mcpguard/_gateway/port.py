"""Serves any number of clients over Streamable HTTP on loopback. It checks where a request comes
from, and finds its session. A request without a session has a relay for as long as it lasts."""

import asyncio
import contextlib
import secrets
import time
from collections import deque
from collections.abc import Callable

from . import parsing
from .catalog import Catalog, SharedPages
from .http_reply import AsgiMessage, AsgiReceive, AsgiSend, Backlog, Reply, Response
from .relay import Relay, Setup
from .target import is_loopback
from .transports.headers import HEADER_MISMATCH, LAST_EVENT, SESSION, contradiction
from .transports.interfaces import Channel, Connect, Tasks
from .transports.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    MAX_MESSAGE,
    Payload,
    each,
    error_response,
    method_of,
    part,
    request_ids,
    response_ids,
)
from .transports.shared_process import SharedProcess
from .transports.versions import envelope
from .web_server import WebServer

MAX_SESSIONS = 10_000
MAX_PROCESSES = 32
IDLE_SECONDS = 600.0
"""A session that has a process is ended when its client has had no request open for so long."""

_MAX_HELD = 100
_STALL_SECONDS = 10.0
_PATIENCE = 1.0


class _HttpSession(Channel):
    """As a channel, it takes the messages that belong to no request."""

    def __init__(self, setup: Setup, connect: Connect, catalog: Catalog) -> None:
        self.name = secrets.token_hex(16)
        self.backlog = Backlog()
        self.relay = Relay(setup, connect, self, catalog)
        self.open_requests, self.last_used = 0, time.monotonic()
        self._replies: list[Reply] = []
        self._stream: Response | None = None
        self._held: deque[Payload] = deque(maxlen=_MAX_HELD)

    async def send(self, payload: Payload) -> None:
        if response_ids(payload):  # the client no longer waits for it
            return
        replies = [reply.response for reply in reversed(self._replies) if reply.unanswered]
        for response in self._stream, *replies:
            if response is not None and not response.has_ended:
                return await response.message(payload)
        self._held.append(payload)

    async def drain(self) -> None:
        await self.backlog.has_room.wait()

    async def post(self, reply: Reply, payload: Payload, size: int) -> None:
        """A client that hangs up has cancelled nothing, so its call is seen to its end."""
        self._replies = [*(earlier for earlier in self._replies if earlier.unanswered), reply]
        try:
            await _relay(self.relay, reply, payload, size)
        except parsing.Rejected:
            reply.unanswered.clear()
            raise

    async def get(self, response: Response, event_id: str | None) -> None:
        for reply in self._replies:
            if event_id is not None and reply.event_id == event_id:
                await reply.resume(response)
                return await response.wait()
        await response.begin_stream()
        if event_id is not None:  # the reply to resume has ended, since only replies have event ids
            return await response.end()
        earlier, self._stream = self._stream, response
        self.relay.server.listen(True)
        try:
            if earlier is not None:
                await earlier.end()
            while self._held:
                await response.message(self._held.popleft())
            await response.wait()
        finally:
            if self._stream is response:
                self._stream = None
                self.relay.server.listen(False)

    async def close(self) -> None:
        await self.relay.close(_PATIENCE)
        for reply in self._replies:
            await reply.response.end(404)
        if self._stream is not None:
            await self._stream.end()


class PortFront:
    def __init__(self, setup: Setup, on_start: Callable[[], None], port: int) -> None:
        self._setup, self._on_start, self._port = setup, on_start, port
        self._has_processes = setup.target.url is None
        self._connect: Connect
        self._tasks = Tasks()
        self._pages = SharedPages()
        self._sessions: dict[str, _HttpSession] = {}
        self._closing: set[asyncio.Task[None]] = set()
        # For the requests without a session:
        self._relays: set[Relay] = set()
        self._catalog = Catalog(self._pages)
        self._backlog = Backlog(_STALL_SECONDS)
        self._shared: dict[bool, SharedProcess] = {}

    async def serve(self) -> None:
        """Until it is cancelled. Raises GatewayError if the server does not start."""
        target, say = self._setup.target, self._setup.say
        async with contextlib.AsyncExitStack() as stack:
            web_server = stack.enter_context(WebServer(self._handle, self._port))
            async with target.probe():
                pass
            self._connect = await stack.enter_async_context(target.reach(say, shared=True))
            stack.push_async_callback(self._close)
            if self._has_processes:
                self._tasks.start(self._end_idle_sessions())
            say(f"serving at {web_server.url}/mcp")
            self._on_start()
            await web_server.run_until_cancelled()

    async def announce_list_change(self) -> None:
        for relay in *self._relays, *(session.relay for session in self._sessions.values()):
            self._tasks.start(relay.announce_list_change())

    async def _handle(self, scope: AsgiMessage, receive: AsgiReceive, send: AsgiSend) -> None:
        response, headers = Response(receive, send, self._backlog), _headers(scope)
        if status := _turned_away(scope, headers):
            return await response.whole(status)
        try:
            if (body := await _body(receive)) is not None:
                await self._serve(scope["method"], headers, body, response)
        except parsing.Rejected as rejected:
            self._setup.say(f"refused a message: {rejected}")
            await response.whole(400, rejected.response)

    async def _serve(
        self, method: str, headers: dict[str, str], body: bytes, response: Response
    ) -> None:
        payload = _parse(body, headers) if method == "POST" else []
        opens = method_of(payload) == "initialize" and bool(request_ids(payload))
        if not opens and (SESSION not in headers or envelope(payload)):
            if payload:
                return await self._serve_alone(
                    Reply(response, payload, headers), payload, len(body)
                )
            response.headers["allow"] = "POST"
            return await response.whole(405)
        session = self._open_session() if opens else self._sessions.get(headers[SESSION])
        if session is None:
            status, code, text = _FULL if opens else _UNKNOWN
            return await response.whole(status, error_response(part(payload).get("id"), code, text))
        if method == "DELETE":
            await asyncio.wait([self._end(session)])
            return await response.whole(200)
        response.backlog, reply = session.backlog, Reply(response, payload, headers, session)
        if opens:
            response.headers[SESSION] = session.name
        session.open_requests += 1
        try:
            if opens and self._has_processes and self._closing:  # they count until they have ended
                await asyncio.wait(self._closing)
            if payload:
                await session.post(reply, payload, len(body))
            else:
                await session.get(response, headers.get(LAST_EVENT))
        finally:
            session.open_requests -= 1
            session.last_used = time.monotonic()
            if opens and not reply.has_succeeded and reply.event_id is None:
                self._end(session)

    async def _serve_alone(self, reply: Reply, payload: Payload, size: int) -> None:
        """Without a session, to hang up is to cancel."""
        connect = self._connect
        if self._has_processes:
            # A server may keep to the protocol version of its first request. So a stray request of
            # an older version must not reach the process that modern clients share.
            modern = bool(envelope(payload))
            if modern not in self._shared:
                self._shared[modern] = SharedProcess(connect)
            connect = self._shared[modern].connect
        relay = Relay(self._setup, connect, reply, self._catalog)
        self._relays.add(relay)
        try:
            await _relay(relay, reply, payload, size)
        finally:
            self._relays.discard(relay)
            await relay.close(_PATIENCE)

    def _open_session(self) -> _HttpSession | None:
        """If there are too many, the one that has been idle longest makes room. None if none is."""
        if len(self._sessions) >= (MAX_PROCESSES if self._has_processes else MAX_SESSIONS):
            if not (idle := self._idle_sessions()):
                return None
            self._end(min(idle, key=lambda session: session.last_used))
        session = _HttpSession(self._setup, self._connect, Catalog(self._pages))
        self._sessions[session.name] = session
        return session

    def _idle_sessions(self) -> list[_HttpSession]:
        return [session for session in self._sessions.values() if not session.open_requests]

    async def _end_idle_sessions(self) -> None:
        while True:
            await asyncio.sleep(IDLE_SECONDS / 10)
            for session in self._idle_sessions():
                if time.monotonic() - session.last_used > IDLE_SECONDS:
                    self._end(session)

    def _end(self, session: _HttpSession) -> asyncio.Task[None]:
        """In a task that nothing cancels, so that no process is left behind."""
        self._sessions.pop(session.name, None)
        closing = asyncio.create_task(session.close())
        self._closing.add(closing)
        closing.add_done_callback(self._closing.discard)
        return closing

    async def _close(self) -> None:
        await self._tasks.cancel()
        # A host that sends a signal has waited already.
        relays = [*self._relays, *(session.relay for session in self._sessions.values())]
        await asyncio.gather(*self._closing, *(relay.close(0) for relay in relays))
        await asyncio.gather(*(shared.server.close(0) for shared in self._shared.values()))


_UNKNOWN = 404, INVALID_REQUEST, "the session is not known; open another"
_FULL = 503, INTERNAL_ERROR, "too many sessions are in use; try again later"


async def _relay(relay: Relay, reply: Reply, payload: Payload, size: int) -> None:
    response = reply.response
    await relay.from_client(payload, size, reply)
    if not request_ids(payload):
        await reply.finish()
    await response.wait()


def _headers(scope: AsgiMessage) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def _turned_away(scope: AsgiMessage, headers: dict[str, str]) -> int | None:
    """The status for a request that is not for us, or that a web page of another origin made."""
    if not is_loopback(f"//{headers.get('host', '')}"):  # a name that was made to resolve to us
        return 421
    if headers.get("origin") and not is_loopback(headers["origin"]):
        return 403
    if scope["path"].removesuffix("/") != "/mcp":
        return 404
    if scope["method"] not in ("GET", "POST", "DELETE"):
        return 405
    is_json = headers.get("content-type", "").lower().startswith("application/json")
    return 415 if scope["method"] == "POST" and not is_json else None


async def _body(receive: AsgiReceive) -> bytes | None:
    """None if the client has left."""
    body = bytearray()
    while (message := await receive())["type"] == "http.request":
        body += message["body"]
        if len(body) > MAX_MESSAGE:
            raise parsing.too_large(bytes(body[:512]), b"")
        if not message["more_body"]:
            return bytes(body)
    return None


def _parse(body: bytes, headers: dict[str, str]) -> Payload:
    payload = parsing.parse(body)
    for message in each(payload):
        if header := contradiction(message, headers):
            text = f"the {header} header does not match the body"
            raise parsing.Rejected(part(payload).get("id"), HEADER_MISMATCH, text)
    return payload
