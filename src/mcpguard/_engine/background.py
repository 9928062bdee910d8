"""Starts a task that outlives the call which needs it. anyio has no such thing, by design."""

import asyncio
import contextlib
import contextvars
import functools
import math
from collections.abc import Awaitable, Callable, Coroutine
from typing import Generic, TypeVar

import anyio

T = TypeVar("T")

GRACE_SECONDS = 0.25
"""How long cancelled work has to tidy up and tell the server, before it is left to itself."""

Work = Callable[[], Coroutine[object, object, None]]
Spawner = Callable[[Work], None]

_tasks: set[asyncio.Task[None]] = set()  # the loop itself holds its tasks only weakly
_scopes = contextvars.ContextVar[tuple[anyio.CancelScope, ...]]("apart", default=())


def spawn(work: Work, context: contextvars.Context) -> None:
    """`work` must not raise. It is cancelled when the event loop ends."""
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        import trio

        trio.lowlevel.spawn_system_task(work, context=context)
        return
    task = loop.create_task(work(), context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


def is_apart() -> bool:
    return bool(_scopes.get())


def is_stopped() -> bool:
    """Whether this task is part of some work apart, and that has been stopped."""
    return any(scope.cancel_called for scope in _scopes.get())


class Apart(Generic[T]):
    """Work in a task of its own, which the task that needs it can leave before it ends."""

    _result: T

    def __init__(self, work: Awaitable[T]) -> None:
        self.ended = anyio.Event()
        # Unlike asyncio's own cancellation, a scope waits for a thread that anyio has started.
        self._scope = anyio.CancelScope()
        self._error: BaseException | None = None
        spawn(functools.partial(self._run, work), contextvars.copy_context())

    def result(self) -> T:
        """For work that has ended, and was not stopped."""
        if self._error is not None:
            raise self._error
        return self._result

    async def wait(self, seconds: float = math.inf) -> None:
        """Only asyncio's own cancellation cuts this short, and the work then goes on."""
        if not self.ended.is_set():
            with anyio.move_on_after(seconds, shield=True):
                await self.ended.wait()

    async def stop(self, patience: float = GRACE_SECONDS) -> None:
        self._scope.cancel()
        await self.wait(patience)

    async def _run(self, work: Awaitable[T]) -> None:
        _scopes.set((*_scopes.get(), self._scope))
        try:
            with self._scope:
                self._result = await work
        except BaseException as error:
            self._error = error
        finally:
            self.ended.set()


def spawner() -> Spawner:
    """A way for any thread to start a task on the loop that runs now, for as long as it runs."""
    call_soon: Callable[..., object]
    try:
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
    except RuntimeError:
        import trio

        call_soon = trio.lowlevel.current_trio_token().run_sync_soon

    def spawn_there(work: Work) -> None:
        with contextlib.suppress(RuntimeError):  # the loop has ended
            call_soon(spawn, work, contextvars.Context())

    return spawn_there
