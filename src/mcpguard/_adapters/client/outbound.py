"""The client's side of a connection: who is calling, and what the server has said of its tools."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, TypeVar

import anyio

from ..._conditions.paths import Schema
from ..._engine.check import ANONYMOUS, Attempt, Route
from ..._text import digest
from ..._values import Refusal, unavailable
from .. import wire
from ..wire import Json, Send
from ..wrapping import Wrap

T = TypeVar("T")

# FastMCP runs an app's tool under this second name too, which no rule spells.
SECOND_NAME = re.compile(r"__[0-9a-f]{12}_.", re.S)

_HEADER_MISMATCH = -32020
_RESEND_SECONDS = 30
_MAX_RESENDS = 1_000


class Outbound(Route):
    def __init__(self, wrap: Wrap, page: Callable[[str | None], Awaitable[Any]] | None) -> None:
        """`page` lists tools by way of `listed` or `tools`, which is how schemas are learnt."""
        wrap.for_client()
        self._wrap, self._pipeline, self._page = wrap, wrap.pipeline, page
        self._caller = str(wrap.caller or ANONYMOUS)
        self._schemas: dict[str, Schema] = {}
        self._listing = anyio.Lock()
        self._turned_back: dict[str, tuple[float, Attempt]] = {}

    async def schema(self, tool: str) -> Schema | None:
        if tool not in self._schemas and self._page is not None:
            async with self._listing:
                if tool not in self._schemas:
                    await wire.find_schema(tool, self._page)
        return self._schemas.get(tool)

    def session(self) -> str:
        return self._wrap.session

    def attempt(self, tool: object, arguments: object) -> Attempt:
        return Attempt(tool, arguments, self._pipeline.acting_as.get() or self._caller, self)

    async def call(
        self, params: Any, send: Send, modern: bool = False, raises: bool = False
    ) -> Any:
        params = params if isinstance(params, dict) else {}
        name, arguments, attempt = params.get("name"), params.get("arguments"), None
        try:
            if (forward := self._admit_at_once(name, arguments, params)) is None:
                attempt = await self._prepare(name, arguments, raises)
                return await wire.call_tool(self._wrap, attempt, params, send, modern)
            result = await send({**params, "arguments": forward})
            if modern and wire.unfinished(result):
                return await self._wrap.rounds.suspend(self.attempt(name, arguments), result)
            return result
        except Exception as error:
            if getattr(error, "code", None) == _HEADER_MISMATCH:
                self._expect_resend(attempt or self.attempt(name, arguments))
            raise

    async def call_for_model(self, name: object, arguments: object, send: Send) -> Any:
        """`call`, where results are the SDK's models."""
        return _model(await self.call({"name": name, "arguments": arguments}, send))

    async def refuse(self, name: object, arguments: object, refusal: Refusal, send: Send) -> Any:
        attempt = self.attempt(name, arguments)
        attempt.fault = refusal
        return _model(await wire.call_tool(self._wrap, attempt, {}, send, False))

    def listed(self, listing: Json) -> Json:
        self._schemas |= wire.schemas_in(listing)
        return wire.filtered(self._pipeline, listing)

    def offer(self, name: str, schema: Schema) -> Schema | None:
        self._schemas[name] = schema
        return wire.offer(self._pipeline, name, schema)

    def tools(self, tools: Iterable[T]) -> list[T]:
        """`listed`, for the SDK's models."""
        offered = []
        for tool in tools:
            model: Any = tool
            field = "input_schema" if "input_schema" in vars(model) else "inputSchema"
            if (schema := self.offer(model.name, own := getattr(model, field))) is not None:
                offered.append(tool if schema is own else model.model_copy(update={field: schema}))
        return offered

    def _admit_at_once(self, name: object, arguments: object, params: Json) -> Json | None:
        """For the first round of a call to a tool that the server has listed."""
        if type(name) is not str or type(arguments) is not dict or name not in self._schemas:
            return None
        if self._turned_back or "requestState" in params or "inputResponses" in params:
            return None
        pipeline = self._pipeline
        plan, caller = pipeline.policy.plan(name), pipeline.acting_as.get() or self._caller
        flags = plan.flags and plan.own_flags(self._schemas[name])
        return pipeline.admit_at_once(plan, arguments, caller, self, flags)

    async def _prepare(self, name: object, arguments: object, raises: bool) -> Attempt:
        attempt = self.attempt(name, arguments)
        attempt.must_raise = raises
        if isinstance(name, str) and SECOND_NAME.match(name) and await self.schema(name) is None:
            attempt.fault = unavailable("second name")
        if self._turned_back:
            self._note_resend(attempt)
        return attempt

    def _expect_resend(self, attempt: Attempt) -> None:
        """The server turned the call back unread, and the SDK's client will send it once more."""
        if attempt.resent:
            return
        if len(self._turned_back) >= _MAX_RESENDS:
            self._turned_back.clear()
        deadline = self._pipeline.clock() + _RESEND_SECONDS
        self._turned_back[digest(attempt.caller, attempt.tool, attempt.arguments)] = (
            deadline,
            attempt,
        )

    def _note_resend(self, attempt: Attempt) -> None:
        now = self._pipeline.clock()
        self._turned_back = {k: v for k, v in self._turned_back.items() if v[0] > now}
        key = digest(attempt.caller, attempt.tool, attempt.arguments)
        if first := self._turned_back.pop(key, None):
            attempt.resent = attempt.prepaid = True
            attempt.approved = first[1].approved


def _model(result: Any) -> Any:
    from mcp.types import CallToolResult

    return CallToolResult.model_validate(result) if isinstance(result, dict) else result
