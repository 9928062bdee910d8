"""An ASGI application on a loopback port."""

import asyncio
import contextlib
import os
import socket
from collections.abc import Callable, Iterator

import uvicorn

from .target import GatewayError

_HOST = "127.0.0.1"


def listen(port: int) -> socket.socket:
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise GatewayError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}"
        ) from None
    # Connections inherit this. asyncio sets it only on a socket that was made with IPPROTO_TCP,
    # and without it each response waits 40 ms between its head and its body.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def address(listener: socket.socket) -> str:
    return f"http://{_HOST}:{listener.getsockname()[1]}"


class Listening(uvicorn.Server):
    def __init__(
        self, app: Callable[..., object], listener: socket.socket, *, lifespan: bool = False
    ) -> None:
        config = uvicorn.Config(
            app,
            interface="asgi3",
            lifespan="on" if lifespan else "off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)
        self._serving = asyncio.create_task(self.serve([listener]))

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # they are the gateway's

    async def wait(self) -> None:
        await asyncio.shield(self._serving)

    async def close(self) -> None:
        self.should_exit = True
        for connection in list(self.server_state.connections):  # streams never end by themselves
            connection.transport.abort()
        await self._serving
