"""Asks for a yes, from the guard's approver or along the call's route. Anything else refuses."""

import inspect
import math
import sys
import threading
from collections.abc import Awaitable, Callable

import anyio
import anyio.lowlevel
import anyio.to_thread

from .._observe.log import log
from .._rules.rules import Approval
from .._values import Call, Refusal, Refuse
from .check import Route

Approver = Callable[[Call], bool | Awaitable[bool]]

MAX_WAITING = 1_000

# How frameworks pause a run for a person. They resume by making the call again.
_PAUSES = {
    "langgraph.errors": ("GraphBubbleUp",),
    "pydantic_ai.exceptions": ("ApprovalRequired", "CallDeferred"),
}


class Question(Exception):
    """Raised by a route that asks by ending this round. The answer comes as a new request."""

    def __init__(self, call: Call, timeout: float | None) -> None:
        self.call, self.timeout = call, timeout


def is_pause(error: BaseException) -> bool:
    return isinstance(error, Question) or any(
        isinstance(error, getattr(sys.modules.get(module), name, ()))
        for module, names in _PAUSES.items()
        for name in names
    )


def declined(reason: str | None = None, rule: str | None = None) -> Refusal:
    return Refusal("approval_denied", reason or "It needs a person's approval, and got none", rule)


def timed_out(rule: str | None = None) -> Refusal:
    return Refusal("approval_timeout", "It needs a person's approval, and none came in time", rule)


def unreachable(rule: str | None = None) -> Refusal:
    return Refusal(
        "approval_unavailable", "It needs a person's approval, and none can be asked", rule
    )


class Approvals:
    def __init__(self, approver: Approver | None) -> None:
        self._approver = approver
        self._room = threading.Semaphore(MAX_WAITING)

    async def obtain(self, call: Call, rules: list[Approval], route: Route) -> None:
        rule = min(rules, key=lambda rule: rule.timeout or math.inf)
        if not self._room.acquire(blocking=False):
            raise unreachable(rule.where)
        try:
            with anyio.move_on_after(rule.timeout) as scope:
                answer = await self._ask(call, rule.timeout, route)
        except Refuse as refuse:
            raise declined(str(refuse), rule.where) from None
        except Exception as error:
            if is_pause(error):
                raise
            log.exception("approver_failed", tool=call.tool)
            raise unreachable(rule.where) from None
        finally:
            self._room.release()
        # An approver may block or shield itself, and so answer after the call was given up.
        await anyio.lowlevel.checkpoint()
        if scope.cancelled_caught or anyio.current_time() >= scope.deadline:
            raise timed_out(rule.where)
        if answer is NotImplemented:
            raise unreachable(rule.where)
        if answer is not True:
            raise declined(rule.reason, rule.where)

    async def _ask(self, call: Call, timeout: float | None, route: Route) -> object:
        if self._approver is None:
            answer = await route.ask(call, timeout)
            return NotImplemented if answer is None else answer
        if inspect.iscoroutinefunction(self._approver):
            return await self._approver(call)
        # A limiter of its own: people who take their time must not use up the handlers' threads.
        reply = await anyio.to_thread.run_sync(
            self._approver, call, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1)
        )
        return await reply if inspect.isawaitable(reply) else reply
