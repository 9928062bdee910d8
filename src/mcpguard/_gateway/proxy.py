"""FastMCP's proxy, for what cannot be relayed: clients that share one stdio server, and a client
whose protocol era the server lacks.

The proxy holds no guard. It stands where the server would, so the relay judges as it always does.
"""

import asyncio
import contextlib
import importlib.util
import os
import secrets
import threading
from typing import TYPE_CHECKING, TextIO

from .target import GatewayError, Target
from .transports.messages import Say, Unreachable

if TYPE_CHECKING:
    from fastmcp.client.transports import ClientTransport

_NEEDS_EXTRA = 'this needs FastMCP 4: pip install ".[gateway]" in a clone'


class Proxy:
    def __init__(self, target: Target, say: Say, *, shared: bool) -> None:
        """`shared` is whether several clients will use one process of the server."""
        self._target, self._say, self._shared = target, say, shared
        self._stack = contextlib.AsyncExitStack()
        self._started: Target | None = None
        self._starting = asyncio.Lock()

    @staticmethod
    def check_installed() -> None:
        if importlib.util.find_spec("fastmcp") is None:
            raise GatewayError(f"with a command, --port shares one process, and {_NEEDS_EXTRA}")

    async def start(self, *, new_era: bool) -> Target:
        """Where the proxy is, given the era in which to speak to the server. Raises Unreachable."""
        async with self._starting:
            if self._started is None:
                self._started = await self._start(new_era)
        return self._started

    async def close(self) -> None:
        await self._stack.aclose()

    async def _start(self, new_era: bool) -> Target:
        try:
            from .listener import Listening, address, listen
            from .proxy_app import KEY_HEADER, application
        except ImportError:
            raise Unreachable(_NEEDS_EXTRA) from None
        transport = self._transport()
        # Any local process can reach a port, and this one leads round the guard.
        key = secrets.token_urlsafe(32)
        app = application(transport, key, new_era=new_era, shared=self._shared)
        listener = self._stack.enter_context(listen(0))
        self._stack.push_async_callback(Listening(app, listener, lifespan=True).close)
        headers = {KEY_HEADER: key}
        return Target(url=f"{address(listener)}/mcp", headers=headers, timeout=self._target.timeout)

    def _transport(self) -> "ClientTransport":
        from fastmcp.client.transports import StreamableHttpTransport

        from .proxy_app import KeptProcess

        if self._target.url:
            remote = StreamableHttpTransport(self._target.url, headers=self._target.headers)
            self._stack.push_async_callback(remote.close)
            return remote
        program, *arguments = self._target.command
        process = KeptProcess(program, arguments, env=dict(os.environ), log_file=self._stderr())
        self._stack.push_async_callback(process.disconnect)
        return process

    def _stderr(self) -> TextIO:
        """A pipe for the server's stderr, whose lines reach ours without their escape codes."""
        reader, writer = os.pipe()

        def copy() -> None:
            with open(reader, encoding="utf-8", errors="replace") as pipe:
                while line := pipe.readline(1_000):
                    self._say(f"upstream: {line.rstrip()}")

        threading.Thread(target=copy, daemon=True).start()
        return self._stack.enter_context(open(writer, "w"))
