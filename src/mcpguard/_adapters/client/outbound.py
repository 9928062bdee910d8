"""The client's side of a connection: who is calling, and what the server has said of its tools."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from ..._conditions.facts import Location, identify
from ..._conditions.paths import Schema
from ..._engine.check import Check
from ..._engine.engine import ListedTool, Resumed
from ..._engine.route import Definition, Route
from ..._refusal import Refusal
from ..._text import digest
from ..._values import PolicyViolation
from .. import wire
from ..protocol import (
    HEADER_MISMATCH,
    SUBSCRIBING,
    Json,
    WireRequest,
    arguments_in,
    refuse_second_name,
)
from ..tool_list import Definitions, ListingConnection, Page, ToolList, definitions_in, schema_of
from ..wire import Send
from ..wrapping import Wrap

if TYPE_CHECKING:
    from ..items import ItemRequests

T = TypeVar("T")

_RESEND_SECONDS = 30
_MAX_RESENDS = 1_000


class _TurnedBack(NamedTuple):
    deadline: float
    resumed: Resumed


class Outbound(ListingConnection):
    def __init__(self, wrap: Wrap, page: Page | None, target: object) -> None:
        """`page` lists tools in such a way that `tools` learns them. `target` is what is
        wrapped."""
        wrap.for_client()
        self.tools, self.page = ToolList(), page
        self._wrap, self._target, self._named = wrap, target, identify(wrap.caller)
        self.subscriber: str | None = None
        """Who has last subscribed. Updates arrive in a task that knows no caller."""
        self._turned_back: dict[str, _TurnedBack] = {}
        """Calls that the server has turned back unread for their headers. The SDK's client sends
        such a call once more, and it must not pay or be asked about twice."""

    def session(self) -> str:
        return self._wrap.session

    def caller(self) -> str:
        return self._wrap.context.caller(self._named)

    def request(self, params: Json, modern: bool = False) -> WireRequest:
        name: Any = params.get("name")
        schema = schema_of(self.tools.latest.get(name)) if isinstance(name, str) else None
        route = Route(self, Location.UNKNOWN, self._wrap.server, schema)
        arguments = arguments_in(params)
        return WireRequest(name, arguments, self.caller(), route, params=params, modern=modern)

    async def call(
        self, params: Any, send: Send, modern: bool = False, raises: bool = False
    ) -> Any:
        request = self.request(params if isinstance(params, dict) else {}, modern)
        await refuse_second_name(request)
        if self._turned_back:
            request.continues = self._first_try(request)

        async def sending(params: Json, check: Check) -> Any:
            try:
                return await send(params)
            except Exception as error:
                if getattr(error, "code", None) == HEADER_MISMATCH and request.continues is None:
                    self._expect_resend(check)
                raise

        return await wire.call(self._wrap, request, sending, PolicyViolation if raises else None)

    def items(self, modern: bool = False) -> "ItemRequests":
        from ..items import ItemRequests

        return ItemRequests(self._wrap, self.caller(), self, Location.UNKNOWN, modern)

    async def about_items(self, method: str, params: Any, send: Send, modern: bool = False) -> Any:
        """Judge and send a request about resources or prompts."""
        if method in SUBSCRIBING:
            self.subscriber = self.caller()
        own = params if isinstance(params, dict) else {}

        def sending(checked: Json, check: Check | None) -> Any:
            return send(params if checked is own else checked)

        return await self.items(modern).answer(method, own, sending)

    async def call_for_model(self, name: object, arguments: object, send: Send) -> Any:
        """The same as `call`, where results are the SDK's models."""
        return _as_model(await self.call({"name": name, "arguments": arguments}, send))

    async def refuse(self, name: object, arguments: object, refusal: Refusal, send: Send) -> Any:
        """Refuse a call and log it. `send` is for shadow mode, which refuses nothing."""
        request = self.request({"name": name, "arguments": arguments})
        request.refuse(refusal)
        return _as_model(await wire.call(self._wrap, request, lambda params, _: send(params)))

    async def listed(self, page: Json, params: Json | None, edition: int) -> Json:
        """Learn from a page, and filter it. `edition` is that of `tools` when it was asked for."""
        await self._wrap.engine.current_policy()  # so that the flags of guards further in are known
        found = definitions_in(page.get("tools"), self._target)
        self.tools.learn(found, edition, (params or {}).get("cursor"), page.get("nextCursor"))
        return await self._wrap.offers.filtered(page, self.caller(), found)

    def offer(self, tools: Sequence[ListedTool]) -> list[Schema | None]:
        """For a framework's own form of a list, the schema to give each tool, or None to hide
        it."""
        for name, schema, _, _ in tools:
            if schema_of(self.tools.latest.get(name)) != schema:
                self.tools.latest[name] = Definition(name, {"inputSchema": schema})
        return self._wrap.offers.offer_now(tools, self.caller())

    def offer_models(self, tools: Iterable[T], found: Definitions) -> list[T]:
        """Filter a list of the SDK's models."""
        models: list[Any] = list(tools)
        own = [schema_of(Definition(model.name, model)) or {} for model in models]
        listed = [
            ListedTool(model.name, schema, (), found.get(model.name))
            for model, schema in zip(models, own, strict=True)
        ]
        offered = []
        for model, old, new in zip(models, own, self.offer(listed), strict=True):
            field = "input_schema" if "input_schema" in vars(model) else "inputSchema"
            if new is not None:
                offered.append(model if new is old else model.model_copy(update={field: new}))
        return offered

    def _expect_resend(self, check: Check) -> None:
        if len(self._turned_back) >= _MAX_RESENDS:
            self._turned_back.clear()  # this is safe, since a resend that is forgotten pays again
        engine = self._wrap.engine
        resumed = Resumed(check.is_approved(), (engine.charger.now(),))
        deadline = engine.services.clock() + _RESEND_SECONDS
        self._turned_back[digest(check.caller, check.tool, check.given)] = _TurnedBack(
            deadline, resumed
        )

    def _first_try(self, request: WireRequest) -> Resumed | None:
        now = self._wrap.engine.services.clock()
        self._turned_back = {
            k: call for k, call in self._turned_back.items() if call.deadline > now
        }
        try:
            key = digest(request.caller, request.tool, request.arguments)
            return self._turned_back.pop(key).resumed
        except (KeyError, TypeError, ValueError, RecursionError):  # or it has no JSON form
            return None


def _as_model(result: Any) -> Any:
    from mcp.types import CallToolResult

    return CallToolResult.model_validate(result) if isinstance(result, dict) else result
