"""The requests that a client has been sent and has not answered: the server's, and our own."""

import asyncio
import contextlib
from collections.abc import Iterator

from .transports.messages import Json, RequestId, cancellation, own_id, with_part

MAX_OPEN = 10_000


class Questions:
    def __init__(self) -> None:
        self._ours: dict[RequestId | None, asyncio.Future[Json]] = {}
        self._servers: dict[RequestId | None, RequestId | None] = {}
        """The server's id for each id that the client saw, or None if nobody awaits the answer."""

    @contextlib.contextmanager
    def ours(self, request_id: RequestId) -> Iterator[asyncio.Future[Json]]:
        self._ours[request_id] = asyncio.get_running_loop().create_future()
        try:
            yield self._ours[request_id]
        finally:
            del self._ours[request_id]

    def asked(self, request: Json) -> Json:
        """Note a request of the server's, and return it as the client is to see it."""
        shown = request["id"]
        if shown in self._servers:
            # A server that was started again counts from the beginning. A late yes to its old
            # question must not pass for the answer to its new one.
            self._servers[shown] = None
            shown = own_id()
        self._servers[shown] = request["id"]
        if len(self._servers) > MAX_OPEN:
            del self._servers[next(iter(self._servers))]
        return {**request, "id": shown}

    def withdrawn(self, cancel: Json, request_id: RequestId) -> Json:
        """The server's `notifications/cancelled`, as the client is to see it."""
        for shown, known in self._servers.items():
            if known == request_id and shown != request_id:
                return with_part(cancel, "params", requestId=shown)
        return cancel

    def answered(self, response: Json) -> Json | None:
        """A response of the client's as the server is to see it, or None if it was for us. Raises
        KeyError if it answers nothing."""
        shown = response.get("id")
        if shown is None and "error" in response:  # of a message that it could not read
            return response
        if shown in self._ours:
            if not self._ours[shown].done():
                self._ours[shown].set_result(response)
            return None
        request_id = self._servers.pop(shown)
        return None if request_id is None else {**response, "id": request_id}

    def orphan(self) -> list[Json]:
        """The server has gone. Returns what tells the client that its questions have too."""
        waiting = [shown for shown, known in self._servers.items() if known is not None]
        self._servers = dict.fromkeys(self._servers)
        return [cancellation(shown) for shown in waiting if shown is not None]
