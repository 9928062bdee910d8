"""Runs the OAuth client of the MCP SDK, to sign in and to refresh. It knows no file.

`OAuthClientProvider` is the one client that every supported SDK has. It is a generator of HTTP
requests, which are sent here, so that they follow the gateway's rules on proxies and certificates.
"""

import contextlib
import logging
import time
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar
from urllib.parse import parse_qsl, urlsplit

import httpx2
from mcp.client.auth import OAuthClientProvider
from mcp.shared import auth
from pydantic import BaseModel

from ..transports.headers import EVENT_STREAM, PROTOCOL_VERSION
from ..transports.http_client import client_for, explain, is_this_machine
from ..transports.interfaces import Unreachable
from ..transports.messages import Json, own_request, part
from ..transports.versions import OWN_HELLO

_REQUEST_SECONDS = 20

Model = TypeVar("Model", bound=BaseModel)
OpenPage = Callable[[str], Awaitable[str]]
"""Has the user visit an address, and gives the query with which the browser came back."""


class _Storage:
    """The SDK's `TokenStorage`, in memory."""

    def __init__(self, saved: Json) -> None:
        self.saved = dict(saved)
        self.has_new_tokens = False

    async def get_tokens(self) -> auth.OAuthToken | None:
        return self.load("tokens", auth.OAuthToken)

    async def set_tokens(self, tokens: auth.OAuthToken) -> None:
        # A server need not send the refresh token again, and mcp 1.x would then lose it.
        kept = tokens.refresh_token or part(self.saved, "tokens").get("refresh_token")
        self.store("tokens", tokens.model_copy(update={"refresh_token": kept}))
        self.saved.pop("expires_at", None)
        if tokens.expires_in:
            self.saved["expires_at"] = int(time.time()) + tokens.expires_in
        self.has_new_tokens = True

    async def get_client_info(self) -> auth.OAuthClientInformationFull | None:
        return self.load("client", auth.OAuthClientInformationFull)

    async def set_client_info(self, client_info: auth.OAuthClientInformationFull) -> None:
        self.store("client", client_info)

    def load(self, key: str, model: type[Model]) -> Model | None:
        return model.model_validate(self.saved[key]) if key in self.saved else None

    def store(self, key: str, value: BaseModel | None) -> None:
        if value is not None:
            self.saved[key] = value.model_dump(mode="json", exclude_none=True)


async def sign_in(url: str, redirect_uri: str, open_page: OpenPage) -> Json | None:
    """What to save, or None if the server asks for no sign-in. Raises Unreachable."""
    storage = _Storage({})
    answer: dict[str, str] = {}

    async def redirect(address: str) -> None:
        _check_address(httpx2.URL(address), url)
        answer.update(parse_qsl(await open_page(address)))
        if "code" not in answer:
            raise Unreachable(f"the sign-in was refused: {answer.get('error', 'no reason given')}")

    async def callback() -> Any:
        code, state = answer["code"], answer.get("state")
        if not hasattr(auth, "AuthorizationCodeResult"):  # mcp 1.x
            return code, state
        return auth.AuthorizationCodeResult(code=code, state=state, iss=answer.get("iss"))

    provider = OAuthClientProvider(url, _metadata(redirect_uri), storage, redirect, callback)
    challenge = await _send(_hello(url), url, read=False)
    if challenge.is_success:
        # Some servers ask only when a tool is called. They publish where to sign in all the same.
        with contextlib.suppress(Unreachable):
            await _run(provider, storage, url, httpx2.Response(401), only_get=True)
        if provider.context.protected_resource_metadata is None:
            return None
        challenge = httpx2.Response(401)
    elif challenge.status_code != 401:
        raise Unreachable(f"it answered HTTP {challenge.status_code}, and did not ask for sign-in")
    await _run(provider, storage, url, challenge)
    storage.store("authorization_server", provider.context.oauth_metadata)
    storage.store("resource", provider.context.protected_resource_metadata)
    return storage.saved


