"""The relay between one client and the server. It pairs each request with its answer, gives calls
and lists to the judge, and passes all else on. It knows no transport and no rule.

Every message of the client's passes `_for_server`, and every one of the server's `_for_client`.
"""

import asyncio
from dataclasses import dataclass, field

from .._adapters.protocol import ITEM_METHODS
from .._adapters.tool_list import schema_of
from .catalog import Catalog
from .exchange import TOOL_CHANGED, Exchange
from .judge import Judge
from .parsing import JUDGED, Rejected
from .session import Session
from .target import Target
from .transports.interfaces import Channel, Connect, Listener, Say, Unreachable
from .transports.messages import (
    INTERNAL_ERROR,
    INVALID_REQUEST,
    LIST_CHANGED,
    MAX_MESSAGE,
    METHOD_NOT_FOUND,
    Json,
    Payload,
    RequestId,
    RpcError,
    cancelled_id,
    each,
    error_response,
    is_id,
    is_request,
    notification,
    part,
    request_ids,
    with_part,
)
from .transports.versions import SUBSCRIPTION

MAX_PENDING = 10_000
MAX_PENDING_BYTES = 4 * MAX_MESSAGE

_SUBSCRIBE = "subscriptions/listen"
_SUBSCRIBED = "notifications/subscriptions/acknowledged"


@dataclass(frozen=True)
class Setup:
    """What all the relays of a gateway have in common."""

    judge: Judge
    target: Target
    say: Say


@dataclass
class _Pending:
    """A request of the client's that has not been answered."""

    method: str
    channel: Channel
    size: int
    wants_list_changes: bool = False
    is_subscribed: bool = False
    exchange: Exchange | None = None
    judging: asyncio.Task[None] | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


