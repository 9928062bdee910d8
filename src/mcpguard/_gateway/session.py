"""What the gateway keeps of one client's session, and has open in it."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from .catalog import Catalog
from .questions import Questions
from .transports.interfaces import Server, Tasks
from .transports.messages import Json, Payload, RequestId

MAX_CANCELLED = 10_000


@dataclass
class Cancelled:
    """A request that nobody waits for, and that the server may yet answer."""

    may_pass: bool
    """Whether the client may see that answer."""
    on_end: Callable[[], object] | None = None


class Session:
    def __init__(self, server: Server, catalog: Catalog, timeout: float) -> None:
        self.name = secrets.token_hex(12)
        self.server, self.catalog, self.timeout = server, catalog, timeout
        self.hello: Json | None = None
        """The params of the client's `initialize`. A modern client sends none."""
        self.questions = Questions()
        self.awaited: dict[RequestId | None, asyncio.Future[Json]] = {}
        """Requests at the server whose answers are for the gateway."""
        self.cancelled: dict[RequestId | None, Cancelled] = {}
        """Their ids stay in use, or an unfiltered list could pass for the answer to a ping."""
        self.has_watched = False
        """Whether the server has been sent a call whose answer a rule must see."""
        self.tasks = Tasks()

    def give_up(self, request_id: RequestId, *, may_pass: bool) -> None:
        self.cancelled[request_id] = Cancelled(may_pass)
        if len(self.cancelled) > MAX_CANCELLED:  # most servers never answer these
            del self.cancelled[next(iter(self.cancelled))]

    def ended_late(self, request_id: RequestId | None) -> bool:
        """The server is done with a cancelled request. Returns whether its answer may pass."""
        cancelled = self.cancelled.pop(request_id)
        if cancelled.on_end is not None:
            cancelled.on_end()
        return cancelled.may_pass

    def send_later(self, send: Callable[[Payload], Awaitable[None]], message: Json) -> None:
        """For the last message of a task that has been cancelled, and so cannot wait."""

        async def deliver() -> None:
            await send(message)

        self.tasks.start(deliver())
