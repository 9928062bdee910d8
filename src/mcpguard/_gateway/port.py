"""Serves any number of clients over Streamable HTTP on loopback: checks where a request comes from,
and finds its session."""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable

from .._adapters.protocol import HEADER_MISMATCH
from . import screen
from .catalog import Catalog
from .judge import Judge
from .listener import Listening, address, listen
from .passage import HttpSession, Passage
from .proxy import Proxy
from .relay import Relay
from .reply import AsgiMessage, AsgiSend, Reply
from .session import Session
from .target import GatewayError, Target, is_loopback
from .transports import eras
from .transports.endpoint import SESSION, Endpoint, Response
from .transports.headers import contradiction, mirrored
from .transports.messages import (
    INVALID_REQUEST,
    MAX_MESSAGE,
    Payload,
    Say,
    Unreachable,
    decode,
    each,
    method_of,
    part,
)
from .transports.visit import visiting

MAX_SESSIONS = 10_000

AsgiReceive = Callable[[], Awaitable[AsgiMessage]]


class PortFront:
    def __init__(
        self, judge: Judge, target: Target, say: Say, on_start: Callable[[], None], port: int
    ) -> None:
        self._judge, self._target, self._say = judge, target, say
        self._on_start, self._port = on_start, port
        self._proxy = Proxy(target, say, shared=target.url is None)
        self._endpoints: dict[str | None, Endpoint] = {}
        self._direct: Endpoint
        self._new_era = False
        """Whether `_direct` has it."""
        self._sessions: dict[str, HttpSession] = {}
        """Those with a name, the most recently used last."""
        self._unnamed: set[HttpSession] = set()
        self._catalog = Catalog()

    async def serve(self) -> None:
        """Until it is cancelled. Raises GatewayError if the server does not start."""
        async with contextlib.AsyncExitStack() as stack:
            listener = stack.enter_context(listen(self._port))
            stack.push_async_callback(self._close_server)
            await (self._reach_url() if self._target.url else self._start_command())
            listening = Listening(self._handle, listener)
            stack.push_async_callback(listening.close)
            stack.push_async_callback(self._close_sessions)
            self._say(f"serving at {address(listener)}/mcp")
            self._on_start()
            await listening.wait()

    async def announce_list_change(self) -> None:
        for session in {*self._sessions.values(), *self._unnamed}:
            stream = session.listeners[-1].deliver if session.listeners else None
            session.tasks.start(session.relay.announce_list_change(stream))

    async def _reach_url(self) -> None:
        self._direct, discover = self._endpoint(self._target), eras.own_discover()
        try:
            async with (
                asyncio.timeout(self._target.timeout),
                self._direct.request("POST", mirrored(discover, {}), discover) as response,
            ):
                answer = await _first_message(response)
                if response.status in (401, 403) or response.status > 500:
                    raise Unreachable(str(response))
        except Unreachable as error:
            raise self._target.unreachable(str(error)) from None
        except TimeoutError:
            answer = None
        self._new_era = eras.offers_new_era(part(answer))
        if answer is None:  # an old server, or no MCP server at all
            await self._target.fetch()

    async def _start_command(self) -> None:
        Proxy.check_installed()
        async with visiting(self._target.connect) as visit:
            new_era = await visit.has_new_era()
        if not new_era:
            await self._target.fetch()
        try:
            self._direct = self._endpoint(await self._proxy.start(new_era=new_era))
        except Unreachable as error:
            raise GatewayError(str(error)) from None
        self._new_era = True

    def _endpoint(self, target: Target) -> Endpoint:
        if target.url not in self._endpoints:
            endpoint = Endpoint(target.url or "", target.headers, target.timeout, shared=True)
            self._endpoints[target.url] = endpoint
        return self._endpoints[target.url]

    async def _by_proxy(self) -> Endpoint:
        """The real server, if there is no proxy to be had. It will say what it does not take."""
        try:
            return self._endpoint(await self._proxy.start(new_era=self._new_era))
        except Unreachable as error:
            self._say(f"a client and the server have no protocol era in common, and {error}")
            return self._direct

    async def _handle(self, scope: AsgiMessage, receive: AsgiReceive, send: AsgiSend) -> None:
        reply, headers = Reply(send), _headers(scope)
        if status := _turned_away(scope, headers):
            return await reply.whole(status)
        try:
            body = await _body(receive)
            if body is not None:
                await self._serve(scope["method"], headers, body, reply, receive)
        except screen.Rejected as rejected:
            self._say(f"refused a message: {rejected}")
            reply.status = 400
            await reply.deliver(rejected.response)

    async def _serve(
        self, method: str, headers: dict[str, str], body: bytes, reply: Reply, receive: AsgiReceive
    ) -> None:
        payload = _screened(body, headers) if method == "POST" else None
        session = await self._session_for(payload, headers)
        if session is None:
            reply.status = 404
            return await reply.deliver(screen.Rejected(None, INVALID_REQUEST, _LOST).response)

        async def on_response(response: Response, content: bytes) -> bool:
            if method_of(payload or []) == "initialize":
                return await self._opened(session, response, content, reply)
            if session.name is not None and _ends_session(method, session, response):
                self._sessions.pop(session.name, None)
                if method == "DELETE" and not session.known_to_server:
                    await reply.whole(200)
            return True

        passage = Passage(session, headers, reply, self._target.safe, on_response)
        work = passage.other(method) if payload is None else passage.post(payload, len(body))
        try:
            await _until_done(passage, asyncio.create_task(work), receive)
        finally:
            self._unnamed.discard(session)
            if self._sessions.get(session.name or "") is not session:
                await session.close()

    async def _session_for(
        self, payload: Payload | None, headers: dict[str, str]
    ) -> HttpSession | None:
        method, modern = method_of(payload or []), bool(eras.envelope(payload or []))
        if SESSION in headers and method != "initialize" and not modern:
            session = self._sessions.pop(headers[SESSION], None)
            if session is not None:
                self._sessions[headers[SESSION]] = session
            return session
        # A client that asks first may know the old era too, and must hear the server's own no.
        needs_proxy = modern and not self._new_era and method != "server/discover"
        catalog = None if method == "initialize" else self._catalog
        relay = Relay(self._judge, Session(self._target.timeout, catalog), self._say)
        session = HttpSession(relay, await self._by_proxy() if needs_proxy else self._direct)
        self._unnamed.add(session)
        return session

    async def _opened(
        self, session: HttpSession, response: Response, body: bytes, reply: Reply
    ) -> bool:
        if session.endpoint is self._direct and eras.refuses_old_era(part(decode(body))):
            session.endpoint = await self._by_proxy()
            return session.endpoint is self._direct
        if response.status == 200:
            session.known_to_server = SESSION in response.headers
            session.name = reply.headers.setdefault(SESSION, secrets.token_hex(16))
            self._sessions[session.name] = session
            if len(self._sessions) > MAX_SESSIONS:
                await self._sessions.pop(next(iter(self._sessions))).close()
        return True

    async def _close_sessions(self) -> None:
        await asyncio.gather(*(one.close() for one in {*self._sessions.values(), *self._unnamed}))

    async def _close_server(self) -> None:
        for endpoint in self._endpoints.values():
            await endpoint.close()
        await self._proxy.close()


_LOST = "the session is not known; open another"


async def _until_done(passage: Passage, work: asyncio.Task[None], receive: AsgiReceive) -> None:
    async def watch() -> None:
        await receive()  # after the body, only the end of the connection or the response is left
        if not passage.reply.ended.is_set():
            passage.reply.ended.set()
            passage.client_left()

    watching = asyncio.create_task(watch())
    try:
        await work
    finally:
        watching.cancel()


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
            raise screen.too_large(bytes(body[:512]), b"")
        if not message["more_body"]:
            return bytes(body)
    return None


def _screened(body: bytes, headers: dict[str, str]) -> Payload:
    payload = screen.read(body)
    for message in each(payload):
        if header := contradiction(message, headers):
            text = f"the {header} header does not match the body"
            raise screen.Rejected(part(payload).get("id"), HEADER_MISMATCH, text)
    return payload


def _ends_session(method: str, session: HttpSession, response: Response) -> bool:
    if method == "DELETE":
        return response.status < 300 or response.status == 404 or not session.known_to_server
    return method == "POST" and response.status == 404 and session.known_to_server


async def _first_message(response: Response) -> Payload | None:
    if not response.streams:
        return decode(await response.body())
    async for event in response.events():
        if event.data:
            return decode(event.data)
    return None
