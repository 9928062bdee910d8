"""One event loop's line to Redis: runs our scripts under a deadline, and sends the charges that
arrive during one round trip together in the next."""

import asyncio
import collections
import functools
import hashlib
from collections.abc import Sequence
from importlib.resources import files
from typing import Any

from .connect import MAX_CONNECTIONS
from .meters import Bucket, Meter
from .outage import Outage, StorageDown

_BATCH = 128

Request = tuple[list[str], str]
"""One call for charge.lua: its keys, and its JSON."""

Reply = Sequence[int] | None
"""Which of the call's counts does not fit, and the wait. None if all do."""


class Script:
    def __init__(self, name: str) -> None:
        self.source = files(__package__).joinpath(name).read_bytes()
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest().encode()


CHARGE, TICKETS = Script("charge.lua"), Script("tickets.lua")


@functools.lru_cache(maxsize=1024)
def encode(meter: Meter, cost: int) -> str:
    """A count for charge.lua. Products that a double cannot hold are divided here."""
    if isinstance(meter, Bucket):
        spans = divmod(cost * meter.window, meter.amount) + divmod(
            meter.size * meter.window, meter.amount
        )
        return str([meter.amount, *spans])
    return str([meter.amount, cost, meter.window])


class Link:
    def __init__(self, clients: list[Any], timeout: float, outage: Outage) -> None:
        from redis.exceptions import NoScriptError

        self._no_script = NoScriptError
        self._clients, self._timeout, self._outage = clients, timeout, outage
        self.client = clients[0]
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)
        self._lanes: dict[str, collections.deque[tuple[Request, asyncio.Future[Reply]]]] = {}
        self._draining: set[asyncio.Task[None]] = set()

    async def charge(self, lane: str, request: Request) -> Reply:
        """Requests in one lane may share a round trip, so on a Cluster a lane is a hash tag."""
        if (queue := self._lanes.get(lane)) is not None:
            future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
            queue.append((request, future))
            return await future
        queue = self._lanes[lane] = collections.deque()
        try:
            refused = await self.run(CHARGE, request[0], f"[{request[1]}]")
            return refused[0][1:] if refused else None
        finally:
            if queue:
                # A task of its own, so that one caller's cancellation fails no other.
                task = asyncio.create_task(self._drain(lane))
                self._draining.add(task)
                task.add_done_callback(self._draining.discard)
            else:
                del self._lanes[lane]

    async def run(self, script: Script, keys: Sequence[str], *args: object) -> Any:
        """One attempt. Raises StorageDown, at once while an outage is known."""
        execute, outage = self.client.execute_command, self._outage
        await self._slots.acquire()
        try:
            if outage.cause is not None:
                outage.take_turn()
            try:
                async with asyncio.timeout(self._timeout):
                    try:
                        reply = await execute("EVALSHA", script.sha, len(keys), *keys, *args)
                    except self._no_script:  # it did not run, so this is no second charge
                        reply = await execute("EVAL", script.source, len(keys), *keys, *args)
            except Exception as error:
                raise outage.failed(error) from None
        finally:
            self._slots.release()
        if outage.cause is not None:
            outage.ended()
        return reply

    async def aclose(self, *, connections: bool) -> None:
        await asyncio.gather(*self._draining, return_exceptions=True)
        for client in self._clients if connections else ():
            await client.aclose()
            if pool := getattr(client, "connection_pool", None):
                await pool.aclose()

    async def _drain(self, lane: str) -> None:
        queue = self._lanes[lane]
        batch: list[tuple[Request, asyncio.Future[Reply]]] = []
        try:
            while queue:
                taken = (queue.popleft() for _ in range(min(_BATCH, len(queue))))
                if batch := [entry for entry in taken if not entry[1].cancelled()]:
                    keys = [key for request, _ in batch for key in request[0]]
                    calls = ",".join(request[1] for request, _ in batch)
                    refused = {r[0]: r[1:] for r in await self.run(CHARGE, keys, f"[{calls}]")}
                    for number, (_, future) in enumerate(batch):
                        if not future.done():
                            future.set_result(refused.get(number))
        except StorageDown:
            pass
        finally:
            del self._lanes[lane]
            for _, future in (*batch, *queue):
                if not future.done():
                    future.set_exception(StorageDown())
