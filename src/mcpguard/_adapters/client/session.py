"""Guards a ClientSession at the one place where all of its requests leave, so that no method of
it, and no client that owns it, goes round the guard."""

from typing import Any

from mcp import types

from .. import wire
from ..request import Json
from ..wrapping import Wrap, need
from .outbound import Outbound

MCP2 = "is_error" in types.CallToolResult.model_fields


def guard_session(session: Any, wrap: Wrap) -> None:
    def page(cursor: str | None) -> Any:
        return session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))

    outbound = Outbound(wrap, page)
    handle = need(session, "_message_handler")

    async def notice(message: Any) -> None:
        if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
            outbound.forget_tools()
        await handle(message)

    if MCP2:
        _guard_dispatcher(session, outbound)
    else:
        _guard_send_request(session, outbound)
    session._message_handler = notice


def _guard_dispatcher(session: Any, outbound: Outbound) -> None:
    inner = need(session, "_dispatcher.send_raw_request")
    need(session, "protocol_version")

    async def send_raw_request(method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
        if method == "tools/call":
            modern = wire.is_modern(session.protocol_version)
            return await outbound.call(params, lambda p: inner(method, p, *args, **kwargs), modern)
        result = await inner(method, params, *args, **kwargs)
        return outbound.listed(result) if method == "tools/list" else result

    session._dispatcher.send_raw_request = send_raw_request


def _guard_send_request(session: Any, outbound: Outbound) -> None:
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
            result = await outbound.call(params, send, raises=bool(params and "task" in params))
        else:
            result = await inner(request, result_type, *args, **kwargs)
            if data.get("method") == "tools/list":
                result = outbound.listed(wire.dumped(result))
        return result_type.model_validate(result) if isinstance(result, dict) else result

    session.send_request = send_request
