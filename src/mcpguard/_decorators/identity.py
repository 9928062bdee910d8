"""Names the caller behind a server request, from its verified token and from nothing else."""

import sys
from typing import Any
from urllib.parse import quote

_modules = sys.modules


def principal(request: Any) -> str | None:
    """From the HTTP request, since on 1.x `get_access_token()` stays on a session's first token."""
    user: Any = getattr(request, "scope", {}).get("user")
    return _name(user.access_token) if hasattr(user, "access_token") else None


def ambient_principal() -> str | None:
    """For a decorated handler, which is not given the request. Imports nothing: a module that is
    not loaded is not serving."""
    if (auth := _modules.get("mcp.server.auth.middleware.auth_context")) is None:
        return None
    if (user := auth.auth_context_var.get()) is None:
        return None
    current = getattr(_modules.get("mcp.server.lowlevel.server"), "request_ctx", None)  # 1.x
    context = current and current.get(None)
    return (context and principal(context.request)) or _name(user.access_token)


def _name(token: Any) -> str:
    """Issuer and subject where there are any, since anyone may register a new client id."""
    claims = getattr(token, "claims", None) or {}
    subject = getattr(token, "subject", None) or claims.get("sub")
    if not subject:
        return f"client:{token.client_id}"
    if issuer := claims.get("iss"):
        return f"user@{quote(str(issuer), safe=':/')}#{subject}"
    return f"user:{subject}"
