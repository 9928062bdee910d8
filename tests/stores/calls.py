"""Calls through the public API that a test can make fail, or hold while they run."""

import asyncio

from mcpguard import PolicyViolation

YES, NO, BUSY = "allowed", "rate_limited", "too_many_in_flight"


async def call(guard, tool="reboot", until=None, fail=False, **arguments):
    """The code of a call by ann. Its tool awaits `until()`, then fails or echoes its arguments."""

    async def run(arguments):
        if until is not None:
            await until()
        if fail:
            raise OSError
        return arguments

    try:
        await guard.call(tool, arguments, run, caller="ann")
    except PolicyViolation as violation:
        return violation.decision.code
    except OSError:
        return "failed"
    return YES


async def admitted(guard, calls=10, **options):
    """How many of so many calls, one after another, get to run."""
    return sum([await call(guard, **options) in (YES, "failed") for _ in range(calls)])


async def start(guard, tool="reboot", **options):
    """Start a call and hold it in its tool. Returns a function that ends it and gives its code."""
    running, released = asyncio.Event(), asyncio.Event()

    async def hold():
        running.set()
        await released.wait()

    task = asyncio.create_task(call(guard, tool, hold, **options))
    task.add_done_callback(lambda _: running.set())
    await running.wait()
    assert not task.done(), task.result()

    def finish():
        released.set()
        return task

    return finish
