"""The HTTP response to one request of a client, which the server and the gateway both write to."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from .transports.endpoint import EVENT_STREAM
from .transports.messages import Payload, each, encode

AsgiMessage = dict[str, Any]
AsgiSend = Callable[[AsgiMessage], Awaitable[None]]


class Reply:
    """It is one JSON body or a stream of events, as the server chose. It also becomes a stream if
    the gateway has a question to ask first."""

    def __init__(self, send: AsgiSend) -> None:
        self.status = 200
        self.headers: dict[str, str] = {}
        self.streams = False
        self.ended = asyncio.Event()
        self._send = send

    async def deliver(self, payload: Payload, fields: Sequence[bytes] = ()) -> None:
        """`fields` are those of the event in which the server sent this."""
        if self.streams or any("method" in message for message in each(payload)):
            await self.event([*fields, b"data: " + encode(payload)])
        else:
            await self.whole(self.status, encode(payload), {"content-type": "application/json"})

    async def event(self, lines: Sequence[bytes]) -> None:
        await self.begin_stream()
        if not self.ended.is_set():
            body = b"\n".join(lines) + b"\n\n"
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def begin_stream(self) -> None:
        if not self.streams and not self.ended.is_set():
            self.streams = True
            headers = {"cache-control": "no-cache", **self.headers, "content-type": EVENT_STREAM}
            await self._start(200, headers)

    async def whole(
        self, status: int, body: bytes = b"", headers: Mapping[str, str] | None = None
    ) -> None:
        """End the response. A stream has its status already, and just ends."""
        if self.ended.is_set():
            return
        self.ended.set()
        if self.streams:
            body = b""
        else:
            length = {} if status == 204 else {"content-length": str(len(body))}
            await self._start(status, {**self.headers, **(headers or {}), **length})
        await self._send({"type": "http.response.body", "body": body})

    async def _start(self, status: int, headers: Mapping[str, str]) -> None:
        raw = [
            (name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()
        ]
        await self._send({"type": "http.response.start", "status": status, "headers": raw})
