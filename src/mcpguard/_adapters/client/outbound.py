"""The client's side of a connection: who is calling, and what the server has said of its tools."""

import dataclasses
from collections.abc import Awaitable, Iterable
from typing import Any, TypeVar

import anyio

from ..._conditions.paths import Schema
from ..._engine.callers import identified
from ..._engine.check import Check
from ..._engine.definitions import Entries
from ..._engine.route import ANONYMOUS, Connection, Route
from ..._refusal import Refusal
from .. import listing, wire
from ..latest import Latest
from ..listing import Page
from ..protocol import HEADER_MISMATCH
from ..request import Json, Request
from ..second_name import refuse_second_name
from ..wire import Send
from ..wrapping import Wrap
from .resends import Resends

T = TypeVar("T")


class Outbound(Connection):
    def __init__(self, wrap: Wrap, page: Page | None, target: object) -> None:
        """`page` lists tools by way of `listed` or `tools`, which is how schemas are learnt.
        `target` is what has been wrapped."""
        wrap.for_client()
        self._wrap, self._page, self._target = wrap, page, target
        self.latest = Latest()
        self._caller = identified(wrap.caller) or ANONYMOUS
        self._schemas: dict[str, Schema] = {}
        self._output_schemas: dict[str, Schema | None] = {}
        self._listing = anyio.Lock()
        self._resends = Resends(wrap.engine.clock)

    async def schema(self, tool: str) -> Schema | None:
        if tool not in self._schemas and self._page is not None:
            async with self._listing:
                if tool not in self._schemas:
                    await listing.find_schema(tool, self._page)
        return self._schemas.get(tool)

    async def output_schema(self, tool: str) -> Schema | None:
        return None if await self.schema(tool) is None else self._output_schemas.get(tool)

    async def definitions(self, tool: str) -> Entries | None:
        return None if self._page is None else await self.latest.entries(tool, self._page)

    def session(self) -> str:
        return self._wrap.session

    def caller(self) -> str:
        return self._wrap.engine.acting_as.get() or self._caller

    def route(self, tool: object = None) -> Route:
        schema = self._schemas.get(tool) if isinstance(tool, str) else None
        return Route(self, schema=schema, server=self._wrap.server)

    async def call(
        self, params: Any, send: Send, modern: bool = False, raises: bool = False
    ) -> Any:
        params = params if isinstance(params, dict) else {}
        name = params.get("name")
        request = Request(params, name, self.caller(), self.route(name), modern)
        request = await refuse_second_name(request)
        request.earlier = self._resends.first_try(request)

        async def sending(params: Json, check: Check) -> Any:
            try:
                return await send(params)
            except Exception as error:
                if getattr(error, "code", None) == HEADER_MISMATCH and request.earlier is None:
                    self._resends.expect(check)
                raise

        return await wire.call_tool(self._wrap, request, sending, raises)

    async def call_for_model(self, name: object, arguments: object, send: Send) -> Any:
        """`call`, where results are the SDK's models."""
        return _model(await self.call({"name": name, "arguments": arguments}, send))

    async def refuse(self, name: object, arguments: object, refusal: Refusal, send: Send) -> Any:
        """`send` is for shadow mode, which refuses nothing."""

        def sending(params: Json, check: Check) -> Awaitable[Any]:
            return send(params)

        request = Request({"arguments": arguments}, name, self.caller(), self.route())
        return _model(await wire.call_tool(self._wrap, request.refused(refusal), sending))

    async def listed(self, page: Json, params: Json | None, edition: int) -> Json:
        """`edition` is that of `latest` when the page was asked for."""
        await self._wrap.engine.catch_up()
        self._schemas |= listing.schemas_in(page)
        for tool in listing.tools_in(page):
            self._output_schemas[tool["name"]] = listing.output_schema_of(tool)
        found = listing.definitions_in(page.get("tools"), self._target)
        self.latest.learn(found, edition, (params or {}).get("cursor"), page.get("nextCursor"))
        return listing.filtered(self._wrap, self.caller(), self.route(), page, found)

    def forget_tools(self) -> None:
        """The server has said that its list has changed."""
        self._schemas = {}
        self.latest.forget()

    def offer(self, name: str, schema: Schema, entries: Entries | None = None) -> Schema | None:
        self._schemas[name] = schema
        route = dataclasses.replace(self.route(), definitions=entries)
        return listing.offer(self._wrap, self.caller(), route, name, schema)

    def tools(self, tools: Iterable[T], found: listing.Definitions) -> list[T]:
        """`listed`, for the SDK's models."""
        offered = []
        for tool in tools:
            model: Any = tool
            field = "input_schema" if "input_schema" in vars(model) else "inputSchema"
            own = getattr(model, field)
            self._output_schemas[model.name] = getattr(model, field.replace("input", "output"))
            schema = self.offer(model.name, own, found.get(model.name))
            if schema is not None:
                offered.append(tool if schema is own else model.model_copy(update={field: schema}))
        return offered

    def seen_all(self) -> None:
        """The tools that `offer` has been given are a whole list."""
        self._wrap.advice.see_names(self._schemas, whole=True)


def _model(result: Any) -> Any:
    from mcp.types import CallToolResult

    return CallToolResult.model_validate(result) if isinstance(result, dict) else result
