"""`require_approval`: a person approves this very call. The guard's approver is asked, or else the
person behind the client. Anything but a clear approval refuses the call."""

import abc
import inspect
import math
import os
import threading
from collections.abc import Awaitable, Iterator, Sequence
from dataclasses import dataclass, field

import anyio
import anyio.lowlevel
import anyio.to_thread

from .._conditions import parsing
from .._conditions.comparison import RESTRICTS
from .._conditions.paths import Unjudgeable
from .._conditions.section import all_hold
from .._engine.check import Check
from .._engine.route import Connection, Question
from .._engine.rule import Approver, Context, OwnApprover, Rule, Services, Target
from .._engine.steps import JudgeAgain, Stage, Step
from .._observe.log import log
from .._refusal import Refusal
from .._values import Call, Refuse
from .concurrency import MAX_WAITING, FairSemaphore
from .validate import Predicate, consult

_NOBODY_TO_ASK = object()


@dataclass(frozen=True)
class RequireApproval(Rule):
    when: Predicate | None = None
    timeout: float | None = 300
    nonce: str = field(default_factory=lambda: os.urandom(8).hex(), repr=False, compare=False)
    """Stands for the rule in the inbox, if nothing can be told of what `when` does."""

    @property
    def reads_all(self) -> bool:
        return True  # the person does

    @property
    def asks_about_all(self) -> bool:
        return not self.conditions and self.when is None

    def restricts(self, target: Target) -> bool:
        return True

    def steps(self, context: Context) -> Iterator[Step]:
        holds = all_hold(self.conditions, RESTRICTS)

        def match(check: Check) -> Awaitable[None] | None:
            try:
                if not holds(check) or check.is_approved():
                    return None
            except Unjudgeable as problem:
                raise Refusal("invalid_arguments", str(problem), self.where) from None
            if self.when is not None:
                return unless_exempt(check, self.when)
            check.state(_Matched).rules += (self,)
            return None

        async def unless_exempt(check: Check, when: Predicate) -> None:
            if await consult(when, check, self) is not False:
                check.state(_Matched).rules += (self,)

        yield Step(Stage.MATCH_APPROVAL, match)
        yield Step(Stage.ASK, _Ask(context.services), shared=True, in_shadow=_note_the_question)


def parse_timeout(value: object) -> float | None:
    return None if value is None else parsing.seconds(value)


def not_asked(rule: str | None) -> Refusal:
    return Refusal("approval_required", "It needs a person's approval", rule)


def declined(reason: str | None, rule: str | None) -> Refusal:
    reason = reason or "It needs a person's approval, and that was declined"
    return Refusal("approval_denied", reason, rule)


def unanswered(reason: str | None, rule: str | None) -> Refusal:
    """Refuse a call whose answer neither approves nor declines it."""
    return declined(reason or "It needs a person's approval, and got none", rule)


def timed_out(rule: str | None) -> Refusal:
    return Refusal("approval_timeout", "It needs a person's approval, and none came in time", rule)


def unreachable(rule: str | None) -> Refusal:
    reason = "It needs a person's approval, and none can be asked"
    return Refusal("approval_unavailable", reason, rule)


class DirectApprover(OwnApprover):
    """Answers while the call waits. Unlike a user's function, it is told the whole question."""

    @abc.abstractmethod
    async def ask(self, question: Question) -> bool: ...


class StoredApprover(OwnApprover):
    """Keeps the question in the storage, where it outlasts the call."""

    @abc.abstractmethod
    async def ask(
        self,
        services: Services,
        check: Check,
        rules: Sequence[RequireApproval],
        shortest: RequireApproval,
    ) -> None:
        """Return if the call may go on, and otherwise raise JudgeAgain or a Refusal. `shortest` is
        the one among `rules` whose time-out holds."""


class _Matched:
    """The rules that ask for approval of one check. One question serves them all."""

    rules: tuple[RequireApproval, ...] = ()


