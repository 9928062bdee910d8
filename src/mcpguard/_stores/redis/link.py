"""One event loop's connection to Redis. It knows nothing of what the scripts mean.

It runs them under a deadline, sends the charges that arrive during one round trip together in the
next, and tells a failing server from our own overload and from a Cluster that is moving keys.
"""

import asyncio
import contextlib
import functools
import time
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Sequence
from typing import Any, NamedTuple

from ..protocol import StorageDown, StorageFull
from ..shared import Outage, log_loss
from . import scripts
from .scripts import Script

MAX_CONNECTIONS = 16
_CALLS_PER_TRIP = 128
_KEYS_PER_TRIP = 2_000  # or our own script could keep Redis from answering in time
_OVERLOAD = "this process was too busy to hear from Redis within storage_timeout"
_MOVING = "the Cluster was moving this call's keys for all of storage_timeout"
_REDIRECT_PAUSE = 0.05  # for which redis-py sleeps, in the second half of its tries

Reply = int | list[int]
"""The time on the Redis clock, if the call fits. If not, which of its charges, and the wait."""


class _Queued(NamedTuple):
    """A call's charges, or their return, waiting for a round trip."""

    script: Script
    keys: list[bytes]
    terms: bytes
    """Its part of the JSON list that the script takes."""
    deadline: float
    reply: asyncio.Future[Reply]
    undo: Callable[[int], None] | None = None


