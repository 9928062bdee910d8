"""The server's side of a request: who is calling, and how to reach a person behind the client."""

import inspect
import secrets
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from mcp.server.session import ServerSession

from ..._conditions.paths import Schema
from ..._engine.approvals import Question
from ..._engine.callers import identified
from ..._engine.definitions import Entries
from ..._engine.route import ANONYMOUS, Connection
from ..._observe.log import log
from ..._values import Call
from .. import elicit, wire
from ..client.session import MCP2
from ..decorators.hosts import ambient_principal, principal
from ..listing import Page, find_schema, find_tool, output_schema_of
from ..wrapping import Wrap, need_later

LookUp = Callable[[str, Hashable, Page | None], Awaitable[Entries | None]]
"""Gives a tool's definitions, for whoever is asking."""


def check_sdk() -> None:
    if MCP2:
        need_later(ServerSession, "_connection")


class Inbound(Connection):
    def __init__(self, context: Any, page: Page | None, look_up: LookUp) -> None:
        """`context` is the SDK's request context, or None for a call that no client made."""
        self._context, self._page, self._look_up = context, page, look_up
        self._caller: str | None = None
        self.modern = wire.is_modern(getattr(context, "protocol_version", None))
        self.can_end_round = page is not None
        """Once a call is on its way to the tool, it is too late to end a round and ask."""

    async def caller(self, wrap: Wrap) -> str | None:
        """None if the user's function fails to name one."""
        if wrap.caller is None:
            self._caller = self._named_by_token() or ANONYMOUS
        elif callable(wrap.caller):
            self._caller = await self._named_by(wrap.caller)
        else:
            self._caller = identified(wrap.caller)
        return self._caller

    async def schema(self, tool: str) -> Schema | None:
        # Not kept: a server may list other tools for another caller.
        return None if self._page is None else await find_schema(tool, self._page)

    async def output_schema(self, tool: str) -> Schema | None:
        return None if self._page is None else output_schema_of(await find_tool(tool, self._page))

    async def definitions(self, tool: str) -> Entries | None:
        return await self._look_up(tool, (self._caller, self.session()), self._page)

    def session(self) -> str | None:
        if self._context is None or self.modern or self._context.session.client_params is None:
            return None
        session = self._context.session
        # On 2.x each request has a session object of its own, over one connection.
        state = vars(session._connection if MCP2 else session)
        name: str = state.setdefault("__mcpguard_session__", secrets.token_hex(12))
        return name

    async def ask(self, call: Call, timeout: float | None) -> bool | None:
        if self._context is None:
            return None
        session = self._context.session
        if self.modern:
            if self.can_end_round and elicit.can_show_form(session.client_capabilities):
                raise Question(call, timeout)
            return None
        if not elicit.can_show_form(session.client_params and session.client_params.capabilities):
            return None
        request = self._context.request_id
        answer = await session.elicit_form(elicit.message(call), elicit.FORM, request)
        return elicit.is_yes(wire.dumped(answer))

    def _named_by_token(self) -> str | None:
        if self._context is None:  # a background task has its caller's token, but no request
            return ambient_principal()
        return principal(getattr(self._context, "request", None))

    async def _named_by(self, function: Callable[[Any], object]) -> str | None:
        try:
            name = function(self._context)
            name = await name if inspect.isawaitable(name) else name
            caller = identified(name)
        except Exception:
            log.exception("guard_error", rule="caller")
            return None
        if caller is None:
            log.error("guard_error", rule="caller", returned=type(name).__name__)
        return caller
