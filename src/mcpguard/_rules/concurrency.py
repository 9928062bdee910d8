"""What rules and adapters need beyond anyio: tasks that outlive the call which started them, which
anyio leaves out by design, and a semaphore that is fair between callers."""

import asyncio
import contextlib
import contextvars
import functools
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Generic, TypeVar

import anyio

from .._stores.memory import fork_safe_lock

T = TypeVar("T")

GRACE_SECONDS = 0.25
"""How long cancelled work has to tidy up and tell the server, before it is left to itself."""
MAX_WAITING = 1_000
"""How many of one caller's calls may wait for the same kind of thing."""

Work = Callable[[], Coroutine[object, object, None]]
CallSoon = Callable[[Callable[[], object]], None]

_tasks: set[asyncio.Task[None]] = set()  # the loop itself holds its tasks only weakly
_scopes = contextvars.ContextVar[tuple[anyio.CancelScope, ...]]("detached", default=())

left_behind = contextvars.ContextVar[tuple[list[anyio.Event], ...]]("left_behind", default=())
"""A list for each enclosing call that must know when all its work has ended, whichever guard it
belongs to. A detached task that does not stop in time adds its `ended` to each."""


def spawn(work: Work, context: contextvars.Context | None = None) -> None:
    """Start a task, by default in an empty context. `work` must not raise, and is cancelled when
    the event loop ends."""
    context = contextvars.Context() if context is None else context
    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:
        import trio

        trio.lowlevel.spawn_system_task(work, context=context)
        return
    task = loop.create_task(work(), context=context)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)


def call_soon_here() -> CallSoon:
    """A way for any thread to call a function on the loop that runs now, for as long as it runs."""
    call_soon: Callable[..., Any]
    try:
        call_soon = asyncio.get_running_loop().call_soon_threadsafe
    except RuntimeError:
        import trio

        call_soon = trio.lowlevel.current_trio_token().run_sync_soon

    def unless_ended(function: Callable[[], object]) -> None:
        with contextlib.suppress(RuntimeError):
            call_soon(function)

    return unless_ended


def is_detached() -> bool:
    return bool(_scopes.get())


def is_stopped() -> bool:
    """Whether this task is part of a detached task that has been stopped."""
    return any(scope.cancel_called for scope in _scopes.get())


class DetachedTask(Generic[T]):
    """Work in a task of its own, which the task that needs it can leave before it ends."""

    _result: T

    def __init__(self, work: Awaitable[T]) -> None:
        self.ended = anyio.Event()
        # Unlike asyncio's own cancellation, a scope waits for a thread that anyio has started.
        self._scope = anyio.CancelScope()
        self._error: BaseException | None = None
        spawn(functools.partial(self._run, work), contextvars.copy_context())

    def result(self) -> T:
        """The result of work that has ended, and was not stopped."""
        if self._error is not None:
            raise self._error
        return self._result

    async def wait(self, seconds: float = math.inf) -> None:
        """Wait for the end. Only asyncio's own cancellation cuts this short, and the work goes
        on."""
        if not self.ended.is_set():
            with anyio.move_on_after(seconds, shield=True):
                await self.ended.wait()

    async def stop(self) -> None:
        """Cancel the work, and give it a moment to end."""
        self._scope.cancel()
        try:
            await self.wait(GRACE_SECONDS)
        finally:
            for unfinished in () if self.ended.is_set() else left_behind.get():
                unfinished.append(self.ended)

    async def _run(self, work: Awaitable[T]) -> None:
        _scopes.set((*_scopes.get(), self._scope))
        try:
            with self._scope:
                self._result = await work
        except BaseException as error:
            self._error = error
        finally:
            self.ended.set()


class FairSemaphore:
    """A bounded number of places, of which no caller can take all.

    A caller gets a place while it holds fewer than are free. So the first to flood them gets half,
    the next a quarter, and there is always room for someone else.
    """

    def __init__(self, for_one_caller: int) -> None:
        self._free = 2 * for_one_caller
        self._held = Counter[str]()
        self._lock = fork_safe_lock()

    def take(self, caller: str) -> bool:
        with self._lock:
            if self._held[caller] >= self._free:
                return False
            self._held[caller] += 1
            self._free -= 1
            return True

    def give_back(self, caller: str) -> None:
        with self._lock:
            self._free += 1
            self._held[caller] -= 1
            if not self._held[caller]:
                del self._held[caller]