def _note_the_question(check: Check) -> None:
    """In shadow mode nobody is asked, and the call goes on as if it had been approved."""
    rules = check.state(_Matched).rules
    if rules and check.call.refusal is None:
        check.call.refusal = not_asked(rules[0].where)


class _Waiting:
    """Bounds a guard's open questions."""

    def __init__(self) -> None:
        self.questions = FairSemaphore(MAX_WAITING)
        # A thread cannot be stopped, so it keeps its place after its question has timed out.
        self.threads = FairSemaphore(MAX_WAITING)


@dataclass(frozen=True)
class _Ask:
    """The step that asks. It is equal for all the rules of one guard, and so runs once."""

    services: Services

    def __call__(self, check: Check) -> Awaitable[None] | None:
        rules = check.state(_Matched).rules
        return self._ask(check, rules) if rules else None

    async def _ask(self, check: Check, rules: tuple[RequireApproval, ...]) -> None:
        waiting = self.services.charger.charge(check, spend=False)
        if waiting is not None:  # nobody is asked about a call that a limit would refuse
            await waiting
        if check.route.dry_run:
            raise not_asked(rules[0].where)
        rule = min(rules, key=lambda rule: rule.timeout or math.inf)
        places = self.services.state(_Waiting).questions
        if not places.take(check.caller):
            raise unreachable(rule.where)
        try:
            if isinstance(self.services.approver, StoredApprover):
                return await self.services.approver.ask(self.services, check, rules, rule)
            question = Question(check.as_call(), rule.timeout, tuple(rule.where for rule in rules))
            await self._obtain(question, rule, check.route.connection)
        finally:
            places.give_back(check.caller)
        check.call.approved += (check.given,)
        raise JudgeAgain

    async def _obtain(self, question: Question, rule: Rule, connection: Connection) -> None:
        try:
            with anyio.move_on_after(question.timeout) as scope:
                answer = await self._answer(question, connection)
        except Refuse as refuse:
            raise declined(str(refuse), rule.where) from None
        except Exception as error:
            if isinstance(error, Refusal) or self.services.is_pause(error):
                raise
            log.exception("approver_failed", tool=question.call.tool)
            raise unreachable(rule.where) from None
        # An approver may block or shield itself, and so answer after the call was given up.
        await anyio.lowlevel.checkpoint()
        if scope.cancelled_caught or anyio.current_time() >= scope.deadline:
            raise timed_out(rule.where)
        if answer is _NOBODY_TO_ASK:
            raise unreachable(rule.where)
        if answer is False:
            raise declined(rule.reason, rule.where)
        if answer is not True:
            raise unanswered(rule.reason, rule.where)

    async def _answer(self, question: Question, connection: Connection) -> object:
        approver = self.services.approver
        if isinstance(approver, DirectApprover):
            return await approver.ask(question)
        if not callable(approver):
            answer = await connection.ask(question)
            return _NOBODY_TO_ASK if answer is None else answer
        is_async = any(map(inspect.iscoroutinefunction, (approver, type(approver).__call__)))
        call = question.call
        reply = approver(call) if is_async else await self._in_thread(approver, call)
        return await reply if inspect.isawaitable(reply) else reply

    async def _in_thread(self, approver: Approver, call: Call) -> object:
        places = self.services.state(_Waiting).threads
        if not places.take(call.caller):
            return _NOBODY_TO_ASK
        # Whoever gets this gives the place back: the thread, or we if it has not started in time.
        duty = threading.Lock()

        def ask() -> object:
            if not duty.acquire(blocking=False):
                return None
            try:
                return approver(call)
            finally:
                places.give_back(call.caller)

        try:
            # A limiter of its own: people who take their time must not use up the tools' threads.
            limiter = anyio.CapacityLimiter(1)
            return await anyio.to_thread.run_sync(ask, abandon_on_cancel=True, limiter=limiter)
        finally:
            if duty.acquire(blocking=False):
                places.give_back(call.caller)