async def refresh(url: str, saved: Json) -> Json:
    """What to save in place of this. It is empty if the sign-in has been revoked or has run out.
    Raises Unreachable if a later attempt may yet work."""
    storage = _Storage(saved)
    provider = OAuthClientProvider(url, _metadata("http://127.0.0.1/"), storage)
    context = provider.context
    try:
        context.oauth_metadata = storage.load("authorization_server", auth.OAuthMetadata)
        context.protected_resource_metadata = storage.load(
            "resource", auth.ProtectedResourceMetadata
        )
    except ValueError:
        return {}
    context.token_expiry_time = 1.0  # long ago, so that it refreshes first
    status = await _run(provider, storage, url, None)
    if storage.has_new_tokens:
        return storage.saved
    if status in (0, 400, 401):
        return {}
    raise Unreachable(f"the sign-in could not be refreshed: HTTP {status}")


def _metadata(redirect_uri: str) -> auth.OAuthClientMetadata:
    return auth.OAuthClientMetadata.model_validate(
        {
            "client_name": "mcpguard",
            "redirect_uris": [redirect_uri],
            "grant_types": ["authorization_code", "refresh_token"],
            "token_endpoint_auth_method": "none",
        }
    )


def _hello(url: str) -> httpx2.Request:
    headers = {
        "accept": f"application/json, {EVENT_STREAM}",
        PROTOCOL_VERSION: OWN_HELLO["protocolVersion"],
    }
    return httpx2.Request("POST", url, headers=headers, json=own_request("initialize", OWN_HELLO))


async def _run(
    provider: OAuthClientProvider,
    storage: _Storage,
    url: str,
    challenge: httpx2.Response | None,
    *,
    only_get: bool = False,
) -> int:
    """Send the provider's requests until it has new tokens, and return the last status or 0.
    `challenge` is the server's 401, which starts a sign-in. Without one, it only refreshes."""
    logging.getLogger("mcp.client.auth.oauth2").disabled = True  # its tracebacks can quote a token
    hello, status = _hello(url), 0
    try:
        async with contextlib.aclosing(provider.async_auth_flow(hello)) as flow:
            request = await anext(flow)
            if challenge is not None:
                request = await flow.asend(challenge)
            while request is not hello and not storage.has_new_tokens:
                if only_get and request.method != "GET":
                    break
                response = await _send(request, url, read=True)
                status = response.status_code
                request = await flow.asend(response)
    except Unreachable:
        raise
    except Exception as error:
        # Only the words before the first colon are the SDK's. The rest quotes the server.
        cause = str(error).partition(":")[0] if "OAuth" in type(error).__name__ else "a bad answer"
        raise Unreachable(f"OAuth failed after HTTP {status}: {cause}") from None
    return status


async def _send(request: Any, server: str, *, read: bool) -> httpx2.Response:
    """With mcp 1.x, the request is one of `httpx`, and not of `httpx2`."""
    url = httpx2.URL(str(request.url))
    _check_address(url, server)
    own = httpx2.Request(request.method, url, headers=request.headers.raw, content=request.read())
    try:
        async with client_for(url, httpx2.Timeout(_REQUEST_SECONDS), cookies=False) as client:
            response = await client.send(own, stream=not read)
            await response.aclose()
    except httpx2.HTTPError as error:
        raise Unreachable(f"{url.host}: {explain(error, url)}") from None
    return response


def _check_address(url: httpx2.URL, server: str) -> None:
    """Secrets travel only over TLS, and a server elsewhere cannot send us to this machine."""
    if is_this_machine(url.host):
        is_safe = url.scheme in ("http", "https") and is_this_machine(
            urlsplit(server).hostname or ""
        )
    else:
        is_safe = url.scheme == "https"
    if not is_safe:
        raise Unreachable(f"{url.scheme}://{url.host} is not safe for a sign-in, which needs https")
