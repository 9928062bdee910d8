"""What joins a transport to its owner: a `Server` is sent messages, and tells a `Listener` what
comes back. A `Channel` goes along with each message, so that the answer finds its way."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine, Mapping
from typing import Any

from .messages import Json, Payload, RequestId

Say = Callable[[str], None]
"""Writes one line for the operator."""

LIST_SECONDS = 2.0
"""How long a list of tools is trusted when the server has no way to say that it has changed."""


class Unreachable(Exception):
    """A message cannot be handed to the server, or its answer cannot be read. The text says why."""


class Channel:
    """The way back to a client. Only a client on HTTP needs more than `send` and `drain`."""

    headers: Mapping[str, str] | None = None
    """The protocol's own HTTP headers that came with the client's message."""

    async def send(self, payload: Payload) -> None:
        """Give the client a message."""

    async def drain(self) -> None:
        """Wait while the client is behind with its reading."""

    async def begin(self, status: int, headers: Mapping[str, str], *, streams: bool) -> None:
        """An HTTP server has begun its response to the client's message."""

    async def mark(self, event_id: str, retry: int | None) -> None:
        """The server has named an event from which its stream can be resumed."""

    async def pause(self) -> None:
        """The server has closed its stream, and expects it to be resumed."""

    async def withdraw(self, request_id: RequestId) -> None:
        """The client has cancelled this request, and gets no answer to it."""


class Listener(ABC):
    """Each request that is not cancelled ends in `receive` or in `fail`."""

    @abstractmethod
    async def receive(self, payload: Payload, channel: Channel | None) -> None:
        """`channel` is that of the request which this belongs to, if the transport can tell."""

    @abstractmethod
    async def fail(self, request_id: RequestId, cause: str) -> None:
        """The server will not answer this request."""

    async def session_lost(self, cause: str) -> None:
        """The server has exited, or has forgotten the session. The next request opens another."""
        return None

    async def drain(self) -> None:
        """Wait until there is room for more of the server's output."""
        return None

    async def schema_for(self, call: Json) -> Json:
        """The schema of the tool that a `tools/call` names."""
        return {}

    async def check_resend(self, request_id: RequestId) -> None:
        """Raises Unreachable if a request for a lost session must not go to the new one."""
        return None


class Server(ABC):
    """One session with a server. The first request opens it, and opens it again if it is lost."""

    async def start(self) -> None:
        """Find out early whether the server is there. Raises Unreachable."""
        return None

    @abstractmethod
    async def send(self, payload: Payload, channel: Channel | None = None) -> None:
        """Hand a message on, without waiting for its answer. Our own have no `channel`."""

    def listen(self, wanted: bool) -> None:
        """Say whether the client wants the messages that belong to no request."""
        return None

    @abstractmethod
    def lists_stale_before(self) -> float:
        """The `time.monotonic` before which the list of tools may have changed unannounced."""

    @abstractmethod
    async def close(self, patience: float) -> None:
        """End the session. The server has so many seconds to do that by itself."""


Connect = Callable[[Listener], Server]


class Tasks:
    """Background tasks that end with their owner. The loop itself holds them only weakly."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._running.discard)
        return task

    async def cancel(self) -> None:
        others = self._running - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
