"""Tells a wrapped server's clients that a reload has changed its list of tools."""

import contextlib
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

from mcp import types

from ..._rules.concurrency import CallSoon, call_soon_here, spawn
from ..protocol import SUBSCRIPTION, is_modern
from ..sdk import MCP2


class Announcer:
    """Tells each session that has listed the tools or, since protocol 2026-07-28, each
    subscription that asks to be told. The `context` is the SDK's, for one request."""

    def __init__(self) -> None:
        self._sessions: weakref.WeakKeyDictionary[Any, CallSoon] = weakref.WeakKeyDictionary()
        self._subscriptions: dict[object, tuple[Any, CallSoon]] = {}

    def note_list(self, context: Any) -> None:
        if context is not None and not is_modern(getattr(context, "protocol_version", None)):
            # On 2.x each request has a session object of its own, over one connection.
            self._sessions[context.session._connection if MCP2 else context.session] = (
                call_soon_here()
            )

    @contextlib.contextmanager
    def subscription(self, context: Any) -> Iterator[None]:
        key = object()
        match context.method, context.params:
            case "subscriptions/listen", {"notifications": {"toolsListChanged": True}}:
                self._subscriptions[key] = context, call_soon_here()
        try:
            yield
        finally:
            self._subscriptions.pop(key, None)

    def announce(self) -> None:
        for reference in self._sessions.keyrefs():  # a copy, as another thread may add one
            if (session := reference()) is not None:
                self._sessions[session](partial(spawn, partial(_tell_session, session)))
        for context, call_soon in list(self._subscriptions.values()):
            call_soon(partial(spawn, partial(_tell_subscription, context)))


async def _tell_session(session: Any) -> None:
    with contextlib.suppress(Exception):  # it has ended, or has no way to say something unasked
        await session.send_tool_list_changed()


async def _tell_subscription(context: Any) -> None:
    params = {"_meta": {SUBSCRIPTION: context.request_id}}
    notification = types.ToolListChangedNotification.model_validate({"params": params})
    with contextlib.suppress(Exception):  # it has just ended
        await context.session.send_notification(notification, context.request_id)