class Link:
    """Sends scripts to Redis from the event loop that made it."""

    def __init__(self, clients: list[Any], cluster: bool, timeout: float, outage: Outage) -> None:
        from redis import exceptions

        self._errors = exceptions
        self._clients, self._cluster = clients, cluster
        self._timeout, self._outage = timeout, outage
        self._loop = asyncio.get_running_loop()
        self._ticker = _Ticker(max(timeout / 50, 0.01))
        # Off a Cluster there is one lane, which has a connection to itself.
        self._connections = asyncio.Semaphore(MAX_CONNECTIONS if cluster else MAX_CONNECTIONS - 1)
        self._lanes: dict[bytes, deque[_Queued]] = {}
        self._sending: set[asyncio.Task[Any]] = set()
        self.errand: asyncio.Task[None] | None = None
        """The one task that may be running on behalf of no call."""
        self._failed_keys: dict[str | None, bytes] = {}
        """A key of each Cluster node that has failed in this outage. It leads to the node that
        takes over, too."""
        if cluster:
            # redis-py must give up on moving keys well before our deadline, or they would look
            # like a server that does not answer.
            tries = max(4, int(timeout / _REDIRECT_PAUSE))
            clients[0].RedisClusterRequestTTL = min(clients[0].RedisClusterRequestTTL, tries)

    async def charge(
        self, lane: bytes, keys: list[bytes], terms: bytes, undo: Callable[[int], None] | None
    ) -> Reply:
        """Run charge.lua for one call, perhaps in one round trip with others of its lane.

        If this is cancelled and the call turns out to have fitted, `undo` is called with the reply.
        """
        is_probe = self._take_turn(keys[0])
        reply = self._enqueue(lane, scripts.CHARGE, keys, terms, undo)
        try:
            answer = await reply
        except asyncio.CancelledError:
            if reply.done() and not (reply.cancelled() or reply.exception()):  # it had just come
                _undo_if_fitted(undo, reply.result())
            raise
        if is_probe:
            self._outage.ended()
        return answer

    def give_back_soon(self, lane: bytes, keys: list[bytes], terms: bytes, urgent: bool) -> None:
        """Run give_back.lua without waiting for it; if `urgent`, before the calls in the queue."""
        reply = self._enqueue(lane, scripts.GIVE_BACK, keys, terms, first=urgent)
        reply.add_done_callback(_log_if_lost)

    async def run(self, script: Script, keys: list[bytes], *args: object) -> Any:
        """Run any other script, in a round trip of its own."""
        is_probe = self._take_turn(keys[0])
        reply = await self.insist(script, keys, *args)
        if is_probe:
            self._outage.ended()
        return reply

    async def insist(self, script: Script, keys: list[bytes], *args: object) -> Any:
        """Run a script even during an outage's pause."""
        return await self._attempt(script, keys, args, self._loop.time() + self._timeout)

    async def run_aside(self, script: Script, key: bytes) -> Any:
        """Run a script whose failure is no outage, and whose success ends none."""
        async with asyncio.timeout(self._timeout), self._connections:
            await self._clients[0].initialize()
            return await self._evaluate(script, (b"1", key))

    def start_errand(self, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            self.errand = None

        self.errand = self._loop.create_task(work)
        self.errand.add_done_callback(ended)
        return self.errand

    async def aclose(self, *, connections: bool) -> None:
        # No new call joins a link that is closing.
        while self._lanes or self._ticker.trips or self.errand:
            await asyncio.sleep(0.01)
        for client in self._clients if connections else ():
            await client.aclose()
            if pool := getattr(client, "connection_pool", None):  # a Cluster has none
                await pool.aclose()

    def _take_turn(self, key: bytes) -> bool:
        """As `Outage.take_turn`, except that one shard's failure is no outage for the others."""
        if not self._outage.known:
            self._failed_keys.clear()
            return False
        failing = set(map(self._node_of, self._failed_keys.values()))
        if failing and None not in failing and self._node_of(key) not in failing:
            return False
        return self._outage.take_turn()

    def _node_of(self, key: bytes) -> str | None:
        """The Cluster node that holds a key, if the client knows."""
        if self._cluster:
            with contextlib.suppress(self._errors.RedisClusterException):
                return str(self._clients[0].get_node_from_key(key).name)
        return None

    async def _attempt(
        self, script: Script, keys: list[bytes], args: Sequence[object], deadline: float
    ) -> Any:
        rest = (b"%d" % len(keys), *keys, *args)
        failures, sent_at = self._outage.failures, deadline
        stalled_before = self._ticker.stalled()
        trip = asyncio.timeout(None)
        self._ticker.watch(trip, deadline)
        moving = False
        try:
            async with trip:
                if script is scripts.CHARGE and not self._cluster:
                    sent_at = self._loop.time()
                    return await self._evaluate(script, rest)
                while True:
                    try:
                        async with self._connections:
                            sent_at = min(sent_at, self._loop.time())
                            await self._clients[0].initialize()  # or redis-py 7 picks any node
                            return await self._evaluate(script, rest)
                    except self._errors.ClusterError as error:
                        if "TTL exhausted" not in str(error):
                            raise
                    moving = (
                        True  # every try was turned away before it ran, so it may be sent again
                    )
                    await asyncio.sleep(_REDIRECT_PAUSE)
        except Exception as error:
            if self._is_about_moving_keys(error) or (moving and trip.expired()):
                raise StorageFull(_MOVING) from None
            # An outage can let calls through, so no caller may be able to bring one about.
            # Redis is blamed only if it had most of the time-out, with this loop listening.
            time_given = deadline - sent_at - (self._ticker.stalled() - stalled_before)
            pool_is_empty = type(error) is self._errors.MaxConnectionsError
            if time_given >= self._timeout * 3 / 4 and not pool_is_empty:
                self._failed_keys[self._node_of(keys[0])] = keys[0]
                raise self._outage.failed(error) from None
            if self._outage.failures > failures:  # as another round trip found meanwhile
                raise StorageDown from None
            raise StorageFull(_OVERLOAD) from None
        finally:
            del self._ticker.trips[trip]

    def _is_about_moving_keys(self, error: BaseException | None) -> bool:
        """Whether a script met a key that had left, or the deadline found redis-py waiting."""
        if isinstance(error, self._errors.ResponseError) and "non local key" in str(error):
            return True
        while error is not None and not isinstance(error, self._errors.TryAgainError):
            error = error.__context__
        return error is not None

    async def _evaluate(self, script: Script, rest: Sequence[object]) -> Any:
        execute = self._clients[0].execute_command
        try:  # States are bytes, though a client that we are given may be set to decode replies.
            return await execute("EVALSHA", script.sha, *rest, NEVER_DECODE=True)
        except self._errors.NoScriptError:  # it did not run, so this is no second charge
            return await execute("EVAL", script.source, *rest, NEVER_DECODE=True)

    def _enqueue(
        self,
        lane: bytes,
        script: Script,
        keys: list[bytes],
        terms: bytes,
        undo: Callable[[int], None] | None = None,
        first: bool = False,
    ) -> asyncio.Future[Reply]:
        """A lane has one round trip in flight at a time. On a Cluster, it is a hash tag."""
        deadline = self._loop.time() + self._timeout
        queued = _Queued(script, keys, terms, deadline, self._loop.create_future(), undo)
        if lane not in self._lanes:
            self._lanes[lane] = deque()
            self._send(lane, [queued])
        elif first:
            self._lanes[lane].appendleft(queued)
        else:
            self._lanes[lane].append(queued)
        return queued.reply

    def _send(self, lane: bytes, batch: list[_Queued]) -> None:
        """Send a batch in a task of its own, so that the answer is heard whoever is cancelled."""
        keys = [key for queued in batch for key in queued.keys]
        terms = scripts.as_list([queued.terms for queued in batch])
        first = batch[0]
        task = self._loop.create_task(self._attempt(first.script, keys, (terms,), first.deadline))
        self._sending.add(task)
        task.add_done_callback(functools.partial(self._deliver, lane, batch))

    def _next_batch(self, queue: deque[_Queued]) -> list[_Queued]:
        # A call that is nearly out of time would be charged and then refused, with all its batch.
        too_late = self._loop.time() + self._timeout / 4
        batch: list[_Queued] = []
        keys = 0
        while queue and len(batch) < _CALLS_PER_TRIP and keys < _KEYS_PER_TRIP:
            if batch and queue[0].script is not batch[0].script:
                break
            queued = queue.popleft()
            if queued.deadline < too_late:
                _fail([queued], StorageFull, _OVERLOAD)
            elif not queued.reply.done():
                batch.append(queued)
                keys += len(queued.keys)
        return batch

    def _deliver(self, lane: bytes, batch: list[_Queued], task: asyncio.Task[Any]) -> None:
        self._sending.remove(task)
        queue = self._lanes[lane]
        if task.cancelled():
            _fail([*batch, *queue], StorageFull, "the round trip was cancelled")
        elif isinstance(task.exception(), StorageDown):
            _fail([*batch, *queue], StorageDown)
        elif task.exception():
            _fail(batch, StorageFull, str(task.exception()))
        else:
            answer: Any = task.result()
            now, refusals = (answer, []) if isinstance(answer, int) else (answer[0], answer[1:])
            refused = {number: reply for number, *reply in refusals}
            for number, queued in enumerate(batch):
                if queued.reply.cancelled():
                    _undo_if_fitted(queued.undo, refused.get(number, now))
                else:
                    queued.reply.set_result(refused.get(number, now))
        if queue and (batch := self._next_batch(queue)):
            self._send(lane, batch)
        else:
            del self._lanes[lane]


def _undo_if_fitted(undo: Callable[[int], None] | None, reply: Reply) -> None:
    if undo is not None and isinstance(reply, int):
        undo(reply)


def _log_if_lost(reply: asyncio.Future[Reply]) -> None:
    error = reply.exception()
    if isinstance(error, StorageDown | StorageFull):
        log_loss(error)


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
        """Hold a trip to its deadline, until it is deleted from `trips`."""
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
