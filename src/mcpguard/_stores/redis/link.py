"""One event loop's line to Redis: runs our scripts under a deadline, sends the charges that arrive
during one round trip together in the next, and tells a failing server from our own overload."""

import asyncio
import functools
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from ..protocol import StorageDown, StorageFull
from ..shared import Outage
from . import scripts
from .scripts import Script

MAX_CONNECTIONS = 16
_CALLS_PER_TRIP = 128
_KEYS_PER_TRIP = 2_000  # or our own script could keep Redis from answering in time
_OVERLOAD = "this process was too busy to hear from Redis within storage_timeout"

Reply = int | list[int]
"""The time on the Redis clock, if the call fits. If not, which of its charges, and the wait."""


class _Queued(NamedTuple):
    keys: list[bytes]
    call: bytes
    """Its JSON for charge.lua."""
    deadline: float
    reply: asyncio.Future[Reply]


class Link:
    def __init__(self, clients: list[Any], cluster: bool, timeout: float, outage: Outage) -> None:
        from redis.exceptions import MaxConnectionsError, NoScriptError

        self._no_script, self._pool_is_empty = NoScriptError, MaxConnectionsError
        self._clients, self._cluster = clients, cluster
        self._timeout, self._outage = timeout, outage
        self._loop = asyncio.get_running_loop()
        self._ticker = _Ticker(max(timeout / 50, 0.01))
        # Off a Cluster there is one lane, which has a connection to itself.
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS if cluster else MAX_CONNECTIONS - 1)
        self._lanes: dict[bytes, deque[_Queued]] = {}
        self._sending: set[asyncio.Task[Any]] = set()

    async def charge(self, lane: bytes, keys: list[bytes], call: bytes) -> Reply:
        """Calls in one lane may share a round trip, so on a Cluster a lane is a hash tag."""
        deadline = self._loop.time() + self._timeout
        is_probe = self._outage.take_turn()
        if lane in self._lanes:
            reply: asyncio.Future[Reply] = self._loop.create_future()
            self._lanes[lane].append(_Queued(keys, call, deadline, reply))
            return await reply
        queue = self._lanes[lane] = deque()
        try:
            answer = await self._attempt(scripts.CHARGE, keys, (b"[%b]" % call,), deadline)
            if is_probe:
                self._outage.ended()
            return answer if isinstance(answer, int) else list(answer[1][1:])
        except StorageDown:
            _fail(queue, StorageDown)
            raise
        finally:
            if queue:
                self._send_next(lane)
            else:
                del self._lanes[lane]

    async def run(self, script: Script, keys: list[bytes], *args: object) -> Any:
        """Any other script, in a round trip of its own."""
        is_probe = self._outage.take_turn()
        reply = await self.insist(script, keys, *args)
        if is_probe:
            self._outage.ended()
        return reply

    async def insist(self, script: Script, keys: list[bytes], *args: object) -> Any:
        """The same, even during an outage's pause."""
        return await self._attempt(script, keys, args, self._loop.time() + self._timeout)

    async def aclose(self, *, connections: bool) -> None:
        while (
            self._lanes or self._ticker.trips
        ):  # for one time-out at most, since no call joins a closing link
            await asyncio.sleep(0.01)
        for client in self._clients if connections else ():
            await client.aclose()
            if pool := getattr(client, "connection_pool", None):  # a Cluster has none
                await pool.aclose()

    async def _attempt(
        self, script: Script, keys: list[bytes], args: Sequence[object], deadline: float
    ) -> Any:
        rest = (b"%d" % len(keys), *keys, *args)
        failures, sent_at = self._outage.failures, deadline
        stalled_before = self._ticker.stalled()
        trip = asyncio.timeout(None)
        self._ticker.watch(trip, deadline)
        try:
            async with trip:
                if script is scripts.CHARGE and not self._cluster:
                    sent_at = self._loop.time()
                    return await self._evaluate(script, rest)
                async with self._connections:
                    sent_at = self._loop.time()
                    await self._clients[0].initialize()  # or redis-py 7 picks a node at random
                    return await self._evaluate(script, rest)
        except Exception as error:
            # An outage can let calls through, so no caller may be able to bring one about.
            # Redis is blamed only if it had most of the time-out, with this loop listening.
            time_given = deadline - sent_at - (self._ticker.stalled() - stalled_before)
            if time_given >= self._timeout * 3 / 4 and type(error) is not self._pool_is_empty:
                raise self._outage.failed(error) from None
            if self._outage.failures > failures:  # as another round trip found meanwhile
                raise StorageDown from None
            raise StorageFull(_OVERLOAD) from None
        finally:
            del self._ticker.trips[trip]

    async def _evaluate(self, script: Script, rest: Sequence[object]) -> Any:
        execute = self._clients[0].execute_command
        try:  # States are bytes, though a client that we are given may be set to decode replies.
            return await execute("EVALSHA", script.sha, *rest, NEVER_DECODE=True)
        except self._no_script:  # it did not run, so this is no second charge
            return await execute("EVAL", script.source, *rest, NEVER_DECODE=True)

    def _send_next(self, lane: bytes) -> None:
        """Send the queue in a task of its own, so that one caller's cancellation fails no other."""
        batch = self._next_batch(self._lanes[lane])
        if not batch:
            del self._lanes[lane]
            return
        keys = [key for queued in batch for key in queued.keys]
        calls = scripts.as_list([queued.call for queued in batch])
        task = self._loop.create_task(
            self._attempt(scripts.CHARGE, keys, (calls,), batch[0].deadline)
        )
        self._sending.add(task)
        task.add_done_callback(functools.partial(self._deliver, lane, batch))

    def _next_batch(self, queue: deque[_Queued]) -> list[_Queued]:
        # A call that is nearly out of time would be charged and then refused, with all its batch.
        too_late = self._loop.time() + self._timeout / 4
        batch: list[_Queued] = []
        keys = 0
        while queue and len(batch) < _CALLS_PER_TRIP and keys < _KEYS_PER_TRIP:
            queued = queue.popleft()
            if queued.deadline < too_late:
                _fail([queued], StorageFull, _OVERLOAD)
            elif not queued.reply.done():
                batch.append(queued)
                keys += len(queued.keys)
        return batch

    def _deliver(self, lane: bytes, batch: list[_Queued], task: asyncio.Task[Any]) -> None:
        self._sending.remove(task)
        if task.cancelled():
            _fail([*batch, *self._lanes[lane]], StorageFull, "the round trip was cancelled")
        elif isinstance(task.exception(), StorageDown):
            _fail([*batch, *self._lanes[lane]], StorageDown)
        elif task.exception():
            _fail(batch, StorageFull, _OVERLOAD)
        else:
            answer: Any = task.result()
            now, refusals = (answer, []) if isinstance(answer, int) else (answer[0], answer[1:])
            refused = {number: reply for number, *reply in refusals}
            for number, queued in enumerate(batch):
                if not queued.reply.done():
                    queued.reply.set_result(refused.get(number, now))
        self._send_next(lane)


