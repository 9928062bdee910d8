"""Runs an ASGI application on a loopback port."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Iterator
from typing import Self

import uvicorn

from .target import GatewayError

_HOST = "127.0.0.1"


class WebServer(uvicorn.Server):
    def __init__(self, app: Callable[..., object], port: int) -> None:
        """It holds the port from now until its `with` block ends. Raises GatewayError."""
        try:
            self._socket = socket.create_server((_HOST, port))
        except OSError as error:
            cause = os.strerror(error.errno or 0)
            raise GatewayError(f"cannot listen on port {port}: {cause}") from None
        # Connections inherit this. asyncio sets it only on a socket that was made with IPPROTO_TCP,
        # and without it each response waits 40 ms between its head and its body.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://{_HOST}:{self._socket.getsockname()[1]}"
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._socket.close()

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the command's

    async def run_until_cancelled(self) -> None:
        serving = asyncio.create_task(self.serve([self._socket]))
        try:
            await asyncio.shield(serving)
        finally:
            self.should_exit = True
            for connection in list(
                self.server_state.connections
            ):  # streams never end by themselves
                connection.transport.abort()
            await serving
