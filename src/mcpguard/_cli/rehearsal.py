"""Plays one test of a policy: with no server, a clock of its own, and an approver that the test
answers for."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from .._conditions.arguments import Arguments
from .._conditions.paths import Schema
from .._engine.approvals import Approvals, declined
from .._engine.check import Approvable
from .._engine.policy import Policy
from .._engine.route import Connection
from .._files.policy_tests import CallerForm, Case, Step
from .._files.tool_lists import wire_tools
from .._guard import Guard
from .._refusal import Refusal
from .._values import Call, Caller, Decision, PolicyViolation
from .saved import StandIn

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


class Rehearsal:
    def __init__(self, policy: Policy, listing: object, rules_seen: set[str]) -> None:
        """Adds to `rules_seen` where each rule that refuses or asks was written."""
        self._policy, self._rules_seen = policy, rules_seen
        self._schemas: dict[str, Schema] | None = None
        if listing is not None:
            self._schemas = {t["name"]: t.get("inputSchema") or {} for t in wire_tools(listing)}
        self._seconds = 0.0
        self._time: datetime | None = None
        self._lacked_time = False
        self._approvals = _Answers(rules_seen)
        self._guard = Guard(clock=lambda: self._seconds, now=self._now)
        self._guard._connection = StandIn(policy, listing)
        engine = self._guard._engine
        engine.policy, engine.approvals, engine.sleep = policy, self._approvals, self._sleep

    async def play(self, case: Case) -> Mismatch | None:
        """It stops at the first mismatch, since the later steps build on the earlier."""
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
        async def run(arguments: Arguments) -> Any:
            return _FAILURE if step.error else step.result

        plan = self._policy.plan(step.call)
        declared = [name for name in step.args if name not in plan.flags]
        schema: Schema | None = {"properties": {name: {} for name in declared}}
        if self._schemas is not None:
            schema = self._schemas.get(step.call)
        self._approvals.answer = step.approve
        who = None if caller is None else _who(caller)
        try:
            await self._guard.call(
                step.call, step.args, run, caller=who, server=server, schema=schema
            )
        except PolicyViolation as violation:
            self._rules_seen.add(violation.decision.rule or "")
            return violation.decision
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


class _Answers(Approvals):
    answer: bool | None = None

    def __init__(self, rules_seen: set[str]) -> None:
        super().__init__(None)
        self._rules_seen = rules_seen

    async def obtain(
        self, call: Call, rules: tuple[Approvable, ...], connection: Connection
    ) -> None:
        self._rules_seen.update(rule.where for rule in rules)
        if self.answer is None:
            raise Refusal("approval_required", "It needs a person's approval", rules[0].where)
        if not self.answer:
            raise declined(rules[0].reason, rules[0].where)


def _who(caller: CallerForm) -> str | Caller:
    if caller.scopes is None and caller.claims is None:
        return caller.name
    return Caller(caller.name, caller.scopes or (), caller.claims or {})
