"""For one client: pairs each request with its answer, and passes on all but calls and lists,
which it gives to the judge. Knows no transport and no rule."""

import asyncio
from collections.abc import Container
from dataclasses import dataclass, field

from .._adapters.protocol import SUBSCRIPTION
from .._observe.log import log
from .exchange import Exchange
from .judge import Judge
from .screen import JUDGED, Rejected
from .session import Deliver, Road, Session
from .transports.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    MAX_MESSAGE,
    Json,
    Payload,
    RequestId,
    RpcError,
    Say,
    cancelled_id,
    each,
    error_response,
    is_request,
    notification,
    part,
    request_ids,
)

MAX_PENDING = 10_000
MAX_PENDING_BYTES = 4 * MAX_MESSAGE

_LIST_CHANGED = "notifications/tools/list_changed"
_STRAY = "dropped a response of the server's that answers nothing"


@dataclass
class _Pending:
    """A request of the client's that has not been answered."""

    to_client: Deliver
    size: int
    exchange: Exchange | None = None
    judging: asyncio.Task[None] | None = None
    endless: bool = False
    wants_list_changes: bool = False
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Relay:
    def __init__(self, judge: Judge, session: Session, say: Say) -> None:
        self.session = session
        self._judge, self._say = judge, say
        self._pending: dict[RequestId | None, _Pending] = {}
        self._pending_bytes = 0

    async def from_client(self, payload: Payload, size: int, road: Road) -> None:
        """Raises Rejected."""
        self._check_room(request_ids(payload), size)
        if isinstance(payload, dict) and payload.get("method") in JUDGED:
            exchange = Exchange(self.session, payload, road)
            judging = self.session.tasks.start(self._answer(exchange))
            self._open(payload["id"], _Pending(road.to_client, size, exchange, judging))
            await asyncio.sleep(0)  # a call that need not wait reaches the server in its turn
            return
        messages = each(payload)
        passed = [self._outbound(message, size // len(messages), road) for message in messages]
        await _pass_on(passed, payload, road.to_server)

    async def from_server(
        self, payload: Payload, to_client: Deliver, repeats: Container[RequestId | None] = ()
    ) -> None:
        """`repeats` has the ids of those responses in it that were meant for earlier requests."""
        passed = [self._inbound(message, to_client, repeats) for message in each(payload)]
        if not await _pass_on(passed, payload, to_client):
            await asyncio.sleep(0)  # likewise, a result reaches the client in its turn

    async def fail(self, request_id: RequestId, cause: str, to_client: Deliver) -> None:
        """The server will not answer this request."""
        if request_id in self.session.cancelled:
            self.session.ended_late(request_id)
        elif request_id in self._pending or request_id in self.session.awaited:
            text = f"no answer from the server: {cause}"
            await self.from_server(error_response(request_id, INTERNAL_ERROR, text), to_client)

    def cancel(self, request_id: RequestId, notice: Json | None = None) -> bool:
        """The client no longer waits. Returns whether a judged request takes care of passing on its
        `notice`, since the server may not have heard of that one."""
        pending = self._pending.get(request_id)
        if pending is None:
            return False
        self._close(request_id)
        if pending.exchange is None or pending.judging is None:
            self.session.give_up(request_id, may_pass=True)
            return False
        pending.exchange.notice = notice
        pending.judging.cancel()
        return True

    async def announce_list_change(self, to_client: Deliver | None) -> None:
        """`to_client` is the way to say something unasked in a session of the old era."""
        if self.session.hello is not None and to_client is not None:
            await to_client(notification(_LIST_CHANGED))
        for request_id, pending in list(self._pending.items()):
            if pending.wants_list_changes:
                meta = {"_meta": {SUBSCRIPTION: request_id}}
                await pending.to_client(notification(_LIST_CHANGED, meta))

    def is_watched(self, request_id: RequestId) -> bool:
        pending = self._pending.get(request_id)
        return pending is not None and pending.exchange is not None and pending.exchange.is_watched

    async def judged(self, request_id: RequestId | None) -> None:
        """Wait until the judge has dealt with this request, if it has it."""
        pending = self._pending.get(request_id)
        if pending is not None and pending.exchange is not None:
            await pending.ended.wait()

    async def settled(self, requests: list[RequestId] | None = None) -> None:
        """Wait until these requests, or all but subscriptions, are answered or cancelled."""
        waits = [
            pending.ended
            for request_id, pending in self._pending.items()
            if (not pending.endless if requests is None else request_id in requests)
        ]
        for ended in waits:
            await ended.wait()

    async def close(self) -> None:
        for request_id in list(self._pending):
            self._close(request_id)
        await self.session.tasks.cancel()
        await self.session.tasks.cancel()  # those that they left behind, to tell the server

    def _check_room(self, requests: list[RequestId], size: int) -> None:
        if not requests:
            return
        single = requests[0] if len(requests) == 1 else None
        repeated = len(set(requests)) < len(requests)
        if repeated or any(
            one in self._pending or one in self.session.cancelled for one in requests
        ):
            raise Rejected(single, INVALID_REQUEST, "a request with this id is still pending")
        too_many = len(self._pending) + len(requests) > MAX_PENDING
        if too_many or self._pending_bytes + size > MAX_PENDING_BYTES:
            raise Rejected(single, INTERNAL_ERROR, "too many requests are waiting for an answer")

    def _outbound(self, message: Json, size: int, road: Road) -> Json | None:
        """What the server gets for a message of the client's."""
        if is_request(message):
            if message["method"] == "initialize":
                self.session.hello = part(message, "params")
            endless = message["method"] == "subscriptions/listen"
            self._open(message["id"], _Pending(road.to_client, size, endless=endless))
        elif (cancelled := cancelled_id(message)) is not None:
            return None if self.cancel(cancelled, message) else message
        elif "method" not in message:
            try:
                return self.session.questions.answered(message)
            except KeyError:
                self._say("dropped a response of the client's that answers nothing")
                return None
        return message

    def _inbound(
        self, message: Json, to_client: Deliver, repeats: Container[RequestId | None]
    ) -> Json | None:
        """What the client gets, for now, for a message of the server's."""
        if "method" not in message:
            if message.get("id") not in repeats:
                return self._response(message, to_client)
            self._say(_STRAY)
            return None
        if is_request(message):
            return self.session.questions.asked(message)
        if (cancelled := cancelled_id(message)) is not None:
            return self.session.questions.withdrawn(message, cancelled)
        if message["method"] == _LIST_CHANGED:
            self.session.catalog.forget()
        elif message["method"] == "notifications/subscriptions/acknowledged":
            self._note_subscription(part(message, "params"))
        return message

    def _response(self, response: Json, to_client: Deliver) -> Json | None:
        request_id = response.get("id")
        pending = self._pending.get(request_id)
        if request_id in self.session.awaited:
            answer = self.session.awaited.pop(request_id)
            if not answer.done():  # its task has just been cancelled
                answer.set_result(response)
            if pending is not None:  # over HTTP, the client may have come back on another stream
                pending.to_client = to_client
            return None
        if pending is not None and pending.exchange is None:
            self._close(request_id)
            return response
        if request_id in self.session.cancelled:
            return response if self.session.ended_late(request_id) else None
        # An error with no id is for a message that it could not read, which it may quote, or for a
        # call that went wrong. No rule on results would see it.
        if request_id is None and "result" not in response and not self.session.has_watched:
            return response
        self._say(_STRAY)
        return None

    def _note_subscription(self, params: Json) -> None:
        for request_id, pending in self._pending.items():
            if request_id == part(params, "_meta").get(SUBSCRIPTION):
                wanted = part(params, "notifications").get("toolsListChanged")
                pending.wants_list_changes = wanted is True

    async def _answer(self, exchange: Exchange) -> None:
        request_id = exchange.request["id"]
        try:
            result = await self._judge.answer(exchange)
            response = exchange.response("result", result)
        except RpcError as error:
            response = exchange.response("error", error.error)
        except Exception:
            log.exception("guard_error", rule="gateway")
            response = error_response(request_id, INTERNAL_ERROR, "the request could not be judged")
        pending = self._pending.get(request_id)
        if pending is not None and pending.exchange is exchange:
            await pending.to_client(response)
            self._close(request_id)

    def _open(self, request_id: RequestId, pending: _Pending) -> None:
        self._pending[request_id] = pending
        self._pending_bytes += pending.size

    def _close(self, request_id: RequestId | None) -> None:
        pending = self._pending.pop(request_id)
        self._pending_bytes -= pending.size
        pending.ended.set()


async def _pass_on(messages: list[Json | None], original: Payload, deliver: Deliver) -> bool:
    left = [message for message in messages if message is not None]
    if left:
        await deliver(left if isinstance(original, list) else left[0])
    return bool(left)
