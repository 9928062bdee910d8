"""What the guard needs of the server or framework that calls it, and is not given: the caller's
token, the error class that reaches the model, and which parameters the host fills in.

Nothing is imported here. A host that is not loaded is not calling.
"""

import functools
import re
import sys
import types
import typing
from typing import Annotated, Any
from urllib.parse import quote

from .._conditions.facts import UNIDENTIFIED, Identity
from .._values import Decision, PolicyViolation

# Each host shows the model the message of its own error class, and masks any other.
_ERRORS = {
    "mcp.server.mcpserver.exceptions": "ToolError",
    "mcp.server.fastmcp.exceptions": "ToolError",
    "fastmcp.exceptions": "ToolError",
    "pydantic_ai.exceptions": "ToolFailed",
    "langchain_core.tools.base": "ToolException",
}
# How frameworks pause a run for a person. They resume by making the call again.
_PAUSES = {
    "langgraph.errors": ("GraphBubbleUp",),
    "pydantic_ai.exceptions": ("ApprovalRequired", "CallDeferred"),
}
_MODULES = re.compile(
    r"(mcp|fastmcp|uncalled_for|docket|agents\.(run|tool)_context|pydantic_ai|google\.adk"
    r"|lang(chain|graph)\w*)\b"
)
_INJECTED = re.compile("Context|Runtime|RunnableConfig|CallbackManager|Injected|Depend|Resolve")


def principal(request: Any) -> str | None:
    """The caller that an HTTP request's token names. On 1.x, `get_access_token()` would give the
    first token of the session."""
    if request is None:
        return None
    user: Any = getattr(request, "scope", {}).get("user")
    return _identity(user.access_token) if hasattr(user, "access_token") else None


def ambient_principal() -> str | None:
    """The same for a decorated handler or a background task, which is not given the request."""
    auth = sys.modules.get("mcp.server.auth.middleware.auth_context")
    if auth is None or (user := auth.auth_context_var.get()) is None:
        # FastMCP starts a task without its token if that has expired in the queue, or was lost.
        tasks = sys.modules.get("fastmcp_tasks.context")
        task = tasks and tasks.get_task_context()
        return UNIDENTIFIED if task and task.task_scope is not None else None
    current = getattr(sys.modules.get("mcp.server.lowlevel.server"), "request_ctx", None)  # 1.x
    context = current and current.get(None)
    return (context and principal(context.request)) or _identity(user.access_token)


def violation(decision: Decision) -> PolicyViolation:
    return _violation_class(*filter(sys.modules.__contains__, _ERRORS))(decision)


def is_pause(error: BaseException) -> bool:
    """Whether a framework raises this error to pause its run."""
    return any(
        isinstance(error, getattr(sys.modules.get(module), name, ()))
        for module, names in _PAUSES.items()
        for name in names
    )


def calling_servers_tools() -> dict[str, object] | None:
    """The functions of the MCP server that is calling, by name, or None if no server is. It is
    empty for a low-level server. A server tells its handlers nothing of itself, so this reads the
    stack."""
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None:
        module = frame.f_globals.get("__name__", "")
        if "mcp.server." in module:  # few frames are a server's, and the rest get this one test
            if module.startswith("mcp.server.") and module.endswith(".tool_manager"):
                return {tool.name: tool.fn for tool in frame.f_locals["self"].list_tools()}
            if module == "fastmcp.server.server" and "self" in frame.f_locals:
                parts = frame.f_locals["self"]._local_provider._components.values()
                tools = (part for part in parts if hasattr(part, "output_schema"))
                return {tool.name: getattr(tool, "fn", None) for tool in tools}
            if module in ("mcp.server.lowlevel.server", "mcp.server.runner"):
                return {}
        frame = frame.f_back
    return None


def is_hosts_own(annotation: object) -> bool:
    """Whether this type, or this default, marks a parameter that the host fills in."""
    kind = typing.get_origin(annotation) or annotation
    classes = (kind if isinstance(kind, type) else type(kind)).__mro__
    if any(_MODULES.match(c.__module__) and _INJECTED.search(c.__name__) for c in classes):
        return True
    joined = kind in (Annotated, typing.Union, types.UnionType)
    return joined and any(map(is_hosts_own, typing.get_args(annotation)))


@functools.cache
def _violation_class(*loaded: str) -> type[PolicyViolation]:
    hosts = [getattr(sys.modules[home], _ERRORS[home], None) for home in loaded]
    namespace = {"__module__": "mcpguard", "log_level": 20}  # FastMCP reads log_level
    return type("PolicyViolation", (PolicyViolation, *filter(None, hosts)), namespace)


def _identity(token: Any) -> Identity:
    identity = Identity(_name(token))
    identity.scopes, identity.claims = list(token.scopes), getattr(token, "claims", None)
    return identity


def _name(token: Any) -> str:
    """Name a caller by issuer and subject where there are any, since anyone may register a new
    client."""
    claims = getattr(token, "claims", None) or {}
    subject = getattr(token, "subject", None) or claims.get("sub")
    if not subject:
        return f"client:{token.client_id}"
    issuer = claims.get("iss")
    if issuer:
        return f"user@{quote(str(issuer), safe=':/')}#{subject}"
    return f"user:{subject}"