class Relay(Listener):
    def __init__(self, setup: Setup, connect: Connect, client: Channel, catalog: Catalog) -> None:
        """`client` takes the messages that belong to no request."""
        self._setup, self._client = setup, client
        self.server = connect(self)
        self._session = Session(self.server, catalog, setup.target.timeout)
        self._pending: dict[RequestId | None, _Pending] = {}
        self._pending_bytes = 0

    async def from_client(self, payload: Payload, size: int, channel: Channel) -> None:
        """Raises Rejected."""
        messages = each(payload)
        about_items = [one["method"] for one in messages if one.get("method") in ITEM_METHODS]
        is_governed = bool(about_items) and await self._setup.judge.governs_items()
        if is_governed and isinstance(payload, list):
            raise Rejected(None, INVALID_REQUEST, f"{about_items[0]} cannot be part of a batch")
        self._check_room(request_ids(payload), size)
        size //= len(messages)
        passed = [await self._for_server(one, size, channel, is_governed) for one in messages]
        if left := [message for message in passed if message is not None]:
            await self.server.send(left if isinstance(payload, list) else left[0], channel)
        else:
            await asyncio.sleep(0)  # a call that need not wait reaches the server in its turn

    async def receive(self, payload: Payload, channel: Channel | None) -> None:
        batches: dict[Channel, list[Json]] = {}
        for message in each(payload):
            pending = None if "method" in message else self._pending.get(message.get("id"))
            way = pending.channel if pending else channel or self._client
            if (passed := self._for_client(message)) is not None:
                batches.setdefault(way, []).append(passed)
        for way, batch in batches.items():
            await way.send(batch if isinstance(payload, list) else batch[0])
        if not batches:
            await asyncio.sleep(0)  # likewise, a result reaches the client in its turn
        await self.drain()

    async def fail(self, request_id: RequestId, cause: str) -> None:
        if request_id in self._session.cancelled:
            self._session.ended_late(request_id)
        elif request_id in self._pending or request_id in self._session.awaited:
            text = f"no answer from the server: {self._setup.target.safe(cause)}"
            await Relay.receive(self, error_response(request_id, INTERNAL_ERROR, text), None)

    async def session_lost(self, cause: str) -> None:
        self._report_loss(cause)
        self._session.catalog.forget()
        for cancellation in self._session.questions.orphan():
            await self._client.send(cancellation)

    async def drain(self) -> None:
        await self._client.drain()

    async def schema_for(self, call: Json) -> Json:
        exchange = Exchange(self._session, call, self._client)
        name = str(exchange.params.get("name"))
        return schema_of(await self._session.catalog.find(name, exchange.list_tools)) or {}

    async def check_resend(self, request_id: RequestId) -> None:
        pending = self._pending.get(request_id)
        if pending and pending.exchange and not await pending.exchange.is_tool_unchanged():
            raise Unreachable(TOOL_CHANGED)
        if request_id in self._session.cancelled:
            raise Unreachable("the request has been cancelled")

    async def announce_list_change(self) -> None:
        if self._session.hello is not None:
            await self._client.send(notification(LIST_CHANGED))
        for request_id, pending in list(self._pending.items()):
            if pending.wants_list_changes and pending.is_subscribed:
                meta = {"_meta": {SUBSCRIPTION: request_id}}
                await pending.channel.send(notification(LIST_CHANGED, meta))

    async def settled(self) -> None:
        """Wait until all requests but subscriptions are answered or cancelled."""
        for pending in list(self._pending.values()):
            if pending.method != _SUBSCRIBE:
                await pending.ended.wait()

    async def close(self, patience: float) -> None:
        for request_id in list(self._pending):
            self._end(request_id)
        await self._session.tasks.cancel()
        await self._session.tasks.cancel()  # those that they left behind, to tell the server
        await self.server.close(patience)

    async def _for_server(
        self, message: Json, size: int, channel: Channel, is_governed: bool
    ) -> Json | None:
        """What the server gets, for now, for a message of the client's. `is_governed` says that it
        is about resources or prompts, and that the policy is too."""
        if is_request(message):
            pending = self._begin(message, size, channel)
            if is_governed and message["method"] == _SUBSCRIBE:
                return await self._if_admitted(Exchange(self._session, message, channel))
            if is_governed or message["method"] in JUDGED:
                pending.exchange = Exchange(self._session, message, channel)
                pending.judging = self._session.tasks.start(self._judge(pending.exchange))
                return None
        elif (cancelled := cancelled_id(message)) is not None:
            return await self._cancel(cancelled, message)
        elif "method" not in message:
            try:
                return self._session.questions.answered(message)
            except KeyError:
                self._setup.say("dropped a response of the client's that answers nothing")
                return None
        return message

    def _for_client(self, message: Json) -> Json | None:
        """What the client gets, for now, for a message of the server's."""
        if "method" not in message:
            return self._response(message)
        if is_request(message):
            return self._session.questions.asked(message)
        if (cancelled := cancelled_id(message)) is not None:
            return self._session.questions.withdrawn(message, cancelled)
        if message["method"] == LIST_CHANGED:
            self._session.catalog.forget()
        elif message["method"] == _SUBSCRIBED:
            return self._subscribed(message)
        return self._setup.judge.screened(message)

    async def _if_admitted(self, exchange: Exchange) -> Json | None:
        request_id = exchange.request["id"]
        try:
            await self._setup.judge.admit(exchange)
        except RpcError as error:
            if request_id in self._pending:
                await self._end(request_id).channel.send(exchange.response("error", error.error))
        return exchange.request if request_id in self._pending else None

    def _response(self, response: Json) -> Json | None:
        request_id = response.get("id")
        pending = self._pending.get(request_id)
        if request_id in self._session.awaited:
            answer = self._session.awaited.pop(request_id)
            if not answer.done():  # its task has just been cancelled
                answer.set_result(response)
            return None
        if pending is not None and pending.exchange is None:
            is_unknown = part(response, "error").get("code") == METHOD_NOT_FOUND
            if is_unknown and pending.wants_list_changes:  # we have promised what the server lacks
                meta = {"_meta": {SUBSCRIPTION: request_id}}
                return self._subscribed(notification(_SUBSCRIBED, meta))
            self._end(request_id)
            opens = pending.method in ("initialize", "server/discover")
            return _declaring_list_changes(response) if opens else response
        if request_id in self._session.cancelled:
            return response if self._session.ended_late(request_id) else None
        # An error with no id is for a message that it could not read, which it may quote, or for a
        # call that went wrong. No rule on results would see it.
        if request_id is None and "result" not in response and not self._session.has_watched:
            return response
        self._setup.say("dropped a response of the server's that answers nothing")
        return None

    def _subscribed(self, message: Json) -> Json:
        """A reload can change the list, whether or not the server's own tools ever change."""
        request_id = part(message, "params", "_meta").get(SUBSCRIPTION)
        pending = self._pending.get(request_id) if is_id(request_id) else None
        if pending is None or not pending.wants_list_changes:
            return message
        pending.is_subscribed = True
        return with_part(message, "params", "notifications", toolsListChanged=True)

    async def _cancel(self, request_id: RequestId, notice: Json) -> Json | None:
        """A judged request passes the notice on by itself, if the server has heard of it."""
        if request_id not in self._pending:
            return notice
        pending = self._end(request_id)
        if pending.exchange is None or pending.judging is None:
            self._session.give_up(request_id, may_pass=True)
        else:
            pending.exchange.notice = notice
            pending.judging.cancel()
        await pending.channel.withdraw(request_id)
        return notice if pending.exchange is None else None

    async def _judge(self, exchange: Exchange) -> None:
        request_id = exchange.request["id"]
        try:
            response = exchange.response("result", await self._setup.judge.answer(exchange))
        except RpcError as error:
            response = exchange.response("error", error.error)
        except Exception:
            self._setup.judge.log_failure()
            response = error_response(request_id, INTERNAL_ERROR, "the request could not be judged")
        pending = self._pending.get(request_id)
        if pending is not None and pending.exchange is exchange:
            await self._end(request_id).channel.send(response)

    def _check_room(self, requests: list[RequestId], size: int) -> None:
        if not requests:
            return
        single = requests[0] if len(requests) == 1 else None
        in_use = any(one in self._pending or one in self._session.cancelled for one in requests)
        if in_use or len(set(requests)) < len(requests):
            raise Rejected(single, INVALID_REQUEST, "a request with this id is still pending")
        too_many = len(self._pending) + len(requests) > MAX_PENDING
        if too_many or self._pending_bytes + size > MAX_PENDING_BYTES:
            raise Rejected(single, INTERNAL_ERROR, "too many requests are waiting for an answer")

    def _begin(self, request: Json, size: int, channel: Channel) -> _Pending:
        pending = self._pending[request["id"]] = _Pending(request["method"], channel, size)
        self._pending_bytes += size
        if pending.method == "initialize":
            self._session.hello = part(request, "params")
        elif pending.method == _SUBSCRIBE:
            wanted = part(request, "params", "notifications")
            pending.wants_list_changes = wanted.get("toolsListChanged") is True
        return pending

    def _end(self, request_id: RequestId | None) -> _Pending:
        pending = self._pending.pop(request_id)
        self._pending_bytes -= pending.size
        pending.ended.set()
        return pending

    def _report_loss(self, cause: str) -> None:
        self._setup.say(f"lost the server, and the next request opens another session: {cause}")


def _declaring_list_changes(response: Json) -> Json:
    """Some clients ignore `list_changed` unless the server has said that it may send it."""
    if not isinstance(part(response, "result", "capabilities").get("tools"), dict):
        return response
    return with_part(response, "result", "capabilities", "tools", listChanged=True)
