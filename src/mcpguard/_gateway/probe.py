"""A short session of our own with a server, to see that it answers or to read its lists."""

import asyncio
import contextlib
from collections.abc import Mapping

from .transports.exact_numbers import StandIns
from .transports.interfaces import Channel, Connect, Listener, Unreachable
from .transports.messages import (
    METHOD_NOT_FOUND,
    NOT_MCP,
    Json,
    Payload,
    RequestId,
    RpcError,
    each,
    error_response,
    is_request,
    notification,
    own_request,
    part,
    result_of,
)
from .transports.versions import OWN_ENVELOPE, OWN_HELLO, is_modern

MAX_PAGES = 1_000

_DISCOVER_SECONDS = 5.0  # some older servers never answer `server/discover`


class _Status(Channel):
    code: int | None = None

    async def begin(self, status: int, headers: Mapping[str, str], *, streams: bool) -> None:
        self.code = status


class Probe(Listener):
    """It has one request open at a time. Its methods raise Unreachable or RpcError."""

    def __init__(self, connect: Connect) -> None:
        self.server = connect(self)
        self._common: Json = {}
        """The parameters that each request needs."""
        self._status = _Status()
        self._capabilities: Json = {}
        self._id: RequestId | None = None
        self._answers: asyncio.Queue[Json | Unreachable] = asyncio.Queue()

    async def open(self) -> None:
        """`initialize` comes first, since an older server may exit on anything else. Servers that
        have only modern versions refuse it with all kinds of error."""
        try:
            self._capabilities = part(await self.ask("initialize", OWN_HELLO), "capabilities")
        except (RpcError, Unreachable) as error:
            was_refused = isinstance(error, RpcError) or self._status.code == 400
            if not (was_refused and await self._has_a_modern_version()):
                raise
            self._common = {"_meta": OWN_ENVELOPE}
        else:
            await self.server.send(notification("notifications/initialized"))

    async def tools(self) -> list[object]:
        """The tools on every page of the list."""
        try:
            return await self._entries("tools/list", "tools")
        except RpcError as error:
            has_others = self._capabilities.keys() & {"resources", "prompts"}
            if error.error.get("code") == METHOD_NOT_FOUND and has_others:
                return []
            raise

    async def names(self, method: str) -> list[str]:
        """The URIs or the names in a list of resources, templates or prompts."""
        # Here, so that a gateway starts its server before the engine is imported.
        from .._adapters.protocol import ITEM_LISTS

        kind, key, field = ITEM_LISTS[method]
        if f"{kind}s" not in self._capabilities:
            return []
        try:
            entries = await self._entries(method, key)
        except RpcError:  # many servers that have resources know nothing of templates
            return []
        return [name for entry in entries if isinstance(name := part(entry).get(field), str)]

    async def _entries(self, method: str, key: str) -> list[object]:
        params: Json = {}
        entries: list[object] = []
        for _ in range(MAX_PAGES):
            page = await self.ask(method, params)
            listed, cursor = page.get(key), page.get("nextCursor")
            if not isinstance(listed, list) or not all(isinstance(entry, dict) for entry in listed):
                raise Unreachable(NOT_MCP)
            # To some servers an empty cursor is the end, and they answer it with the first page.
            if params.get("cursor") == "" and listed and listed[0] in entries:
                return entries
            entries += listed
            if cursor is None or cursor == params.get("cursor") == "":
                return entries
            params = {"cursor": cursor}
        raise Unreachable(f"the list goes on past {MAX_PAGES:,} pages")

    async def ask(self, method: str, params: Json) -> Json:
        request = own_request(method, {**self._common, **params})
        self._id = request["id"]
        await self.server.send(request, self._status)
        answer = await self._answers.get()
        if isinstance(answer, Unreachable):
            raise answer
        return result_of(StandIns().plain(answer, float))

    async def receive(self, payload: Payload, channel: Channel | None) -> None:
        for message in each(payload):
            if is_request(message):
                await self.server.send(_reply_to(message))
            elif "method" not in message:
                self._settle(message.get("id"), message)

    async def fail(self, request_id: RequestId, cause: str) -> None:
        self._settle(request_id, Unreachable(cause))

    def _settle(self, request_id: RequestId | None, answer: Json | Unreachable) -> None:
        if request_id is not None and request_id == self._id:
            self._id = None
            self._answers.put_nowait(answer)

    async def _has_a_modern_version(self) -> bool:
        with contextlib.suppress(RpcError, Unreachable, TimeoutError):
            async with asyncio.timeout(_DISCOVER_SECONDS):
                found = await self.ask("server/discover", {"_meta": OWN_ENVELOPE})
            self._capabilities = part(found, "capabilities")
            versions = found.get("supportedVersions")
            return isinstance(versions, list) and any(map(is_modern, versions))
        return False


def _reply_to(request: Json) -> Json:
    if request["method"] == "ping":
        return {"jsonrpc": "2.0", "id": request["id"], "result": {}}
    return error_response(request["id"], METHOD_NOT_FOUND, "no client is here to answer")
