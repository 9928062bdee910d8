"""What the tests of the operator's controls do again and again."""

import asyncio

import anyio


async def code(guard, tool="pay", caller="ann", server=None, **arguments):
    return (await guard.authorize(tool, arguments, caller=caller, server=server)).code


async def pending(guard, count=1):
    """Wait until so many requests are pending, and return them."""
    with anyio.fail_after(30):
        while True:
            found = [each for each in await guard.approvals() if each.state == "pending"]
            if len(found) >= count:
                return found
            await anyio.sleep(0.005)


async def unanswered(clock, call):
    """The result of a call for which nobody comes. The guard's clock runs until it gives up."""
    task = asyncio.ensure_future(call)
    while not task.done():
        await asyncio.wait([task], timeout=0.01)
        clock.advance(0 if task.done() else 45)
    return task.result()


async def leave_request(guard, **call):
    """Make a call and give it up, as a host does. Returns its request."""
    known = {each.id for each in await guard.approvals()}
    task = asyncio.ensure_future(code(guard, **call))
    with anyio.fail_after(30):
        while not (new := [each for each in await guard.approvals() if each.id not in known]):
            assert not task.done(), task.result()
            await anyio.sleep(0.002)
    task.cancel()
    await asyncio.wait([task])
    return new[0]
