"""One request that is being judged, and what the judge can do with it: forward it, look its tool
up, and ask the client a question."""

import asyncio
import math
import time
from collections.abc import Callable

from .._engine.route import Definition
from .session import Session
from .transports.exact_numbers import Number, StandIns
from .transports.interfaces import LIST_SECONDS, Channel
from .transports.messages import (
    INTERNAL_ERROR,
    Json,
    RpcError,
    cancellation,
    error_response,
    own_request,
    part,
    result_of,
)
from .transports.versions import envelope

TOOL_CHANGED = "the tool was changed while the call waited, and it has not run; send it again"

_ANSWERS = ("result", "error")


class Exchange:
    def __init__(self, session: Session, request: Json, channel: Channel) -> None:
        self.session, self.request, self._channel = session, request, channel
        self._numbers = StandIns()
        self.params: Json = self._numbers.plain(part(request, "params"), Number.unrounded)
        self.envelope = envelope(request)
        self.modern = bool(self.envelope)
        self.notice: Json | None = None
        """The client's own `notifications/cancelled`, if it has sent one."""
        self.is_watched = False
        """Whether a rule must see whatever the server answers."""
        self.is_enforced = True
        """False in shadow mode, in which nothing may be refused."""
        self._response: Json = {"jsonrpc": "2.0", "id": request["id"]}
        self._judged_by: dict[str, object] = {}
        """The definition of each tool that a rule has looked up."""
        self._list_checked_at = -math.inf

    async def send(self, params: Json) -> Json:
        """Forward the request with these params, and return its result or raise RpcError. If this
        is cancelled, the server is told, and its late answer is dropped."""
        if not await self.is_tool_unchanged():
            raise RpcError(error_response(None, INTERNAL_ERROR, TOOL_CHANGED)["error"])
        request = self.request
        if params is not self.params:
            request = {**request, "params": self._numbers.restored(params)}
        self.session.has_watched |= self.is_watched
        self._response = await self._round_trip(request, self._channel, self._numbers)
        return result_of(self._response)

    def on_late_answer(self, notify: Callable[[], object]) -> None:
        """For a `send` that has been cancelled."""
        cancelled = self.session.cancelled.get(self.request["id"])
        if cancelled is None:  # it was answered at that very moment
            notify()
        else:
            cancelled.on_end = notify

    async def tool(self, name: str) -> Definition | None:
        """The tool's definition, for a rule to judge the call by."""
        self.forget_stale_list()
        found = await self.session.catalog.find(name, self.list_tools)
        self.rely_on(name)
        return found

    def rely_on(self, name: str) -> None:
        """Note that a rule judges the call by what is now listed under this name."""
        if name in self.session.catalog.latest:
            self._judged_by.setdefault(name, self.session.catalog.latest[name].sent)

    async def is_tool_unchanged(self) -> bool:
        """A call may wait for a person or for a restart, while its server is upgraded."""
        for name, definition in self._judged_by.items() if self.is_enforced else ():
            self.forget_stale_list()
            now = await self.session.catalog.find(name, self.list_tools)
            if now is None or now.sent != definition:
                return False
        return True

    async def list_tools(self, cursor: str | None) -> Json:
        """One page, for the gateway's own use."""
        params: Json = {"_meta": self.envelope} if self.envelope else {}
        if cursor is not None:
            params["cursor"] = cursor
        request = own_request("tools/list", params)
        self.session.catalog.readers += 1
        try:
            async with asyncio.timeout(self.session.timeout):
                return result_of(await self._round_trip(request, None, StandIns()))
        finally:
            self.session.catalog.readers -= 1

    async def ask_client(self, method: str, params: Json) -> Json:
        request = own_request(method, params)
        with self.session.questions.ours(request["id"]) as answer:
            try:
                await self._channel.send(request)
                return result_of(await answer)
            except asyncio.CancelledError:
                self.session.send_later(self._channel.send, cancellation(request["id"]))
                raise

    def response(self, key: str, value: Json) -> Json:
        """The client's response, with this `result` or `error`. It keeps any other members of the
        server's response, unless a rule must see all that the server answers."""
        response = {"jsonrpc": "2.0"} if self.is_watched else self._response
        response = self._numbers.restored({**response, "id": self.request["id"], key: value})
        # A lenient client could take a second answer, which was not judged, for the real one.
        rivals = [name for name in response if name != key and name.casefold() in _ANSWERS]
        return {name: item for name, item in response.items() if name not in rivals or item is None}

    def forget_stale_list(self) -> None:
        now = time.monotonic()
        if now - self._list_checked_at > LIST_SECONDS:  # once is enough, unless the call has waited
            self._list_checked_at = now
            stale_before = self.session.server.lists_stale_before()
            if self.modern:  # such a server tells only its subscribers of a change
                stale_before = max(stale_before, now - LIST_SECONDS)
            self.session.catalog.forget_if_older(stale_before)

    async def _round_trip(self, request: Json, channel: Channel | None, numbers: StandIns) -> Json:
        session, request_id = self.session, request["id"]
        edition, asked_at = session.catalog.edition, time.monotonic()
        answer = session.awaited[request_id] = asyncio.get_running_loop().create_future()
        try:
            await session.server.send(request, channel)
            response: Json = await answer
        finally:
            if session.awaited.pop(request_id, None) is not None:  # it has not been answered
                session.give_up(request_id, may_pass=False)
                notice = self.notice if request_id == self.request["id"] else None
                session.send_later(session.server.send, notice or cancellation(request_id))
        is_list = request["method"] == "tools/list"
        is_judged = self.is_watched and not is_list
        response = numbers.plain(response, Number.unrounded if is_judged else float)
        if is_list:
            cursor = part(request, "params").get("cursor")
            session.catalog.learn_page(part(response, "result"), edition, cursor, asked_at)
        return response
