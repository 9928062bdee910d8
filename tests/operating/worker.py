"""`worker.py STORAGE LOG SEED`: an agent that retries and gives up at random, until it is killed.

It appends a line to LOG for each call that runs.
"""

import asyncio
import contextlib
import json
import logging
import os
import random
import sys
import time

from mcpguard import Guard, PolicyViolation

CALLERS, ORDERS = ["ann", "bob"], range(4)


async def main(storage, log, seed):
    guard = Guard(storage=storage, storage_timeout=30, approver="inbox")
    rng, file = random.Random(seed), os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT)

    def note(*fields):
        os.write(file, json.dumps(fields).encode() + b"\n")

    @guard.require_approval(timeout=None)
    async def pay(caller: str, order: int):
        note("pay", caller, order)

    @guard.protect()
    async def look(caller: str, made_at: float):
        note("look", caller, made_at, time.time())

    async def keep_calling():
        while True:
            caller = rng.choice(CALLERS)
            with guard.as_caller(caller), contextlib.suppress(PolicyViolation, TimeoutError):
                await look(caller, time.time())
                await asyncio.wait_for(pay(caller, rng.choice(ORDERS)), rng.expovariate(10))
            await asyncio.sleep(0.01)

    await asyncio.gather(*(keep_calling() for _ in range(4)))


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    asyncio.run(main(*sys.argv[1:]))
