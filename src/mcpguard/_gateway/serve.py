"""Runs the gateway: its log, its signals, and its eye on the policy file."""

import asyncio
import contextlib
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from .._conditions.facts import Fact
from .._guard import Guard
from .._rules.limits import Limit
from .._stores.memory import MemoryStore
from .._values import PolicyError
from .judge import Judge
from .stdio import StdioFront
from .target import Target
from .transports.messages import Say, Tasks

_HOUR = 3_600 * 10**6
_WATCH_SECONDS = 1.0
_TOKEN_FACTS = ("caller.scopes", "caller.claims")


class Front(Protocol):
    async def serve(self) -> None: ...

    async def announce_list_change(self) -> None: ...


def serve(guard: Guard, judge: Judge, target: Target, say: Say, port: int | None) -> None:
    with asyncio.Runner() as runner:
        loop = runner.get_loop()
        running = loop.create_task(_run(guard, judge, target, say, port))
        with _signals(running) as caught, contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(running)
    if caught:
        sys.exit(128 + caught[0])


async def _run(guard: Guard, judge: Judge, target: Target, say: Say, port: int | None) -> None:
    loop, changed = asyncio.get_running_loop(), asyncio.Event()

    def on_list_change() -> None:
        loop.call_soon_threadsafe(changed.set)

    def on_start() -> None:
        _warn_of_memory(guard, say)
        _warn_of_token_facts(guard, say)

    async def watch() -> None:
        """Requests look at the file too, but an idle client should also hear of a change."""
        while True:
            await guard._engine.catch_up()
            await asyncio.sleep(_WATCH_SECONDS)

    async def announce() -> None:
        while await changed.wait():
            changed.clear()
            await front.announce_list_change()

    judge.on_list_change(on_list_change)
    front: Front
    if port is None:
        front = StdioFront(judge, target, say, on_start)
    else:
        from .port import PortFront  # a host on stdio should not wait for a web server's import

        front = PortFront(judge, target, say, on_start, port)
    tasks = Tasks()
    async with guard:
        try:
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


def report_reloads(guard: Guard, policy: Path, say: Say) -> None:
    def report(problem: PolicyError | None) -> None:
        if problem is None:
            say(f"reloaded {policy}")
        else:
            say(f"the old policy stays in force: {' '.join(str(problem).split())}")

    if guard._watch is not None:
        guard._watch.report = report


def _warn_of_memory(guard: Guard, say: Say) -> None:
    """A host may start a gateway for each chat."""
    if not isinstance(guard._store, MemoryStore):
        return
    for _, rule in guard._engine.policy:
        if isinstance(rule, Limit) and rule.meter.window >= _HOUR and rule.scope != "session":
            kept = f"the limit of {rule.meter}"
        elif any(not widens for _, widens in rule.stateful_conditions()):
            kept = "the history that restricts calls"
        else:
            continue
        return say(
            f"warning: {kept} ({rule.where}) is held in memory, and starts afresh with each "
            "gateway; --storage sqlite:///FILE keeps it"
        )


def _warn_of_token_facts(guard: Guard, say: Say) -> None:
    """A role that is given by a scope would otherwise lose its tools without a word."""
    for _, rule in guard._engine.policy:
        for operand in rule.all_operands():
            if isinstance(operand, Fact) and operand.name in _TOKEN_FACTS:
                return say(
                    f"warning: {rule.where} depends on {operand.name}, but a gateway's caller has "
                    "only a name; give the role by caller.name, and pass --caller NAME"
                )
