"""Runs one test of a policy: with no server, a clock of its own, and a person whom the test answers
for."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from .._conditions.facts import ANONYMOUS, Location, identify
from .._engine.check import Check
from .._engine.engine import Refused, Request
from .._engine.policy import Policy
from .._engine.route import Question, Route
from .._files.policy_tests import CallerForm, Case, Step
from .._names import arguments_of, parse_name
from .._rules.approval import not_asked
from .._values import Caller, Decision
from .offline import SavedServer, offline_engine

_FAILURE = {"content": [{"type": "text", "text": "The tool failed."}], "isError": True}


@dataclass(frozen=True)
class Mismatch:
    place: str
    """Which step, and which of its calls."""
    tool: str
    expected: str
    decision: Decision


class TimeNotGiven(Exception):
    """A rule has read the time, in a test that would then depend on when it is run."""


class CaseRunner:
    def __init__(self, policy: Policy, listing: object, rules_seen: set[str]) -> None:
        """The runner adds to `rules_seen` where each rule that refuses or asks was written."""
        self._policy, self._rules_seen = policy, rules_seen
        self._seconds = 0.0
        self._time: datetime | None = None
        self._lacked_time = False
        self._server = _ServerAndPerson(policy, listing, rules_seen)
        self._engine = offline_engine(
            policy, clock=lambda: self._seconds, now=self._now, sleep=self._sleep
        )

    async def run(self, case: Case) -> Mismatch | None:
        """Stop at the first mismatch, since the later steps build on the earlier."""
        caller, server = case.caller, case.server
        self._go_to(case.at)
        for number, step in enumerate(case.steps, 1):
            self._go_to(step.at)
            if step.call is None:
                caller, server = step.caller or caller, step.server or server
                self._advance(step.advance or 0)
                continue
            for turn in range(1, step.times + 1):
                decision = await self._call(step, step.caller or caller, step.server or server)
                if self._lacked_time:
                    raise TimeNotGiven(f"step {number} meets a rule on the time; give it 'at'")
                if step.expect not in (None, decision.code):
                    which = f", call {turn} of {step.times}" if step.times > 1 else ""
                    return Mismatch(f"step {number}{which}", step.call, step.expect, decision)
        return None

    async def _call(self, step: Step, caller: CallerForm | None, server: str | None) -> Decision:
        async def run(check: Check) -> Any:
            return _FAILURE if step.error else step.result

        self._server.answer = step.approve
        called = parse_name(step.call)
        arguments = arguments_of(called, step.args)
        schema = self._server.schema_for(called, arguments)
        route = Route(self._server, Location.IN_PROCESS, server, schema)
        who = caller and identify(_who(caller))
        try:
            await self._engine.call(Request(called, arguments, who or ANONYMOUS, route), run)
        except Refused as refused:
            self._rules_seen.add(refused.decision.rule or "")
            return refused.decision
        plan = self._policy.plan(called)
        allows = (rule.where for _, rule in plan.attached if rule.allows)
        return Decision(allowed=True, rule=" or ".join(dict.fromkeys(allows)) or "default")

    def _now(self) -> datetime:
        self._lacked_time = self._time is None
        return self._time or datetime.now(UTC)

    def _go_to(self, moment: datetime | None) -> None:
        if moment is None:
            return
        if moment.tzinfo is None:
            moment = moment.replace(tzinfo=self._policy.timezone or UTC)
        moment = moment.astimezone(UTC)  # where a difference is time that passes
        if self._time is not None:  # counts and history never go back
            self._seconds += max((moment - self._time).total_seconds(), 0)
        self._time = moment

    def _advance(self, seconds: float) -> None:
        self._seconds += seconds
        if self._time is not None:
            self._time += timedelta(seconds=seconds)

    async def _sleep(self, seconds: float) -> None:
        self._advance(seconds)


class _ServerAndPerson(SavedServer):
    answer: bool | None = None

    def __init__(self, policy: Policy, listing: object, rules_seen: set[str]) -> None:
        super().__init__(policy, listing)
        self._rules_seen = rules_seen

    async def ask(self, question: Question) -> bool:
        self._rules_seen.update(question.rules)
        if self.answer is None:
            raise not_asked(question.rules[0])
        return self.answer


def _who(caller: CallerForm) -> str | Caller:
    if caller.scopes is None and caller.claims is None:
        return caller.name
    return Caller(caller.name, caller.scopes or (), caller.claims or {})
