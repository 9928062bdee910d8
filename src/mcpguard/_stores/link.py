"""One event loop's line to Redis: runs our scripts under a deadline, and sends the charges that
arrive during one round trip together in the next."""

import asyncio
import collections
import functools
import hashlib
import itertools
from collections.abc import Iterable, Sequence
from importlib.resources import files
from typing import Any

from .outage import Outage, StorageDown

MAX_CONNECTIONS = 16
_BATCH = 128

Reply = Sequence[int] | None
"""Which of the call's counts does not fit, and the wait. None if all do."""

_Waiting = tuple[list[bytes], bytes, float, asyncio.Future[Reply]]
"""A call in a queue: its keys, its JSON for charge.lua, its deadline, and its reply."""


class Script:
    def __init__(self, source: bytes) -> None:
        self.source = source
        self.sha = hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


CHARGE = Script(files(__package__).joinpath("charge.lua").read_bytes())
TICKETS = Script(files(__package__).joinpath("tickets.lua").read_bytes())
CLEAR = Script(b"return redis.call('DEL', KEYS[1])")


class Link:
    def __init__(self, clients: list[Any], cluster: bool, timeout: float, outage: Outage) -> None:
        from redis.exceptions import NoScriptError

        self._no_script, self._cluster = NoScriptError, cluster
        self._clients, self._timeout, self._outage = clients, timeout, outage
        self._loop = asyncio.get_running_loop()
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS - (not cluster))
        self._lanes: dict[bytes, collections.deque[_Waiting]] = {}
        self._sending: set[asyncio.Task[Any]] = set()

    async def charge(self, lane: bytes, keys: list[bytes], call: bytes) -> Reply:
        """Calls in one lane may share a round trip, so on a Cluster a lane is a hash tag."""
        deadline = self._loop.time() + self._timeout
        if probe := self._outage.known:
            self._outage.take_turn()
        if (queue := self._lanes.get(lane)) is not None:
            future: asyncio.Future[Reply] = self._loop.create_future()
            queue.append((keys, call, deadline, future))
            return await future
        queue = self._lanes[lane] = collections.deque()
        try:
            refused = await self._attempt(CHARGE, keys, (b"[%b]" % call,), deadline)
            if probe:
                self._outage.ended()
            return refused[0][1:] if refused else None
        except StorageDown:
            _fail(queue)
            raise
        finally:
            if queue:
                self._send_next(lane)
            else:
                del self._lanes[lane]

    async def run(self, script: Script, keys: list[bytes], *args: object) -> Any:
        """Any other script, in a round trip of its own."""
        if probe := self._outage.known:
            self._outage.take_turn()
        reply = await self._attempt(script, keys, args, self._loop.time() + self._timeout)
        if probe:
            self._outage.ended()
        return reply

    async def aclose(self, *, connections: bool) -> None:
        while self._lanes:  # for one time-out at most, since no call joins a closing link
            await asyncio.sleep(0.01)
        for client in self._clients if connections else ():
            await client.aclose()
            if pool := getattr(client, "connection_pool", None):  # a Cluster has none
                await pool.aclose()

    async def _attempt(
        self, script: Script, keys: list[bytes], args: Sequence[object], deadline: float
    ) -> Any:
        rest = (b"%d" % len(keys), *keys, *args)
        try:
            async with asyncio.timeout_at(deadline):
                if script is CHARGE and not self._cluster:  # one lane, and so one round trip
                    return await self._evaluate(script, rest)
                async with self._slots:
                    await self._clients[0].initialize()  # or redis-py 7 picks a node at random
                    return await self._evaluate(script, rest)
        except Exception as error:
            raise self._outage.failed(error) from None

    async def _evaluate(self, script: Script, rest: Sequence[object]) -> Any:
        try:
            return await self._clients[0].execute_command("EVALSHA", script.sha, *rest)
        except self._no_script:  # it did not run, so this is no second charge
            return await self._clients[0].execute_command("EVAL", script.source, *rest)

    def _send_next(self, lane: bytes) -> None:
        """Send the queue in a task of its own, so that one caller's cancellation fails no other."""
        queue, batch = self._lanes[lane], list[_Waiting]()
        while queue and len(batch) < _BATCH:
            if not (waiting := queue.popleft())[-1].done():
                batch.append(waiting)
        if not batch:
            del self._lanes[lane]
            return
        keys, calls, deadlines, _ = zip(*batch, strict=True)
        every_key, args = list(itertools.chain(*keys)), (b"[%b]" % b",".join(calls),)
        task = self._loop.create_task(self._attempt(CHARGE, every_key, args, deadlines[0]))
        self._sending.add(task)
        task.add_done_callback(functools.partial(self._deliver, lane, batch))

    def _deliver(self, lane: bytes, batch: list[_Waiting], task: asyncio.Task[Any]) -> None:
        self._sending.remove(task)
        if task.cancelled() or task.exception():
            _fail([*batch, *self._lanes[lane]])
        else:
            refused = {reply[0]: reply[1:] for reply in task.result()}
            for number, (_, _, _, future) in enumerate(batch):
                if not future.done():
                    future.set_result(refused.get(number))
        self._send_next(lane)


def _fail(calls: Iterable[_Waiting]) -> None:
    for *_, future in calls:
        if not future.done():
            future.set_exception(StorageDown())
