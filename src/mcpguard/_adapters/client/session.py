"""Guards a ClientSession at the one place where all of its requests leave, so that no method of
it, and no client that owns it, goes round the guard."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import types

from ..._rules.concurrency import is_stopped
from ..protocol import Json, dumped, is_modern
from ..wrapping import Wrap, need, wraps_on
from .outbound import Outbound

MCP2 = "is_error" in types.CallToolResult.model_fields

_NOTICE_SECONDS = 5


def guard_session(session: Any, wrap: Wrap) -> None:
    def page(cursor: str | None) -> Any:
        return session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))

    outbound = Outbound(wrap, page, session)
    on_list_change(session, outbound.tools.forget)
    if MCP2:
        _guard_dispatcher(session, outbound)
    else:
        _guard_send_request(session, outbound)


def on_list_change(session: Any, notify: Callable[[], None]) -> None:
    handle = need(session, "_message_handler")

    async def notice(message: Any) -> None:
        if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
            notify()
        await handle(message)

    session._message_handler = notice


def _guard_dispatcher(session: Any, outbound: Outbound) -> None:
    inner = need(session, "_dispatcher.send_raw_request")
    need(session, "protocol_version")

    async def send_raw_request(method: str, params: Any, *args: Any, **kwargs: Any) -> Any:
        if method == "tools/call":
            modern = is_modern(session.protocol_version)
            return await outbound.call(params, lambda p: inner(method, p, *args, **kwargs), modern)
        edition = outbound.tools.edition
        result = await inner(method, params, *args, **kwargs)
        return await outbound.listed(result, params, edition) if method == "tools/list" else result

    session._dispatcher.send_raw_request = send_raw_request


def _guard_send_request(session: Any, outbound: Outbound) -> None:
    # Only the guard next to the session can know which id a request gets.
    inner = session.send_request if wraps_on(session) else _telling_the_server(session)
    envelope: Any = types.ClientRequest

    async def send_request(request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
        data = dumped(request)

        def send(params: Json) -> Any:
            # Never the caller's own request, which it could change while the guard waits.
            checked = types.CallToolRequest.model_validate({**data, "params": params})
            return inner(envelope(checked), result_type, *args, **kwargs)

        if data.get("method") == "tools/call":
            params = data.get("params")
            # A task's result has no room for a refusal.
            result = await outbound.call(params, send, raises=bool(params and "task" in params))
        else:
            edition = outbound.tools.edition
            result = await inner(request, result_type, *args, **kwargs)
            if data.get("method") == "tools/list":
                result = await outbound.listed(dumped(result), data.get("params"), edition)
        return result_type.model_validate(result) if isinstance(result, dict) else result

    session.send_request = send_request


def _telling_the_server(session: Any) -> Callable[..., Awaitable[Any]]:
    """A session of 1.x that is cancelled only stops waiting, and leaves the server at work."""
    inner = session.send_request
    need(session, "_request_id")
    envelope: Any = types.ClientNotification
    closed = anyio.BrokenResourceError, anyio.ClosedResourceError

    async def send_request(*args: Any, **kwargs: Any) -> Any:
        request_id = session._request_id  # it takes that number before it first waits
        try:
            return await inner(*args, **kwargs)
        except anyio.get_cancelled_exc_class():
            if is_stopped():
                notice = {"method": "notifications/cancelled", "params": {"requestId": request_id}}
                with (
                    anyio.move_on_after(_NOTICE_SECONDS, shield=True),
                    contextlib.suppress(*closed),
                ):
                    await session.send_notification(envelope.model_validate(notice))
            raise

    return send_request
