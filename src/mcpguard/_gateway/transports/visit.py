"""A short session of our own with a server, to ask for its tools or for its protocol era."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable

from .eras import (
    DISCOVER_SECONDS,
    OWN_ENVELOPE,
    OWN_HELLO,
    offers_new_era,
    own_discover,
    refuses_old_era,
)
from .messages import (
    METHOD_NOT_FOUND,
    Json,
    Listener,
    Payload,
    RequestId,
    Server,
    Unreachable,
    each,
    error_response,
    is_request,
    notification,
    own_request,
    result_of,
)

MAX_PAGES = 1_000

Connect = Callable[[Listener], Server]


class Visit:
    """A `Listener` that has one request open at a time."""

    def __init__(self, connect: Connect) -> None:
        self.server = connect(self)
        self._id: RequestId | None = None
        self._answers: asyncio.Queue[Json | Unreachable] = asyncio.Queue()

    async def tools(self) -> list[object]:
        """Every page. Raises Unreachable or RpcError."""
        params = common = await self._open()
        tools: list[object] = []
        for _ in range(MAX_PAGES):
            page = result_of(await self._ask(own_request("tools/list", params)))
            listed, cursor = page.get("tools"), page.get("nextCursor")
            if not isinstance(listed, list) or not all(isinstance(tool, dict) for tool in listed):
                raise Unreachable("its answer is not a valid MCP message")
            # To some servers an empty cursor is the end, and they answer it with the first page.
            if params.get("cursor") == "" and listed and listed[0] in tools:
                return tools
            tools += listed
            if cursor is None or cursor == params.get("cursor") == "":
                return tools
            params = {**common, "cursor": cursor}
        raise Unreachable(f"the list goes on past {MAX_PAGES:,} pages")

    async def has_new_era(self) -> bool:
        """An older server may exit on the question, or ignore it."""
        try:
            return offers_new_era(
                await asyncio.wait_for(self._ask(own_discover()), DISCOVER_SECONDS)
            )
        except (Unreachable, TimeoutError):
            return False

    async def receive(self, payload: Payload) -> None:
        for message in each(payload):
            if is_request(message):
                await self.server.send(_reply_to(message))
            elif "method" not in message and message.get("id") == self._id:
                self._id = None
                self._answers.put_nowait(message)

    async def fail(self, request_id: RequestId, cause: str) -> None:
        if request_id == self._id:
            self._id = None
            self._answers.put_nowait(Unreachable(cause))

    async def exited(self, cause: str) -> None:
        """The open request fails too, and that is reported."""

    async def expired(self) -> None:
        """The open request is sent again."""

    async def _open(self) -> Json:
        """The parameters that each request needs. `initialize` comes first, since a new server
        refuses it cleanly, and an old one may exit on anything else."""
        response = await self._ask(own_request("initialize", OWN_HELLO))
        if refuses_old_era(response):
            return {"_meta": OWN_ENVELOPE}
        result_of(response)
        await self.server.send(notification("notifications/initialized"))
        return {}

    async def _ask(self, request: Json) -> Json:
        self._id = request["id"]
        await self.server.send(request)
        answer = await self._answers.get()
        if isinstance(answer, Unreachable):
            raise answer
        return answer


@contextlib.asynccontextmanager
async def visiting(connect: Connect) -> AsyncIterator[Visit]:
    visit, patience = Visit(connect), 0
    try:
        yield visit
        patience = 2
    finally:
        await visit.server.close(patience)


def _reply_to(request: Json) -> Json:
    if request["method"] == "ping":
        return {"jsonrpc": "2.0", "id": request["id"], "result": {}}
    return error_response(request["id"], METHOD_NOT_FOUND, "no client is here to answer")
