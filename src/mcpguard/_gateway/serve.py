"""Runs the gateway until its client leaves or a signal comes, and watches the policy file.

A stdio server is started first, and the guard is imported and loaded while it starts.
"""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Protocol

from .target import Target
from .transports.interfaces import Say, Tasks

if TYPE_CHECKING:
    from .judge import Judge

_WATCH_SECONDS = 1.0


class Front(Protocol):
    async def serve(self) -> None: ...

    async def announce_list_change(self) -> None: ...


def serve(load: Callable[[], "Judge"], target: Target, say: Say, port: int | None) -> None:
    async def start() -> None:
        async with target.started_early() if port is None else contextlib.nullcontext():
            await _run(load(), target, say, port)

    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        running = loop.create_task(start())
        with _signals(running) as caught, contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(running)
    if caught:
        sys.exit(128 + caught[0])


async def _run(judge: "Judge", target: Target, say: Say, port: int | None) -> None:
    from .relay import Setup
    from .stdio import StdioFront

    setup = Setup(judge, target, say)
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def on_list_change() -> None:
        loop.call_soon_threadsafe(changed.set)

    def on_start() -> None:
        judge.warn(say)

    async def watch() -> None:
        """Requests look at the file too, but an idle client should also hear of a change."""
        while True:
            await judge.catch_up()
            await asyncio.sleep(_WATCH_SECONDS)

    async def announce() -> None:
        while await changed.wait():
            changed.clear()
            await front.announce_list_change()

    judge.on_list_change(on_list_change)
    front: Front
    if port is None:
        front = StdioFront(setup, on_start)
    else:
        from .port import PortFront  # a host on stdio should not wait for a web server's import

        front = PortFront(setup, on_start, port)
    tasks = Tasks()
    async with judge.guard:
        try:
            tasks.start(judge.open_storage())
            tasks.start(watch())
            tasks.start(announce())
            await front.serve()
        finally:
            await tasks.cancel()


@contextlib.contextmanager
def _signals(running: asyncio.Task[None]) -> Iterator[list[int]]:
    """The first signal cancels the task, which then ends the server. Later ones let it finish."""
    caught: list[int] = []

    def catch(number: int, frame: object) -> None:
        if not caught:
            running.get_loop().call_soon_threadsafe(running.cancel)
        caught.append(number)

    names = [name for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    numbers = [signal.Signals[name] for name in names]
    # Under nohup, SIGHUP is ignored, and must stay so.
    wanted = [n for n in numbers if n.name != "SIGHUP" or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, catch) for number in wanted}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
