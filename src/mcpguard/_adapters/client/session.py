"""Guards a ClientSession at the one place where all of its requests leave, so that no method of
it, and no client that owns it, goes round the guard."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from mcp import types

from ..._conditions.facts import Location
from ..._rules.concurrency import is_stopped
from ..protocol import ITEM_METHODS, UPDATED, Json, dumped, is_modern
from ..sdk import MCP2
from ..wrapping import Wrap, need, wraps_on
from .outbound import Outbound

_NOTICE_SECONDS = 5


def guard_session(session: Any, wrap: Wrap) -> None:
    def page(cursor: str | None) -> Any:
        return session.list_tools(params=types.PaginatedRequestParams(cursor=cursor))

    outbound = Outbound(wrap, page, session)
    on_list_change(session, outbound.tools.forget)
    screen_notifications(session, wrap, outbound)
    if MCP2:
        _guard_dispatcher(session, wrap, outbound)
    else:
        _guard_send_request(session, wrap, outbound)


def on_list_change(session: Any, notify: Callable[[], None]) -> None:
    handle = need(session, "_message_handler")

    async def notice(message: Any) -> None:
        if isinstance(getattr(message, "root", message), types.ToolListChangedNotification):
            notify()
        await handle(message)

    session._message_handler = notice


def screen_notifications(session: Any, wrap: Wrap, outbound: Outbound) -> None:
    handle, handle_log = need(session, "_message_handler"), need(session, "_logging_callback")

    def screened(message: Any) -> Any:
        if not wrap.engine.policy.governs("resource"):
            return message
        from ..notifications import screened_model

        caller = outbound.subscriber or outbound.caller()
        return screened_model(wrap, message, caller, Location.UNKNOWN)

    async def on_message(message: Any) -> None:
        if (passed := screened(message)) is not None:
            await handle(passed)

    async def on_log(params: Any) -> None:
        if (passed := screened(types.LoggingMessageNotification(params=params))) is not None:
            await handle_log(passed.params)

    session._message_handler, session._logging_callback = on_message, on_log


def _redacting(wrap: Wrap, on_progress: Callable[..., Any]) -> Callable[..., Any]:
    from ..notifications import redacted_text

    return lambda progress, total, text: on_progress(progress, total, redacted_text(wrap, text))


def _screen_events(session: Any, request_id: object, wrap: Wrap, caller: str) -> None:
    """The events of a subscription reach their reader without passing the message handler."""
    from ..notifications import screened

    route = session._listen_routes.get(request_id)
    if route is None:
        return
    inner = route.deliver

    def deliver(event: Any) -> None:
        uri = getattr(event, "uri", None)
        if uri is None or screened(wrap, UPDATED, {"uri": uri}, caller, Location.UNKNOWN):
            inner(event)

    route.deliver = deliver


def _guard_dispatcher(session: Any, wrap: Wrap, outbound: Outbound) -> None:
    inner = need(session, "_dispatcher.send_raw_request")
    need(session, "protocol_version")
    need(session, "_listen_routes")

    async def send_raw_request(method: str, params: Any, opts: Any = None, **kwargs: Any) -> Any:
        if opts and opts.get("on_progress"):
            opts = {**opts, "on_progress": _redacting(wrap, opts["on_progress"])}

        def send(params: Any) -> Any:
            return inner(method, params, opts, **kwargs)

        if method == "tools/call":
            return await outbound.call(params, send, is_modern(session.protocol_version))
        if method == "subscriptions/listen" and opts:
            _screen_events(session, opts.get("request_id"), wrap, outbound.caller())
        if method in ITEM_METHODS:
            modern = is_modern(session.protocol_version)
            return await outbound.about_items(method, params, send, modern)
        edition = outbound.tools.edition
        result = await send(params)
        return await outbound.listed(result, params, edition) if method == "tools/list" else result

    session._dispatcher.send_raw_request = send_raw_request


def _guard_send_request(session: Any, wrap: Wrap, outbound: Outbound) -> None:
    # Only the guard next to the session can know which id a request gets.
    inner = session.send_request if wraps_on(session) else _telling_the_server(session)
    envelope: Any = types.ClientRequest

    async def send_request(request: Any, result_type: Any, *args: Any, **kwargs: Any) -> Any:
        data = dumped(request)
        if len(args) > 2:  # the third is the callback for progress
            args, kwargs["progress_callback"] = args[:2], args[2]
        if kwargs.get("progress_callback"):
            kwargs["progress_callback"] = _redacting(wrap, kwargs["progress_callback"])

        def send(params: Json) -> Any:
            # Never the caller's own request, which it could change while the guard waits.
            is_call = data["method"] == "tools/call"
            kind: Any = (
                types.CallToolRequest if is_call else type(getattr(request, "root", request))
            )
            checked = kind.model_validate({**data, "params": params})
            return inner(envelope(checked), result_type, *args, **kwargs)

        if data.get("method") == "tools/call":
            params = data.get("params")
            # A task's result has no room for a refusal.
            result = await outbound.call(params, send, raises=bool(params and "task" in params))
        elif data.get("method") in ITEM_METHODS:
            result = await outbound.about_items(data["method"], data.get("params"), send)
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
