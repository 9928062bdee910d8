"""A stdio server: started, written to without ever waiting for it, and started again if it dies."""

import asyncio
import contextlib
import math
from collections.abc import Awaitable, Callable

from .child import Child
from .interfaces import Channel, Listener, Say, Server, Tasks, Unreachable
from .lines import CHUNK, Lines, Oversize
from .messages import (
    MAX_MESSAGE,
    TOO_LARGE,
    Json,
    Payload,
    RequestId,
    RpcError,
    cancelled_id,
    decode,
    each,
    encode,
    id_at_either_end,
    is_id,
    is_request,
    part,
    progress_token,
    request_ids,
    response_ids,
    result_of,
)
from .stderr import Stderr
from .versions import Handshake

_EXITED = "it has exited"

Start = Callable[[], Awaitable[Child]]


class Process(Server):
    def __init__(self, start: Start, listener: Listener, say: Say, timeout: float):
        self._start, self._listener, self._say, self._timeout = start, listener, say, timeout
        self._child: Child | None = None
        self._stderr = Stderr(say)
        self._handshake = Handshake()
        self._unanswered: dict[RequestId | None, tuple[object, Channel | None]] = {}
        """The progress token and the channel of each open request, the latest last."""
        self._sending = asyncio.Lock()
        self._replays: dict[RequestId | None, asyncio.Future[Json]] = {}
        self._tasks = Tasks()
        self._reading: asyncio.Task[None] | None = None
        self._restarts = Tasks()
        self._restarting: asyncio.Task[None] | None = None
        self._why_gone = _EXITED
        self._is_closed = False

    async def start(self) -> None:
        try:
            self._child = await self._start()
        except (OSError, ValueError) as error:
            raise Unreachable(getattr(error, "strerror", None) or str(error)) from None
        self._reading = self._tasks.start(self._run(self._child))

    async def send(self, payload: Payload, channel: Channel | None = None) -> None:
        requests = request_ids(payload)
        try:
            async with self._sending:  # messages that wait for a start keep their order
                is_down = self._child is None and self._restarting is None
                if is_down and requests and not self._is_closed:
                    self._restarting = self._restarts.start(self._restart(payload))
                if self._restarting is not None:
                    # In its own task, or a cancelled request would leave the handshake half done.
                    await asyncio.wait([self._restarting])
            self._handshake.note(payload)
            if self._child is not None or requests:  # the rest was meant for the one that died
                self._write(payload)
        except Unreachable as error:
            if not requests:
                self._say(f"passed over a message: {error}")
            for request_id in requests:
                await self._listener.fail(request_id, str(error))
        else:
            for request in filter(is_request, each(payload)):
                self._unanswered[request["id"]] = progress_token(request), channel
            self._unanswered.pop(cancelled_id(payload), None)

    def lists_stale_before(self) -> float:
        return -math.inf

    async def close(self, patience: float) -> None:
        self._is_closed = True
        await self._restarts.cancel()
        await self._stop(patience)

    async def _stop(self, patience: float) -> None:
        child, self._child = self._child, None
        if child is not None:
            await child.end(patience)
        if self._reading is not None:  # its last words are still on their way
            await asyncio.wait([self._reading], timeout=1)
        await self._tasks.cancel()
        self._stderr.close()

    async def _restart(self, before: Payload) -> None:
        self._why_gone = _EXITED
        try:
            if self._reading is not None:  # until the old one's requests have been failed
                await asyncio.wait([self._reading])
            await self.start()
            for message in self._handshake.replay(before):
                self._write(message)
                if "id" in message:
                    await self._await_replay(message["id"])
        except Unreachable as error:
            self._why_gone = str(error)
        finally:
            self._restarting = None

    async def _await_replay(self, request_id: RequestId) -> None:
        self._replays[request_id] = asyncio.get_running_loop().create_future()
        try:
            result_of(await asyncio.wait_for(self._replays[request_id], self._timeout))
        except (TimeoutError, RpcError):
            await self._stop(patience=0)
            raise Unreachable("it was started again, and did not accept the handshake") from None
        finally:
            del self._replays[request_id]

    def _write(self, payload: Payload) -> None:
        if self._child is None:
            raise Unreachable(self._why_gone)
        # To wait here would hold up every refusal, and hide that the client has gone.
        if self._child.unread() > MAX_MESSAGE:
            raise Unreachable("it has stopped reading its input")
        self._child.write(encode(payload) + b"\n")

    async def _run(self, child: Child) -> None:
        copying = self._tasks.start(self._stderr.copy(child.stderr))
        lines = Lines()
        while True:
            chunk = await child.stdout.read(CHUNK)
            for line in lines.feed(chunk):
                await self._receive(line)
            if not chunk:
                break
        died = self._child is child
        self._child = None
        status = await child.end(patience=1)
        await asyncio.wait([copying], timeout=1)
        if died:
            await self._on_exit(f"it exited with status {status}{self._stderr.last_words()}")

    async def _on_exit(self, cause: str) -> None:
        for replay in self._replays.values():
            _resolve(replay, {})
        unanswered, self._unanswered = self._unanswered, {}
        await self._listener.session_lost(cause)
        for request_id in filter(is_id, unanswered):
            await self._listener.fail(request_id, cause)

    async def _receive(self, line: bytes | Oversize) -> None:
        if isinstance(line, Oversize):
            return await self._pass_over(line.start, line.end, TOO_LARGE)
        payload = decode(line.decode(errors="replace"))
        if payload is None:
            if line.strip():
                await self._pass_over(line, line, "a line is no JSON-RPC")
            return
        self._stderr.release()
        answered = response_ids(payload)
        if isinstance(payload, dict) and answered and answered[0] in self._replays:
            return _resolve(self._replays[answered[0]], payload)
        for request_id in answered:
            self._unanswered.pop(request_id, None)
        await self._listener.receive(payload, None if answered else self._channel_for(payload))

    def _channel_for(self, payload: Payload) -> Channel | None:
        """On stdio, only progress names its request. The rest is taken to belong to the latest one,
        so that a client on HTTP gets a call's log lines and questions before its result."""
        wanted = progress_token(part(payload))
        for token, channel in reversed(self._unanswered.values()):
            if channel is not None and wanted in (None, token):
                return channel
        return None

    async def _pass_over(self, start: bytes, end: bytes, why: str) -> None:
        self._say(f"passed over the server's output, as {why}: {_excerpt(start)}")
        request_id = id_at_either_end(start, end)
        is_response = b'"method"' not in start[:64]
        if is_response and request_id is not None and request_id in self._unanswered:
            del self._unanswered[request_id]
            await self._listener.fail(request_id, why)


def _resolve(future: asyncio.Future[Json], response: Json) -> None:
    with contextlib.suppress(asyncio.InvalidStateError):
        future.set_result(response)


def _excerpt(line: bytes) -> str:
    return line[:80].decode(errors="replace").strip()
