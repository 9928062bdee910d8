"""A Streamable HTTP endpoint: one request to it, and the body or the events that come back."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping

import httpx2

from ..._masking import MASK
from ..signin.tokens import Tokens
from .headers import EVENT_STREAM
from .http_client import client_for, explain
from .interfaces import Unreachable
from .messages import MAX_MESSAGE, TOO_LARGE, Payload, decode, encode

_BAD_CREDENTIALS = "HTTP 401 Unauthorized: it does not accept the credentials that were given"
_MAX_REDIRECTS = 5
_SHORTEST_TOKEN = 8  # to mask a shorter one would damage other text
_LARGE = 2**18
_LARGE_AT_ONCE = 4
_KEEP_ALIVE = 1_024  # a smaller chunk may be a comment, which is part of no message


class TooLarge(Unreachable):
    def __init__(self) -> None:
        super().__init__(TOO_LARGE)


class Pace:
    """Holds a session's responses back while its client is behind. Only a few large messages are
    read at once, or all would be in memory before the first had shown that the client is behind."""

    def __init__(self, drain: Callable[[], Awaitable[None]]) -> None:
        self.drain = drain
        self.large = asyncio.Semaphore(_LARGE_AT_ONCE)


class _PacedStream(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, pace: Pace) -> None:
        self._stream, self._pace = stream, pace
        self._size, self._is_large = 0, False

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._size += len(chunk) if len(chunk) > _KEEP_ALIVE else 0
            if self._size > _LARGE and not self._is_large:
                self._is_large = await self._pace.large.acquire()
            await self._pace.drain()
            yield chunk

    def end_message(self) -> None:
        if self._is_large:
            self._pace.large.release()
        self._size, self._is_large = 0, False

    async def aclose(self) -> None:
        self.end_message()
        await self._stream.aclose()


class Response:
    def __init__(self, response: httpx2.Response, pace: Pace, token: str | None) -> None:
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        self._response, self._token = response, token
        self._stream = response.stream = _PacedStream(response.stream, pace)
        response.encoding = "utf-8-sig"
        self.status, self.headers = response.status_code, response.headers
        kind = self.headers.get("content-type", "").partition(";")[0].strip().lower()
        self.streams = kind == EVENT_STREAM and self.status < 300

    def __str__(self) -> str:
        return f"HTTP {self.status} {httpx2.codes.get_reason_phrase(self.status)}".strip()

    async def message(self) -> Payload | None:
        """The body, or None if that is not JSON-RPC."""
        body = bytearray()
        async for chunk in self._response.aiter_bytes():
            body += chunk
            if len(body) > MAX_MESSAGE:
                raise TooLarge
        return self._decode(body.decode(errors="replace"))

    async def events(self) -> AsyncIterator[tuple[httpx2.ServerSentEvent, Payload | None]]:
        try:
            async for event in httpx2.EventSource(self._response, MAX_MESSAGE):
                self._stream.end_message()
                yield event, self._decode(event.data)
        except httpx2.SSEError:
            raise TooLarge from None

    def _decode(self, text: str) -> Payload | None:
        # A server may quote the token, which must reach neither the model nor a log.
        if self._token is not None and len(self._token) >= _SHORTEST_TOKEN:
            text = text.replace(self._token, MASK)
        return decode(text)


class Endpoint:
    def __init__(
        self, url: str, headers: Mapping[str, str], timeout: float, *, shared: bool = False
    ) -> None:
        """An endpoint that is `shared` by several clients keeps no cookies. Raises Unreachable."""
        try:
            self.url = httpx2.URL(url)
        except httpx2.InvalidURL:
            raise Unreachable("the URL is not valid") from None
        self._headers = {name.lower(): value for name, value in headers.items()}
        waits = httpx2.Timeout(None, connect=timeout)
        self._client = client_for(self.url, waits, cookies=not shared)
        has_credentials = "authorization" in self._headers or self.url.userinfo
        self._tokens = None if has_credentials else Tokens(url)

    @contextlib.asynccontextmanager
    async def request(
        self, method: str, headers: Mapping[str, str], pace: Pace, payload: Payload | None = None
    ) -> AsyncIterator[Response]:
        """Raises Unreachable if the connection fails, also while the response is being read."""
        headers = {"accept": f"application/json, {EVENT_STREAM}", **headers, **self._headers}
        content = None
        if payload is not None:
            content, headers["content-type"] = encode(payload), "application/json"
        try:
            tokens = None if method == "OPTIONS" else self._tokens
            token = await tokens.current() if tokens else None
            response = await self._send(method, headers, content, token)
            if response.status_code == 401 and tokens:  # so the server has not acted on it
                await response.aclose()
                token = await tokens.replace(token)
                response = await self._send(method, headers, content, token)
            try:
                if response.status_code == 401 and method != "OPTIONS":
                    raise tokens.refused() if tokens else Unreachable(_BAD_CREDENTIALS)
                yield Response(response, pace, token)
            finally:
                await asyncio.shield(response.aclose())
        except httpx2.HTTPError as error:
            raise explain(error, self.url) from None

    async def close(self) -> None:
        await self._client.aclose()

    async def _send(
        self, method: str, headers: Mapping[str, str], content: bytes | None, token: str | None
    ) -> httpx2.Response:
        """It follows a redirect only within the origin, for which the credentials are meant."""
        if token is not None:
            headers = {**headers, "authorization": f"Bearer {token}"}
        raw = [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]
        request = self._client.build_request(method, self.url, headers=raw, content=content)
        response = await self._client.send(request, stream=True)
        for _ in range(_MAX_REDIRECTS):
            onward = response.next_request
            if onward is None or onward.method != method:
                break
            if (onward.url.scheme, onward.url.netloc) != (self.url.scheme, self.url.netloc):
                break
            await response.aclose()
            response = await self._client.send(onward, stream=True)
        return response
