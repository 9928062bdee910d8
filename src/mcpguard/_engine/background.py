"""Starts a task that outlives the call which needs it. anyio has no such thing, by design."""

import asyncio
import contextvars
from collections.abc import Callable, Coroutine

_tasks: set[asyncio.Task[None]] = set()  # the loop itself holds its tasks only weakly


def spawn(
    work: Callable[[], Coroutine[object, object, None]], context: contextvars.Context
) -> None:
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
