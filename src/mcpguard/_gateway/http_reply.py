"""The port's side of HTTP: one response, and the reply to a client's message that goes on it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Iterator, Mapping
from typing import Any

from .transports.headers import EVENT_STREAM, HEADER_MISMATCH, SESSION
from .transports.interfaces import Channel
from .transports.messages import (
    INTERNAL_ERROR,
    METHOD_NOT_FOUND,
    Payload,
    RequestId,
    each,
    encode,
    error_response,
    part,
    request_ids,
    response_ids,
)
from .transports.versions import envelope

AsgiMessage = dict[str, Any]
AsgiSend = Callable[[AsgiMessage], Awaitable[None]]
AsgiReceive = Callable[[], Awaitable[AsgiMessage]]

_KEEP_ALIVE_SECONDS = 15.0
_RESUME_SECONDS = 300.0
_SMALL = 2**16
_MAX_UNREAD = 8 * 2**20
_MODERN_STATUS = {METHOD_NOT_FOUND: 404, HEADER_MISMATCH: 400, -32021: 400, -32022: 400}
"""What the protocol prescribes for these errors. A stdio server gives no status of its own."""


class Backlog:
    """Counts the bytes that a client has yet to read."""

    def __init__(self, patience: float | None = None) -> None:
        self.patience = patience
        """The seconds after which a client that does not read is cut off, if it holds others up."""
        self.has_room = asyncio.Event()
        self.has_room.set()
        self._unread = 0

    @contextlib.contextmanager
    def holding(self, size: int) -> Iterator[None]:
        self._unread += size
        if self._unread > _MAX_UNREAD:
            self.has_room.clear()
        try:
            yield
        finally:
            self._unread -= size
            if self._unread <= _MAX_UNREAD:
                self.has_room.set()


class Response:
    """One body, or a stream of events. Once it has ended, nothing more is written."""

    def __init__(self, receive: AsgiReceive, send: AsgiSend, backlog: Backlog) -> None:
        self.backlog = backlog
        self.headers: dict[str, str] = {}
        self.streams = self.has_ended = False
        self._receive, self._send = receive, send
        self._written = asyncio.Event()

    async def whole(self, status: int, payload: Payload | None = None) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        body = b"" if payload is None else encode(payload)
        kind = {"content-type": "application/json"} if body else {}
        await self._start(status, {**kind, "content-length": str(len(body))})
        await self._write(body, more=False)

    async def begin_stream(self) -> None:
        if not self.streams and not self.has_ended:
            self.streams = True
            headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
            await self._start(200, {**headers, "content-type": EVENT_STREAM})

    async def message(self, payload: Payload) -> None:
        await self.event(b"data: " + encode(payload))

    async def event(self, lines: bytes) -> None:
        await self.begin_stream()
        if not self.has_ended:
            await self._write(lines + b"\n\n", more=True)

    async def end(self, status: int = 202) -> None:
        """`status` is for a response that has not begun."""
        if not self.streams:
            await self.whole(status)
        elif not self.has_ended:
            self.has_ended = True
            await self._write(b"", more=False)

    async def wait(self) -> None:
        """Return when all is written, or the client has left."""

        async def watch() -> None:
            await self._receive()  # after the body, only the end of the connection is left
            self._stop()

        watching = asyncio.create_task(watch())
        try:
            while not self._written.is_set():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_KEEP_ALIVE_SECONDS):
                        await self._written.wait()
                if self.streams:  # clients give up on a silent stream
                    await self.event(b": keep-alive")
        finally:
            watching.cancel()

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        headers = {**self.headers, **headers}
        raw = [(key.encode(), text.encode("latin-1", "replace")) for key, text in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})

    async def _write(self, body: bytes, *, more: bool) -> None:
        message = {"type": "http.response.body", "body": body, "more_body": more}
        try:
            with self.backlog.holding(len(body)):
                async with asyncio.timeout(self.backlog.patience):
                    if len(body) > _SMALL:
                        # The web server waits for the client before it writes, and not afterwards.
                        await self._send({**message, "more_body": True})
                        message["body"] = b""
                    await self._send(message)
        except TimeoutError:
            more = False
        finally:
            if not more:
                self._stop()

    def _stop(self) -> None:
        self.has_ended = True
        self._written.set()


class Reply(Channel):
    """What a client gets for one POST. It is one JSON body if that can hold it all, and a stream if
    the server chose one or other messages come first."""

    def __init__(
        self,
        response: Response,
        payload: Payload,
        headers: Mapping[str, str],
        session: Channel | None = None,
    ) -> None:
        """`session` takes the messages that come after the reply has ended."""
        self.response, self._session = response, session
        self.headers = {
            name: value
            for name, value in headers.items()
            if name == "accept" or (name.startswith("mcp-") and name != SESSION)
        }
        self.unanswered = set(request_ids(payload))
        self.has_succeeded = False
        self.event_id: str | None = None
        """What the client must name to resume this reply on another response."""
        self._modern = bool(envelope(payload))
        self._status: int | None = None
        self._resumed = asyncio.Event()

    async def send(self, payload: Payload) -> None:
        if self.response.has_ended and self.event_id is not None:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._resumed.wait(), _RESUME_SECONDS)
            self.event_id = None
        answered = self.unanswered.intersection(response_ids(payload))
        self.unanswered -= answered
        self.has_succeeded |= any("result" in message for message in each(payload))
        if self.response.has_ended:
            if self._session is not None:
                await self._session.send(payload)
        elif answered and not self.unanswered and not self.response.streams:
            if not self.has_succeeded:
                self.response.headers.pop(SESSION, None)
            await self.response.whole(self._status_for(payload), payload)
        else:
            await self.response.message(payload)
            if answered and not self.unanswered:
                await self.finish()

    async def drain(self) -> None:
        await self.response.backlog.has_room.wait()

    async def begin(self, status: int, headers: Mapping[str, str], *, streams: bool) -> None:
        # A client would take these for a request to sign in to the gateway, or to go elsewhere.
        is_for_us = status in (401, 403, 407) or 300 <= status < 400
        self._status = self._status or (502 if is_for_us else status)
        if "retry-after" in headers:
            self.response.headers["retry-after"] = headers["retry-after"]
        if streams:
            await self.response.begin_stream()

    async def mark(self, event_id: str, retry: int | None) -> None:
        if self._session is not None and self.event_id is None and not self._resumed.is_set():
            self.event_id = event_id
            pause = "" if retry is None else f"retry: {retry}\n"
            await self.response.event(f"id: {event_id}\n{pause}data: ".encode())

    async def pause(self) -> None:
        if self.event_id is not None:
            await self.response.end()

    async def resume(self, response: Response) -> None:
        """Go on with the reply on the client's new request. Nothing is replayed."""
        old, self.response, self.event_id = self.response, response, None
        await response.begin_stream()
        self._resumed.set()
        await old.end()

    async def withdraw(self, request_id: RequestId) -> None:
        self.unanswered.discard(request_id)
        if not self.unanswered:
            await self.finish()

    async def finish(self) -> None:
        """End a reply that has nothing more to answer."""
        self.event_id = None
        self._resumed.set()
        if (self._status or 0) >= 400 and not self.response.streams:
            error = error_response(None, INTERNAL_ERROR, "the server did not take the message")
            await self.response.whole(self._status_for(error), error)
        await self.response.end()

    def _status_for(self, payload: Payload) -> int:
        if self._status is not None:
            return self._status if self._status >= 400 else 200
        code = part(payload, "error").get("code")
        return _MODERN_STATUS.get(code, 200) if self._modern and isinstance(code, int) else 200