def _fail(calls: Iterable[_Queued], error: type[Exception], *why: str) -> None:
    for queued in calls:
        if not queued.reply.done():
            queued.reply.set_exception(error(*why))


class _Ticker:
    """One timer for all of an event loop's round trips, which ticks while any is in flight.

    It measures for how long the loop is too busy, or blocked, to hear an answer. It also sets the
    deadlines of the trips that it finds, so that most, which end before a tick, need no timer.
    """

    def __init__(self, interval: float) -> None:
        self._loop, self._interval = asyncio.get_running_loop(), interval
        self.trips: dict[asyncio.Timeout, float] = {}
        self._due: float | None = None
        self._late = 0.0

    def watch(self, trip: asyncio.Timeout, deadline: float) -> None:
        """Until it is deleted from `trips`."""
        self.trips[trip] = deadline
        if self._due is None:
            self._set_timer()

    def stalled(self) -> float:
        """The seconds by which all ticks so far have been late."""
        if self._due is None:
            return self._late
        return self._late + max(0.0, time.monotonic() - self._due)

    def _set_timer(self) -> None:
        self._due = time.monotonic() + self._interval
        self._loop.call_later(self._interval, self._tick)

    def _tick(self) -> None:
        self._late, self._due = self.stalled(), None
        for trip, deadline in self.trips.items():
            if trip.when() is None:
                trip.reschedule(deadline)
        if self.trips:
            self._set_timer()
