"""Serves one client on stdin and stdout.

Threads do the reading and writing: asyncio's pipes cannot take a file or a Windows handle, and
would make a terminal non-blocking for everyone who shares it.
"""

import asyncio
import concurrent.futures
import contextlib
import os
import queue
import threading
from collections.abc import Callable
from typing import Any

from .._observe.spool import write_all
from . import screen
from .exchange import Exchange
from .judge import Judge
from .relay import Relay
from .session import Road, Session
from .target import Target
from .transports.lines import CHUNK, Lines, Oversize
from .transports.messages import Json, Payload, RequestId, Say, encode, part
from .upstream import Upstream

_MAX_UNREAD = 2**20
_STALL_SECONDS = 10.0
_LAST_ANSWERS_SECONDS = 5.0


class StdioFront:
    """A `Listener` to the server."""

    def __init__(
        self, judge: Judge, target: Target, say: Say, on_start: Callable[[], None]
    ) -> None:
        self._target, self._say = target, say
        self._session = Session(target.timeout)
        self._relay = Relay(judge, self._session, say)
        self._upstream = Upstream(target, self, say, self._schema_for, on_start)
        self._output = _Output(say)
        self._road = Road(self._upstream.send, self._output.write)

    async def serve(self) -> None:
        """Until the client leaves. Raises GatewayError if the server does not start."""
        patience = 0  # a host that sends a signal has waited already
        talking = None
        try:
            await self._upstream.start()
            talking = asyncio.create_task(self._talk())
            failure = self._upstream.failure
            ends: list[asyncio.Future[Any]] = [talking, failure, self._output.broken]
            await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
            if failure.done():
                raise self._target.unreachable(failure.result())
            if talking.done():
                talking.result()
            patience = 2
        finally:
            if talking is not None:
                talking.cancel()
            await self._relay.close()
            await self._upstream.close(patience)
            await self._output.flush()

    async def announce_list_change(self) -> None:
        await self._relay.announce_list_change(self._output.write)

    async def receive(self, payload: Payload) -> None:
        await self._relay.from_server(payload, self._output.write)

    async def fail(self, request_id: RequestId, cause: str) -> None:
        await self._relay.fail(request_id, self._target.safe(cause), self._output.write)

    async def exited(self, cause: str) -> None:
        await self.expired()

    async def expired(self) -> None:
        self._session.catalog.forget()
        for cancellation in self._session.questions.orphan():
            await self._output.write(cancellation)

    async def _talk(self) -> None:
        loop, lines, ended = asyncio.get_running_loop(), Lines(), asyncio.Event()

        async def hear(chunk: bytes) -> None:
            for line in lines.feed(chunk):
                await self._hear(line)

        def read() -> None:
            # Each chunk is dealt with before the next is read, so a flood waits in the pipe.
            with contextlib.suppress(RuntimeError, concurrent.futures.CancelledError):  # at exit
                try:
                    while chunk := _read_input():
                        asyncio.run_coroutine_threadsafe(hear(chunk), loop).result()
                finally:
                    loop.call_soon_threadsafe(ended.set)

        threading.Thread(target=read, daemon=True).start()
        await ended.wait()
        await hear(b"")
        await self._upstream.confirm_start()
        with contextlib.suppress(TimeoutError):  # a script may close its end, and then read
            await asyncio.wait_for(self._relay.settled(), _LAST_ANSWERS_SECONDS)

    async def _hear(self, line: bytes | Oversize) -> None:
        try:
            if isinstance(line, Oversize):
                raise screen.too_large(line.start, line.end)
            if line.strip():
                await self._relay.from_client(screen.read(line), len(line), self._road)
        except screen.Rejected as rejected:
            self._say(f"refused a message: {rejected}")
            await self._output.write(rejected.response)

    async def _schema_for(self, call: Json) -> Json:
        exchange = Exchange(self._session, call, self._road)
        return part(await exchange.tool(str(exchange.params.get("name"))), "inputSchema")


def _read_input() -> bytes:
    try:
        return os.read(0, CHUNK)
    except OSError:
        return b""


class _Output:
    """Stdout. Whoever writes waits while the client is behind, and so reads no more meanwhile."""

    def __init__(self, say: Say) -> None:
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[None] = self._loop.create_future()
        self._say = say
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._queued = self._written = 0  # bytes; each has one thread that writes it
        self._stalled = False
        threading.Thread(target=self._run, daemon=True).start()

    async def write(self, payload: Payload) -> None:
        await self._wait_until_unread(_MAX_UNREAD)
        line = encode(payload) + b"\n"
        self._queued += len(line)
        self._lines.put(line)

    async def flush(self) -> None:
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._wait_until_unread(0), _LAST_ANSWERS_SECONDS)
        self._lines.put(b"")

    async def _wait_until_unread(self, size: int) -> None:
        """It polls, so that in the usual case the thread need not wake the loop for each line."""
        waited = 0.0
        while self._queued - self._written > size and not self.broken.done():
            pause = min(max(waited, 0.001), 0.25)
            await asyncio.sleep(pause)
            waited += pause
            if waited > _STALL_SECONDS and not self._stalled:
                self._stalled = True
                self._say("the client has stopped reading; waiting for it")

    def _run(self) -> None:
        try:
            while line := self._lines.get():
                write_all(1, line)
                self._written += len(line)
        except OSError:
            with contextlib.suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(self.broken.set_result, None)
