"""The server's side of a request: who is calling, and how to reach a person behind the client."""

import inspect
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from ..._conditions.paths import Schema
from ..._decorators.identity import principal
from ..._engine.approvals import Question
from ..._engine.check import ANONYMOUS, Attempt, Route
from ..._observe.log import log
from ..._values import Call, Refusal
from .. import elicit, wire
from ..wrapping import Wrap

Page = Callable[[str | None], Awaitable[Any]]


class Inbound(Route):
    local = True
    dispatched = False
    """Once the call is on its way to the tool, it is too late to end the round with a question."""

    def __init__(self, context: Any, page: Page | None) -> None:
        """`context` is the SDK's request context, or None for a call that no client made."""
        self._context, self._page = context, page
        self.modern = wire.is_modern(getattr(context, "protocol_version", None))

    async def attempt(self, wrap: Wrap, tool: object, arguments: object) -> Attempt:
        caller: object = wrap.caller or principal(getattr(self._context, "request", None))
        if callable(caller):
            caller = await self._name(caller)
        attempt = Attempt(tool, arguments, ANONYMOUS, self)
        if isinstance(caller, str) and caller:
            attempt.caller = caller
        elif wrap.caller is not None:
            attempt.fault = Refusal("guard_error", "The caller could not be identified")
        return attempt

    async def schema(self, tool: str) -> Schema | None:
        # Not kept: a server may list other tools for another caller.
        return None if self._page is None else await wire.find_schema(tool, self._page)

    def session(self) -> str | None:
        if self._context is None or self.modern or self._context.session.client_params is None:
            return None
        session = self._context.session
        # On 2.x each request has a session object of its own, over one connection.
        state = vars(getattr(session, "_connection", session))
        name: str = state.setdefault("__mcpguard_session__", secrets.token_hex(12))
        return name

    async def ask(self, call: Call, timeout: float | None) -> bool | None:
        if self._context is None or (self.modern and self.dispatched):
            return None
        session = self._context.session
        if self.modern:
            if elicit.can_show_form(session.client_capabilities):
                raise Question(call, timeout)
            return None
        if not elicit.can_show_form(session.client_params and session.client_params.capabilities):
            return None
        request = self._context.request_id
        answer = await session.elicit_form(elicit.message(call), elicit.FORM, request)
        return elicit.is_yes(wire.dumped(answer))

    async def _name(self, function: Callable[[Any], object]) -> object:
        try:
            name = function(self._context)
            name = await name if inspect.isawaitable(name) else name
        except Exception:
            log.exception("guard_error", rule="caller")
            return None
        if not isinstance(name, str) or not name:
            log.error("guard_error", rule="caller", returned=type(name).__name__)
        return name
