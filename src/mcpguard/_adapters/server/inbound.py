"""The server's side of a request: who is calling, and how to reach a person behind the client."""

import functools
import inspect
import secrets
from collections.abc import Awaitable, Callable, Collection, Hashable, Sequence
from typing import Any

from mcp.server.session import ServerSession

from ..._conditions.facts import ANONYMOUS, identify
from ..._conditions.paths import Schema
from ..._engine.route import AskNextRound, Connection, Definition, Question
from ..._observe.log import log
from ..decorators.signature import Signature
from ..hosts import ambient_principal, principal
from ..protocol import approval_form, approves, can_show_form, dumped, is_modern
from ..sdk import MCP2
from ..tool_list import Page, ToolList, definitions_in, schema_of
from ..wrapping import Wrap, need_later

LookUp = Callable[[str, Hashable, Page | None], Awaitable[Sequence[Definition] | None]]
"""Gives a tool's definitions, for whoever is asking."""


def check_sdk() -> None:
    if MCP2:
        need_later(ServerSession, "_connection")


@functools.lru_cache(maxsize=256)
def _names_of_fields(function: Any) -> list[set[str]]:
    return list(Signature(function).names_of_fields())


class Inbound(Connection):
    def __init__(self, context: Any, page: Page | None, look_up: LookUp) -> None:
        """`context` is the SDK's request context, or None for a call that no client made."""
        self._context, self._page, self._look_up = context, page, look_up
        self._caller: str | None = None
        self._tools: ToolList | None = None
        self.modern = is_modern(getattr(context, "protocol_version", None))
        self.can_end_round = page is not None
        """Once a call is on its way to the tool, it is too late to end a round and ask."""

    async def caller(self, wrap: Wrap) -> str | None:
        """Who is calling, or None if that cannot be told."""
        if wrap.caller is None:
            self._caller = self._named_by_token() or ANONYMOUS
        elif callable(wrap.caller):
            self._caller = await self._named_by(wrap.caller)
        else:
            self._caller = identify(wrap.caller)
        return self._caller

    async def schema(self, tool: str) -> Schema | None:
        tools, page = self._own_list()
        return schema_of(await tools.find(tool, page))

    async def output_schema(self, tool: str) -> Schema | None:
        tools, page = self._own_list()
        return schema_of(await tools.find(tool, page), "output")

    async def names(self) -> Collection[str]:
        tools, page = self._own_list()
        return await tools.names(page)

    async def definitions(self, tool: str) -> Sequence[Definition] | None:
        return await self._look_up(tool, (self._caller, self.session()), self._page)

    def aliases(self, function: object, key: str) -> Collection[str]:
        try:
            return {name for names in _names_of_fields(function) if key in names for name in names}
        except Exception:  # it has no function, or none whose types can be read
            return ()

    def session(self) -> str | None:
        if self._context is None or self.modern or self._context.session.client_params is None:
            return None
        session = self._context.session
        # On 2.x each request has a session object of its own, over one connection.
        state = vars(session._connection if MCP2 else session)
        name: str = state.setdefault("__mcpguard_session__", secrets.token_hex(12))
        return name

    async def ask(self, question: Question) -> bool | None:
        if self._context is None:
            return None
        session = self._context.session
        if self.modern:
            if self.can_end_round and can_show_form(session.client_capabilities):
                raise AskNextRound(question)
            return None
        if not can_show_form(session.client_params and session.client_params.capabilities):
            return None
        form, request = approval_form(question.call), self._context.request_id
        answer = await session.elicit_form(form["message"], form["requestedSchema"], request)
        return approves(dumped(answer))

    def _own_list(self) -> tuple[ToolList, Page | None]:
        """The list is kept for this request alone, since the server may list other tools for
        another caller, and does not say when they change."""
        tools = self._tools = self._tools or ToolList()
        ask = self._page

        async def page(cursor: str | None) -> Any:
            listing = dumped(await ask(cursor)) if ask else {}
            found = definitions_in(listing.get("tools"))
            tools.learn(found, tools.edition, cursor, listing.get("nextCursor"))
            return listing

        return tools, page

    def _named_by_token(self) -> str | None:
        if self._context is None:  # a background task has its caller's token, but no request
            return ambient_principal()
        return principal(getattr(self._context, "request", None))

    async def _named_by(self, function: Callable[[Any], object]) -> str | None:
        try:
            name = function(self._context)
            name = await name if inspect.isawaitable(name) else name
            caller = identify(name)
        except Exception:
            log.exception("guard_error", rule="caller")
            return None
        if caller is None:
            log.error("guard_error", rule="caller", returned=type(name).__name__)
        return caller
