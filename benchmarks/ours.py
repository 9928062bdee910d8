"""mcpguard, set up as contenders through its public API alone."""

import logging
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mcpguard import Guard, PolicyViolation

from .timing import Contender, check

Limit = Callable[[Any, int], Any]
"""Puts a daily limit on a selection of tools."""

Decorator = Callable[[Any], Any]

_SCRATCH = tempfile.TemporaryDirectory()


def bucket(tools: Any, amount: int) -> Any:
    return tools.rate_limit(f"{amount}/day")


def quota(tools: Any, amount: int) -> Any:
    return tools.quota(amount, "day")


def discard_log_lines() -> None:
    """Have log lines formatted and written, so that their cost is real, but not to the terminal."""
    logger = logging.getLogger("mcpguard")
    logger.addHandler(logging.FileHandler(os.devnull))
    logger.propagate = False


def new_file(name: str) -> Path:
    """A path that nothing else has, which is removed when the run ends."""
    return Path(tempfile.mkdtemp(dir=_SCRATCH.name), name)


def decorated(guard: Guard, *rules: Decorator) -> Contender:
    """A no-op with an argument rule, a confirm flag and `rules`, called as servers call it."""
    handler = _handler(guard, *rules)
    return Contender(
        lambda _: handler(vmid=200, confirm=True), refusal=PolicyViolation, close=guard.aclose
    )


def authorized(limit: Limit, amount: int, **options: Any) -> Contender:
    guard = Guard(**options)
    limit(guard.tools("snapshot"), amount)
    return Contender(
        lambda who: guard.authorize("snapshot", {"vmid": 200}, caller=who), close=guard.aclose
    )


async def verify_rules() -> None:
    """The decorated handler's own two rules refuse too."""
    handler = _handler(Guard())
    for vmid, confirm, code in (
        (99, True, "invalid_arguments"),
        (200, False, "confirmation_required"),
    ):
        try:
            got = await handler(vmid=vmid, confirm=confirm)
        except PolicyViolation as violation:
            got = violation.decision.code
        check(got == code, f"the decorated handler gave {got}, not {code}")


def _handler(guard: Guard, *rules: Decorator) -> Callable[..., Any]:
    @guard.require_confirm()
    @guard.require("args.vmid", "gte", 100)
    async def snapshot(vmid: int, confirm: bool = False) -> bool:
        return True

    for rule in rules:
        snapshot = rule(snapshot)
    return snapshot
