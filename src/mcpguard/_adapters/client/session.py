"""Guards a ClientSession at the one place where all of its requests leave, so that no method of
it, and no client that owns it, goes round the guard."""

from typing import Any

from mcp import types

from .. import wire
from ..wire import Json
from ..wrapping import Wrap, need
from .outbound import Outbound

MCP2 = "is_error" in types.CallToolResult.model_fields


def guard_session(session: Any, wrap: Wrap) -> None:
    def page(cursor: str | None) -> Any:
        return session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))

    (_guard_dispatcher if MCP2 else _guard_send_request)(session, wrap, Outbound(wrap, page))


def _guard_dispatcher(session: Any, wrap: Wrap, route: Outbound) -> None:
    inner = need(session, "_dispatcher.send_raw_request")

    async def send_raw_request(method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
        if method == "tools/call":
            modern = wire.is_modern(session.protocol_version)
            return await route.call(params, lambda p: inner(method, p, *args, **kwargs), modern)
        result = await inner(method, params, *args, **kwargs)
        return route.listed(result) if method == "tools/list" else result

    session._dispatcher.send_raw_request = send_raw_request


def _guard_send_request(session: Any, wrap: Wrap, route: Outbound) -> None:
    inner = session.send_request
    envelope: Any = types.ClientRequest

    async def send_request(request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
        data = wire.dumped(request)

        def send(params: Json) -> Any:
            # Never the caller's own request, which it could change while the guard waits.
            checked = types.CallToolRequest.model_validate({**data, "params": params})
            return inner(envelope(checked), result_type, *args, **kwargs)

        if data.get("method") == "tools/call":
            params = data.get("params")
            # A task's result has no room for a refusal.
            result = await route.call(params, send, raises=bool(params and "task" in params))
        else:
            result = await inner(request, result_type, *args, **kwargs)
            if data.get("method") == "tools/list":
                result = route.listed(wire.dumped(result))
        return result_type.model_validate(result) if isinstance(result, dict) else result

    session.send_request = send_request
