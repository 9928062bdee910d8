"""The part of a sign-in that a person takes: a page opens, and the browser comes back to us."""

import asyncio
import threading
import webbrowser
from urllib.parse import parse_qs, urlsplit

from ..http_reply import AsgiMessage, AsgiReceive, AsgiSend
from ..transports.interfaces import Say, Tasks, Unreachable
from ..web_server import WebServer
from . import oauth
from .tokens import Tokens

_WAIT_SECONDS = 300
_DONE = b"mcpguard has the answer. You can close this tab.\n"


async def login(url: str, say: Say) -> bool:
    """Sign in, and save the tokens. False if the server asks for no sign-in. Raises Unreachable."""
    answers: asyncio.Queue[str] = asyncio.Queue()
    state: list[str] = []

    async def callback(scope: AsgiMessage, receive: AsgiReceive, send: AsgiSend) -> None:
        query = scope["query_string"].decode("latin-1")
        is_ours = parse_qs(query).get("state") == state  # any web page can reach this port
        status, headers = 200 if is_ours else 404, [(b"content-type", b"text/plain")]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": _DONE if is_ours else b""})
        if is_ours:
            answers.put_nowait(query)

    async def open_page(address: str) -> str:
        parts = urlsplit(address)
        state[:] = parse_qs(f"{parts.query}&{parts.fragment.partition('?')[2]}")["state"]
        say(f"To sign in, visit: {address}")
        # Some browsers do not return until they are closed.
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        try:
            return await asyncio.wait_for(answers.get(), _WAIT_SECONDS)
        except TimeoutError:
            raise Unreachable(f"nobody signed in within {_WAIT_SECONDS} s") from None

    tasks = Tasks()
    with WebServer(callback, 0) as web_server:
        tasks.start(web_server.run_until_cancelled())
        try:
            signed_in = await oauth.sign_in(url, f"{web_server.url}/callback", open_page)
        finally:
            await tasks.cancel()
    if signed_in is not None:
        Tokens(url).save(signed_in)
    return signed_in is not None
