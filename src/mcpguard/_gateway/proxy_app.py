"""How FastMCP's proxy is set up. Only `proxy` imports this, and only once it is needed."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from fastmcp.client.transports import ClientTransport, StdioTransport
from fastmcp.exceptions import FastMCPError
from fastmcp.server import create_proxy
from fastmcp.server.middleware import Middleware
from fastmcp.server.providers.proxy import ProxyClient
from mcp import MCPError
from mcp_types import INTERNAL_ERROR, Tool
from mcp_types.methods import validate_server_result

from .._adapters.listing import tools_in
from .._adapters.wire import dumped
from .._adapters.wrapping import need
from .reply import AsgiMessage, AsgiSend, Reply
from .transports.messages import Json, part

KEY_HEADER = "x-mcpguard-key"


class KeptProcess(StdioTransport):
    """Only `disconnect` ends the server. A request that is cancelled while it connects closes its
    transport, so under a short time limit a server would never get to start."""

    async def close(self) -> None:
        pass


class _FailuresAsErrors(Middleware):
    """The proxy would turn a crash or a protocol error into an error result. That says that the
    tool has failed, and earns a refund, though it may have done its work."""

    async def on_call_tool(self, context: Any, call_next: Any) -> Any:
        try:
            return await call_next(context)
        except FastMCPError as error:  # the server's own error results are returned, not raised
            if isinstance(error.__cause__, MCPError):
                raise error.__cause__ from None
            raise MCPError(INTERNAL_ERROR, str(error)) from None


class _Client(ProxyClient[ClientTransport]):
    """The SDK rejects a whole list for one tool that it finds odd. This leaves that tool out."""

    sent: dict[str, Json]
    """Each tool as the server last listed it. The proxy's copies of this client share it."""

    async def list_tools(self, *args: Any, **kwargs: Any) -> list[Tool]:
        session = self.session  # not `self`, which serves one request, as the session may many
        dispatcher = need(session, "_dispatcher")
        send = partial(need(type(dispatcher), "send_raw_request"), dispatcher)

        async def send_raw_request(method: str, *args: Any, **kwargs: Any) -> Json:
            result: Json = await send(method, *args, **kwargs)
            if method != "tools/list":
                return result
            version = session.protocol_version or ""
            valid = [tool for tool in tools_in(result) if _is_valid(tool, result, version)]
            self.sent.update((tool["name"], tool) for tool in valid)
            return {**result, "tools": valid}

        dispatcher.send_raw_request = send_raw_request
        return await super().list_tools(*args, **kwargs)


def _is_valid(tool: Json, page: Json, version: str) -> bool:
    try:
        validate_server_result("tools/list", version, {**page, "tools": [tool]})
    except ValueError:
        logging.getLogger(__name__).warning("left out the tool %r: it is malformed", tool["name"])
        return False
    return True


async def _in_its_own_words(sent: dict[str, Json], context: Any, call_next: Any) -> Any:
    """The proxy makes up titles and expands references, which a pin would take for a change."""
    result = await call_next(context)
    if context.method != "tools/list":
        return result
    page = dumped(result)
    tools = []
    for tool in tools_in(page):
        own = sent.get(tool["name"], tool)
        kept = ["title", "description", "inputSchema", "annotations"]
        if part(own, "outputSchema").get("type") == "object":  # others may need adapting to the era
            kept.append("outputSchema")
        others = {key: value for key, value in tool.items() if key not in kept}
        tools.append(others | {key: own[key] for key in kept if key in own})
    return {**page, "tools": tools}


def application(
    transport: ClientTransport, key: str, *, new_era: bool, shared: bool
) -> Callable[..., Awaitable[None]]:
    fastmcp_log = logging.getLogger("fastmcp")  # on import, it set up tracebacks in colour
    fastmcp_log.handlers, fastmcp_log.propagate = [], True
    # It logs a call's error before `redact` has seen it.
    logging.getLogger("fastmcp.server.server").disabled = True
    handlers = _nobodys_handlers() if shared else {}
    mode = "auto" if new_era else "legacy"
    client = _Client(transport, mode=mode, forward_incoming_headers=False, **handlers)
    client.sent = {}
    proxy = create_proxy(client, name="mcpguard", provider_error_strategy="raise")
    proxy.add_middleware(_FailuresAsErrors())
    need(proxy, "_mcp_server.middleware").append(partial(_in_its_own_words, client.sent))
    app = proxy.http_app(path="/mcp")

    async def locked(scope: AsgiMessage, receive: Any, send: AsgiSend) -> None:
        given = dict(scope.get("headers", ())).get(KEY_HEADER.encode(), b"")
        if scope["type"] == "lifespan" or secrets.compare_digest(given, key.encode()):
            await app(scope, receive, send)  # type: ignore[arg-type]
        else:
            await Reply(send).whole(403)

    return locked


def _nobodys_handlers() -> dict[str, Any]:
    """One process cannot say which client it means, so none gets its questions or its log."""

    async def ignore(message: object) -> None:
        pass

    unanswered = dict.fromkeys(("roots", "sampling_handler", "elicitation_handler"))
    return {**unanswered, "log_handler": ignore, "message_handler": ignore}
