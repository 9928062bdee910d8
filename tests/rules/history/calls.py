"""Short ways to make a call that leaves history."""

import contextlib

from mcpguard import After, PolicyViolation
from policies import SAMPLES

FROZEN = SAMPLES / "version-1-history.json"
MISSING = "prerequisite_missing"
ASKS = "approval_unavailable"

SNAPSHOT = After("snapshot", "hour", same="args.vmid")
REFUNDED = After("refund", "day", same="args.order")


async def call(guard, tool, result="done", options=None, **arguments):
    """The code of a refusal, or "ok". A `result` that is an OSError is raised by the tool."""

    async def run(arguments):
        if isinstance(result, Exception):
            raise result
        return result

    try:
        with contextlib.suppress(OSError):
            await guard.call(tool, arguments, run, **options or {})
    except PolicyViolation as violation:
        return violation.decision.code
    return "ok"
