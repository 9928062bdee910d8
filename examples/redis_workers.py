"""Four worker processes, one Redis, one limit.

    python examples/redis_workers.py redis://localhost:6379

Each worker makes 100 calls at once against a quota of 30 a minute, and 30 run in all. With
memory:// in place of the URI, each worker counts alone and 120 run.
"""

import asyncio
import sys
import uuid
from concurrent.futures import ProcessPoolExecutor

from mcpguard import Guard

WORKERS, CALLS = 4, 100


async def snapshots(storage: str, name: str) -> list[str]:
    # The audit function keeps 370 refusals off the screen.
    guard = Guard(storage=storage, name=name, storage_timeout=10, audit=lambda event: None)
    guard.tools("pve_create_snapshot").quota(30, "minute")
    async with guard:
        calls = [guard.authorize("pve_create_snapshot", caller="backup") for _ in range(CALLS)]
        return [decision.code for decision in await asyncio.gather(*calls)]


def worker(storage: str, name: str) -> list[str]:
    return asyncio.run(snapshots(storage, name))


def main(storage: str) -> None:
    name = f"example-{uuid.uuid4().hex}"  # guards of one name share counts; each run starts afresh
    with ProcessPoolExecutor(WORKERS) as pool:
        results = list(pool.map(worker, [storage] * WORKERS, [name] * WORKERS))
    for number, codes in enumerate(results, 1):
        tally = ", ".join(f"{codes.count(code)} {code}" for code in sorted(set(codes)))
        print(f"worker {number}: {tally}")
    print(f"{sum(codes.count('allowed') for codes in results)} of {WORKERS * CALLS} calls ran")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(sys.argv[1])
