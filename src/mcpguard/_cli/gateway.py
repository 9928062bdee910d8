"""Serves FastMCP's proxy behind a guard. Stdout is the protocol's, so all else goes to stderr."""

import asyncio
import contextlib
import functools
import logging
import os
import re
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TextIO

import anyio
import click
from fastmcp import FastMCP
from fastmcp.client.transports import ClientTransport, StdioTransport, StreamableHttpTransport
from fastmcp.server import create_proxy
from fastmcp.server.providers.proxy import ProxyClient
from mcp.server.context import CallNext, ServerRequestContext

from .._adapters.wrapping import need
from .._guard import Guard
from .._values import PolicyError
from .output import Failure
from .source import Source, describe

_HOST = "127.0.0.1"
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')


class Watcher:
    """Reloads the policy before the first request that follows an edit."""

    def __init__(self, policy: Path) -> None:
        self._policy = policy
        self._seen = self._stamp()

    def refresh(self, guard: Guard, source: Source) -> None:
        if (stamp := self._stamp()) == self._seen:
            return
        self._seen = stamp
        try:
            guard.reload()
        except PolicyError as error:
            _say(source, f"the old policy stays in force: {' '.join(str(error).split())}")
        else:
            _say(source, f"reloaded {self._policy}")

    def _stamp(self) -> object:
        try:
            status = self._policy.stat()
        except OSError:
            return None
        return status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino


class _OneLine(logging.Handler):
    """The libraries log tracebacks, with the upstream server's text in them."""

    def __init__(self, source: Source) -> None:
        super().__init__(logging.WARNING)
        self._source = source

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        text = record.getMessage() + (f": {describe(error)}" if error else "")
        if record.name == "mcpguard":  # JSON, which a cut or a masked number would break
            event = _JSON_STRING.sub(lambda string: self._source.safe(string[0], None), text)
            click.echo(f"mcpguard: {event}", err=True)
        else:
            _say(self._source, text)


def serve(guard: Guard, watcher: Watcher, source: Source, port: int | None) -> None:
    with contextlib.ExitStack() as stack:
        listener = None if port is None else stack.enter_context(_listen(port))
        source.tools()
        logging.getLogger("fastmcp").handlers = [handler := _OneLine(source)]
        logging.basicConfig(handlers=[handler], force=True)
        anyio.run(_serve, guard, watcher, source, listener, stack.enter_context(_relay(source)))


async def _serve(
    guard: Guard, watcher: Watcher, source: Source, listener: socket.socket | None, stderr: TextIO
) -> None:
    async def refresh(context: ServerRequestContext[Any, Any], call_next: CallNext) -> Any:
        watcher.refresh(guard, source)
        return await call_next(context)

    upstream = _transport(source, stderr)
    client = ProxyClient(upstream, mode="auto", forward_incoming_headers=False)
    proxy = guard.wrap(create_proxy(client, name="mcpguard", provider_error_strategy="raise"))
    # FastMCP's own middleware runs after the guard, which would judge one call by the old policy.
    need(proxy, "_mcp_server.middleware").insert(0, refresh)
    # The SDK reads stdin in a thread that cannot be cancelled, and a normal exit waits for it.
    with _signals(leave=sys.exit if listener else os._exit) as signalled:
        async with guard, contextlib.AsyncExitStack() as stack:
            stack.push_async_callback(upstream.close)
            serving = asyncio.create_task(_run(proxy, source, listener))
            await asyncio.wait([serving, signalled], return_when=asyncio.FIRST_COMPLETED)
            if not serving.cancel():
                serving.result()


async def _run(proxy: FastMCP, source: Source, listener: socket.socket | None) -> None:
    if listener is None:
        return await proxy.run_stdio_async(show_banner=False)
    port = listener.getsockname()[1]
    _say(source, f"serving at http://{_HOST}:{port}/mcp")
    await proxy.run_http_async(
        show_banner=False,
        host=_HOST,
        port=port,
        path="/mcp",
        sockets=[listener],
        host_origin_protection=True,
        uvicorn_config={"log_config": None},
    )


@contextlib.contextmanager
def _signals(leave: Callable[[int], object]) -> Iterator[asyncio.Future[None]]:
    """Tell the block of SIGINT or SIGTERM, and leave once it has ended the upstream server."""
    loop = asyncio.get_running_loop()
    signalled, caught = loop.create_future(), []

    def catch(number: int, _: object) -> None:
        caught.append(number)
        loop.call_soon_threadsafe(signalled.cancel)

    before = {number: signal.signal(number, catch) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield signalled
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if caught:
            leave(128 + caught[0])


def _transport(source: Source, stderr: TextIO) -> ClientTransport:
    if source.url:
        return StreamableHttpTransport(source.url, headers=source.headers)
    name, *args = source.command
    return StdioTransport(name, args, env=dict(os.environ), log_file=stderr)


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server((_HOST, port))
    except OSError as error:
        raise Failure(f"cannot listen on port {port}: {os.strerror(error.errno or 0)}") from None


@contextlib.contextmanager
def _relay(source: Source) -> Iterator[TextIO]:
    """A stderr for the upstream server, whose lines reach ours without their escape codes."""
    reader, writer = os.pipe()

    def copy() -> None:
        with open(reader, encoding="utf-8", errors="replace") as pipe:
            for line in iter(functools.partial(pipe.readline, 1_000), ""):
                _say(source, f"upstream: {line.rstrip()}")

    threading.Thread(target=copy, daemon=True).start()
    with open(writer, "w") as stderr:
        yield stderr


def _say(source: Source, text: str) -> None:
    click.echo(f"mcpguard: {source.safe(text)}", err=True)
