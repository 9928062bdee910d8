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
from .._refusal import Refusal
from .._values import Call, Refuse
from .check import Approvable
from .places import Places
from .route import Connection

Approver = Callable[[Call], bool | Awaitable[bool]]

MAX_WAITING = 1_000

# How frameworks pause a run for a person. They resume by making the call again.
_PAUSES = {
    "langgraph.errors": ("GraphBubbleUp",),
    "pydantic_ai.exceptions": ("ApprovalRequired", "CallDeferred"),
}
_NOBODY_TO_ASK = object()


class Question(Exception):
    """Raised by a connection that asks by ending this round. The answer comes as a new request."""

    def __init__(self, call: Call, timeout: float | None) -> None:
        self.call, self.timeout = call, timeout


def is_pause(error: BaseException) -> bool:
    return isinstance(error, Question) or any(
        isinstance(error, getattr(sys.modules.get(module), name, ()))
        for module, names in _PAUSES.items()
        for name in names
    )


def declined(reason: str | None = None, rule: str | None = None) -> Refusal:
    reason = reason or "It needs a person's approval, and that was declined"
    return Refusal("approval_denied", reason, rule)


def unapproved(reason: str | None = None, rule: str | None = None) -> Refusal:
    """For an answer that is neither a yes nor a no."""
    return declined(reason or "It needs a person's approval, and got none", rule)


def timed_out(rule: str | None = None) -> Refusal:
    return Refusal("approval_timeout", "It needs a person's approval, and none came in time", rule)


def unreachable(rule: str | None = None) -> Refusal:
    reason = "It needs a person's approval, and none can be asked"
    return Refusal("approval_unavailable", reason, rule)


class Approvals:
    def __init__(self, approver: Approver | None) -> None:
        self._approver = approver
        self._questions = Places(MAX_WAITING)
        # A thread cannot be stopped, so it keeps its place after its question has timed out.
        self._threads = Places(MAX_WAITING)

    async def obtain(
        self, call: Call, rules: tuple[Approvable, ...], connection: Connection
    ) -> None:
        rule = min(rules, key=lambda rule: rule.timeout or math.inf)
        if not self._questions.take(call.caller):
            raise unreachable(rule.where)
        try:
            with anyio.move_on_after(rule.timeout) as scope:
                answer = await self._ask(call, rule.timeout, connection)
        except Refuse as refuse:
            raise declined(str(refuse), rule.where) from None
        except Exception as error:
            if is_pause(error):
                raise
            log.exception("approver_failed", tool=call.tool)
            raise unreachable(rule.where) from None
        finally:
            self._questions.give_back(call.caller)
        # An approver may block or shield itself, and so answer after the call was given up.
        await anyio.lowlevel.checkpoint()
        if scope.cancelled_caught or anyio.current_time() >= scope.deadline:
            raise timed_out(rule.where)
        if answer is _NOBODY_TO_ASK:
            raise unreachable(rule.where)
        if answer is False:
            raise declined(rule.reason, rule.where)
        if answer is not True:
            raise unapproved(rule.reason, rule.where)

    async def _ask(self, call: Call, timeout: float | None, connection: Connection) -> object:
        if self._approver is None:
            answer = await connection.ask(call, timeout)
            return _NOBODY_TO_ASK if answer is None else answer
        if inspect.iscoroutinefunction(self._approver):
            return await self._approver(call)
        reply = await self._in_thread(self._approver, call)
        return await reply if inspect.isawaitable(reply) else reply

    async def _in_thread(self, approver: Approver, call: Call) -> object:
        if not self._threads.take(call.caller):
            return _NOBODY_TO_ASK
        # Whoever gets this gives the place back: the thread, or we if it has not started in time.
        duty = threading.Lock()

        def ask() -> object:
            if not duty.acquire(blocking=False):
                return None
            try:
                return approver(call)
            finally:
                self._threads.give_back(call.caller)

        try:
            # A limiter of its own: people who take their time must not use up the tools' threads.
            limiter = anyio.CapacityLimiter(1)
            return await anyio.to_thread.run_sync(ask, abandon_on_cancel=True, limiter=limiter)
        finally:
            if duty.acquire(blocking=False):
                self._threads.give_back(call.caller)
