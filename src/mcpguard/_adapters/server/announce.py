"""Tells a wrapped server's clients that a reload has changed its list of tools."""

import contextlib
import weakref
from collections.abc import Iterator
from functools import partial
from typing import Any

from mcp import types

from ..._engine.background import Spawner, spawner
from .. import wire
from ..client.session import MCP2
from ..protocol import SUBSCRIPTION


class Announcer:
    """In the old era it tells each session that has listed the tools, and in the new one each
    subscription that asks to be told. The `context` is the SDK's, for one request."""

    def __init__(self) -> None:
        self._sessions: weakref.WeakKeyDictionary[Any, Spawner] = weakref.WeakKeyDictionary()
        self._subscriptions: dict[object, tuple[Any, Spawner]] = {}

    def note_list(self, context: Any) -> None:
        if context is not None and not wire.is_modern(getattr(context, "protocol_version", None)):
            # On 2.x each request has a session object of its own, over one connection.
            self._sessions[context.session._connection if MCP2 else context.session] = spawner()

    @contextlib.contextmanager
    def subscription(self, context: Any) -> Iterator[None]:
        key = object()
        match context.params:
            case {"notifications": {"toolsListChanged": True}}:
                self._subscriptions[key] = context, spawner()
        try:
            yield
        finally:
            self._subscriptions.pop(key, None)

    def announce(self) -> None:
        for reference in self._sessions.keyrefs():  # a copy, as another thread may add one
            if (session := reference()) is not None:
                self._sessions[session](partial(_tell_session, session))
        for context, spawn in list(self._subscriptions.values()):
            spawn(partial(_tell_subscription, context))


async def _tell_session(session: Any) -> None:
    with contextlib.suppress(Exception):  # it has ended, or has no way to say something unasked
        await session.send_tool_list_changed()


async def _tell_subscription(context: Any) -> None:
    params = {"_meta": {SUBSCRIPTION: context.request_id}}
    notification = types.ToolListChangedNotification.model_validate({"params": params})
    with contextlib.suppress(Exception):  # it has just ended
        await context.session.send_notification(notification, context.request_id)
