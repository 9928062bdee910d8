"""Serves one client on stdin and stdout.

Threads do the reading and writing: asyncio's pipes cannot take a file or a Windows handle, and
would make a terminal non-blocking for everyone who shares it.
"""

import asyncio
import contextlib
import os
import queue
import threading
from collections.abc import AsyncIterator, Callable
from typing import Any

from .._observe.spool import write_all
from . import parsing
from .catalog import Catalog
from .relay import Relay, Setup
from .transports.interfaces import Channel, Connect, Say, Unreachable
from .transports.lines import CHUNK, Lines, Oversize
from .transports.messages import Payload, RequestId, encode, is_request, own_request, part
from .transports.versions import OWN_HELLO

_MAX_UNREAD = 2**20
_STALL_SECONDS = 10.0
_LAST_ANSWERS_SECONDS = 5.0


class StdioFront:
    def __init__(self, setup: Setup, on_start: Callable[[], None]) -> None:
        self._setup, self._on_start = setup, on_start
        self._output = _Output(setup.say)
        self._relay: _StartingRelay

    async def serve(self) -> None:
        """Until the client leaves. Raises GatewayError if the server does not start."""
        target = self._setup.target
        async with target.reach(self._setup.say) as connect:
            relay = self._relay = _StartingRelay(self._setup, connect, self._output, self._on_start)
            talking = None
            patience = 0  # a host that sends a signal has waited already
            try:
                await relay.start()
                talking = asyncio.create_task(self._talk())
                ends: list[asyncio.Future[Any]] = [talking, relay.failure, self._output.broken]
                await asyncio.wait(ends, return_when=asyncio.FIRST_COMPLETED)
                if relay.failure.done():
                    raise target.unreachable(relay.failure.result())
                if talking.done():
                    talking.result()
                patience = 2
            finally:
                if talking is not None:
                    talking.cancel()
                await relay.close(patience)
                await self._output.flush()

    async def announce_list_change(self) -> None:
        await self._relay.announce_list_change()

    async def _talk(self) -> None:
        lines = Lines()
        async for chunk in _input():
            for line in lines.feed(chunk):
                await self._take_line(line)
        await self._relay.confirm_start()
        with contextlib.suppress(TimeoutError):  # a script may close its end, and then read
            await asyncio.wait_for(self._relay.settled(), _LAST_ANSWERS_SECONDS)

    async def _take_line(self, line: bytes | Oversize) -> None:
        try:
            if isinstance(line, Oversize):
                raise parsing.too_large(line.start, line.end)
            if line.strip():
                await self._relay.from_client(parsing.parse(line), len(line), self._output)
        except parsing.Rejected as rejected:
            self._setup.say(f"refused a message: {rejected}")
            await self._output.send(rejected.response)


class _StartingRelay(Relay):
    """Tells a server that does not start, which ends the gateway, from one that fails later.

    An older server may ignore `server/discover`, or exit on it. That is no failure to start, since
    the client goes on to `initialize`.
    """

    def __init__(
        self, setup: Setup, connect: Connect, client: Channel, on_start: Callable[[], None]
    ) -> None:
        super().__init__(setup, connect, client, Catalog())
        self.failure: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        """Why the server did not start, if it did not. It is empty if the time ran out."""
        self._on_start = on_start
        self._has_started = asyncio.Event()
        self._discover: RequestId | None = None

    async def start(self) -> None:
        try:
            await asyncio.wait_for(self.server.start(), self._setup.target.timeout)
        except (Unreachable, TimeoutError) as error:
            raise self._setup.target.unreachable(str(error)) from None
        self.server.listen(True)

    async def confirm_start(self) -> None:
        """For a client that leaves early: wait until the server has answered or failed."""
        if not self._has_started.is_set() and not self._pending.keys() - {self._discover}:
            await self.from_client(own_request("initialize", OWN_HELLO), 0, Channel())
        self._session.tasks.start(self._expect_answer(None))
        await self._has_started.wait()

    async def from_client(self, payload: Payload, size: int, channel: Channel) -> None:
        request = part(payload)
        # A call may wait for an approval, or run for long, so its delay says nothing of the server.
        is_prompt = is_request(request) and request["method"] != "tools/call"
        if is_prompt and not self._has_started.is_set():
            if request["method"] == "server/discover":
                self._discover = request["id"]
            self._session.tasks.start(self._expect_answer(request["id"]))
        await super().from_client(payload, size, channel)

    async def receive(self, payload: Payload, channel: Channel | None) -> None:
        if not self._has_started.is_set():
            self._has_started.set()
            self._on_start()
        await super().receive(payload, channel)

    async def fail(self, request_id: RequestId, cause: str) -> None:
        await super().fail(request_id, cause)
        if request_id == self._discover:
            self._discover = None
        else:
            self._give_up(cause)

    def _report_loss(self, cause: str) -> None:
        if self._has_started.is_set():
            super()._report_loss(cause)
        elif not self._pending:  # otherwise their failure tells
            self._give_up(cause)

    async def _expect_answer(self, request_id: RequestId | None) -> None:
        try:
            await asyncio.wait_for(self._has_started.wait(), self._setup.target.timeout)
        except TimeoutError:
            if request_id is not None and request_id == self._discover:
                await self.fail(request_id, "it ignores server/discover")
            elif request_id is None or request_id in self._pending:
                self._give_up("")

    def _give_up(self, cause: str) -> None:
        if not self._has_started.is_set() and not self.failure.done():
            self.failure.set_result(cause)


async def _input() -> AsyncIterator[bytes]:
    """The chunks of stdin, of which the last is empty."""
    loop, chunks = asyncio.get_running_loop(), asyncio.Queue[bytes]()
    # A flood waits in the pipe. With room for two chunks, the thread seldom has to be woken.
    room = threading.Semaphore(2)

    def read() -> None:
        with contextlib.suppress(RuntimeError):  # the loop has closed
            while room.acquire() and (chunk := _read_input()):
                loop.call_soon_threadsafe(chunks.put_nowait, chunk)
            loop.call_soon_threadsafe(chunks.put_nowait, b"")

    threading.Thread(target=read, daemon=True).start()
    while chunk := await chunks.get():
        yield chunk
        room.release()
    yield b""


def _read_input() -> bytes:
    try:
        return os.read(0, CHUNK)
    except OSError:
        return b""


class _Output(Channel):
    """Stdout. Whoever writes waits while the client is behind, and so reads no more meanwhile."""

    def __init__(self, say: Say) -> None:
        self._loop = asyncio.get_running_loop()
        self.broken: asyncio.Future[None] = self._loop.create_future()
        self._say = say
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._queued = self._written = 0  # bytes; each has one thread that writes it
        self._stalled = False
        threading.Thread(target=self._run, daemon=True).start()

    async def send(self, payload: Payload) -> None:
        line = encode(payload) + b"\n"
        self._queued += len(line)
        self._lines.put(line)
        await self.drain()

    async def drain(self) -> None:
        await self._wait_until_unread(_MAX_UNREAD)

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
