"""One call or list, and what its judge can do: forward it, and ask the server or the client."""

import asyncio
from collections.abc import Callable

from .._adapters.listing import find_tool
from .session import Road, Session
from .transports.eras import envelope
from .transports.messages import Json, cancellation, own_request, part, result_of

_ANSWERS = ("result", "error")


class Exchange:
    def __init__(self, session: Session, request: Json, road: Road) -> None:
        self.session, self.request = session, request
        self.params = part(request, "params")
        self.envelope = envelope(request)
        self.modern = bool(self.envelope)
        self.notice: Json | None = None
        """The client's own `notifications/cancelled`, if it has sent one."""
        self.is_watched = False
        """Whether a rule must see whatever the server answers."""
        self._road = road
        self._response: Json = {"jsonrpc": "2.0", "id": request["id"]}

    async def send(self, params: Json) -> Json:
        """Forward the request with these params, and return its result or raise RpcError. If this
        is cancelled, the server is told, and its late answer is dropped."""
        request = self.request if params is self.params else {**self.request, "params": params}
        self.session.has_watched |= self.is_watched
        self._response = await self._round_trip(request)
        return result_of(self._response)

    def on_late_answer(self, notify: Callable[[], None]) -> None:
        """For a `send` that has been cancelled."""
        cancelled = self.session.cancelled.get(self.request["id"])
        if cancelled is None:  # it was answered at that very moment
            notify()
        else:
            cancelled.on_end = notify

    async def tool(self, name: str) -> Json | None:
        """From the latest list of this connection. The server is asked if that lacks the tool."""
        return self.session.catalog.tools.get(name) or await find_tool(name, self.list_tools)

    async def list_tools(self, cursor: str | None) -> Json:
        """One page, for the gateway's own use."""
        params: Json = {"_meta": self.envelope} if self.envelope else {}
        if cursor is not None:
            params["cursor"] = cursor
        async with asyncio.timeout(self.session.timeout):
            return result_of(await self._round_trip(own_request("tools/list", params)))

    async def ask_client(self, method: str, params: Json) -> Json:
        request = own_request(method, params)
        with self.session.questions.ours(request["id"]) as answer:
            try:
                await self._road.to_client(request)
                return result_of(await answer)
            except asyncio.CancelledError:
                self.session.send_later(self._road.to_client, cancellation(request["id"]))
                raise

    def response(self, key: str, value: Json) -> Json:
        """With this `result` or `error`, and whatever else the server put in its own, unless
        a rule must see all that it answers."""
        if self.is_watched:
            return {"jsonrpc": "2.0", "id": self.request["id"], key: value}
        response = {**self._response, key: value}
        # A lenient client could take a second answer, which was not judged, for the real one.
        rivals = [name for name in response if name != key and name.casefold() in _ANSWERS]
        return {name: item for name, item in response.items() if name not in rivals or item is None}

    async def _round_trip(self, request: Json) -> Json:
        session, request_id = self.session, request["id"]
        edition = session.catalog.latest.edition
        answer = session.awaited[request_id] = asyncio.get_running_loop().create_future()
        try:
            await self._road.to_server(request)
            response: Json = await answer
        finally:
            if session.awaited.pop(request_id, None) is not None:  # it has not been answered
                session.give_up(request_id, may_pass=False)
                notice = self.notice if request_id == self.request["id"] else None
                session.send_later(self._road.to_server, notice or cancellation(request_id))
        if request["method"] == "tools/list":
            cursor = part(request, "params").get("cursor")
            session.catalog.learn(part(response, "result"), edition, cursor)
        return response
