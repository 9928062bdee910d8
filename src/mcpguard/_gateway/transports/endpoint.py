"""A Streamable HTTP endpoint: one request to it, and the body or the events that come back."""

import asyncio
import codecs
import contextlib
import re
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, field
from http.cookiejar import CookieJar, DefaultCookiePolicy

import httpx2

from .lines import Lines, Oversize
from .messages import MAX_MESSAGE, TOO_LARGE, Payload, Unreachable, encode

SESSION = "mcp-session-id"
LAST_EVENT = "last-event-id"
EVENT_STREAM = "text/event-stream"

_MAX_REDIRECTS = 5
_LINE_BREAK = re.compile(rb"\r\n?")
_FIELDS = (b"id", b"event", b"retry", b"")  # a comment has no name


@dataclass
class Event:
    """A server-sent event."""

    data: bytes = b""
    fields: list[bytes] = field(default_factory=list)
    """Its other lines as they came: `id`, `event`, `retry` and comments."""

    def get(self, name: bytes) -> str | None:
        for line in reversed(self.fields):
            key, _, value = line.partition(b":")
            if key == name:
                return value.removeprefix(b" ").decode("latin-1")
        return None


class Response:
    def __init__(self, response: httpx2.Response) -> None:
        self._response = response
        self.status = response.status_code
        self.headers = response.headers
        self.streams = self.headers.get("content-type", "").lower().startswith(EVENT_STREAM)

    def __str__(self) -> str:
        return f"HTTP {self.status} {self._response.reason_phrase}".strip()

    async def body(self) -> bytes:
        body = bytearray()
        async for chunk in self._response.aiter_bytes():
            body += chunk
            if len(body) > MAX_MESSAGE:
                raise Unreachable(TOO_LARGE)
        return bytes(body)

    async def events(self) -> AsyncIterator[Event]:
        data: list[bytes] = []
        fields: list[bytes] = []
        size = 0
        async for line in self._lines():
            if isinstance(line, Oversize) or size + len(line) > MAX_MESSAGE:
                raise Unreachable(TOO_LARGE)
            size += len(line) + 64  # with what it costs to keep a line
            line = line.removeprefix(codecs.BOM_UTF8)  # a stream may start with one
            name, _, value = line.partition(b":")
            if not line:
                if data or fields:
                    yield Event(b"\n".join(data), fields)
                data, fields, size = [], [], 0
            elif name == b"data":
                data.append(value.removeprefix(b" "))
            elif name in _FIELDS:  # a lenient client could take any other line for data
                fields.append(line)

    async def _lines(self) -> AsyncIterator[bytes | Oversize]:
        lines, after_return = Lines(), False
        async for chunk in self._response.aiter_bytes():
            rest = chunk.removeprefix(b"\n") if after_return else chunk  # a CR LF, cut in two
            after_return = chunk.endswith(b"\r")
            if rest:
                for line in lines.feed(_LINE_BREAK.sub(b"\n", rest)):
                    yield line


class Endpoint:
    def __init__(
        self, url: str, headers: Mapping[str, str], timeout: float, *, shared: bool = False
    ) -> None:
        """An endpoint that is `shared` by several clients keeps no cookies."""
        self._url = httpx2.URL(url)
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._client = httpx2.AsyncClient(
            timeout=httpx2.Timeout(None, connect=timeout),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=20),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[] if shared else None)),
        )

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], payload: Payload | None = None
    ) -> AsyncIterator[Response]:
        """Raises Unreachable if the connection fails, also while the response is being read."""
        headers = {"accept": f"application/json, {EVENT_STREAM}", **headers, **self._headers}
        content = None
        if payload is not None:
            content, headers["content-type"] = encode(payload), "application/json"
        raw = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        try:
            request = self._client.build_request(method, self._url, headers=raw, content=content)
            response = await self._follow(request)
            try:
                yield Response(response)
            finally:
                await asyncio.shield(response.aclose())
        except httpx2.LocalProtocolError:  # its text quotes the header
            raise Unreachable("a header cannot be sent") from None
        except httpx2.HTTPError as error:
            raise Unreachable(str(error) or "the connection was lost") from None

    async def close(self) -> None:
        await self._client.aclose()

    async def _follow(self, request: httpx2.Request) -> httpx2.Response:
        """Only within the origin, for which the operator's headers are meant."""
        response = await self._client.send(request, stream=True)
        for _ in range(_MAX_REDIRECTS):
            onward = response.next_request
            if onward is None or onward.method != request.method:
                break
            if (onward.url.scheme, onward.url.netloc) != (self._url.scheme, self._url.netloc):
                break
            await response.aclose()
            response = await self._client.send(onward, stream=True)
        return response
