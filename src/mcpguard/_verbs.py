"""The verbs, written once for `guard.tools(...)` and for decorators."""

import abc
import dataclasses
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import pydantic

from ._conditions import words
from ._conditions.condition import condition
from ._engine.rule import Attached, Rule, Target
from ._rules import limits
from ._rules.access import Allow, Deny, Hide
from ._rules.approval import Approval, timeout_of
from ._rules.confirm import Confirm
from ._rules.deny_if import DenyIf
from ._rules.require import Require
from ._rules.validate import validate
from ._values import Call, PolicyError

T = TypeVar("T")

Paths = str | Sequence[str]
Scope = Literal["caller", "grant", "session", "global"]
Operator = Literal[
    "eq",
    "neq",
    "in",
    "not_in",
    "lt",
    "lte",
    "gt",
    "gte",
    "between",
    "regex",
    "contains",
    "exists",
    "within",
    "host_in",
]
Predicate = Callable[[Call], bool | Awaitable[bool]]


class Verbs(abc.ABC, Generic[T]):
    @abc.abstractmethod
    def _use(self, rule: Rule) -> T:
        """Attach the rule to tools, or make it a decorator."""

    def _add(self, rule: Rule, reason: str | None = None) -> T:
        verb = sys._getframe(1)
        user = verb.f_back or verb
        where = (
            f"{os.path.basename(user.f_code.co_filename)}:{user.f_lineno}: {verb.f_code.co_name}"
        )
        reason = None if reason is None else words.reason(reason)
        return self._use(dataclasses.replace(rule, reason=reason, where=where))

    def allow(self) -> T:
        """List the tool, under `default="deny"`. Its other rules still apply."""
        return self._add(Allow())

    def deny(self, reason: str | None = None) -> T:
        """Refuse every call with the reason. The tool stays listed."""
        return self._add(Deny(), reason)

    def hide(self, *, reason: str | None = None) -> T:
        """Leave the tool out of the list, and refuse it. Only the log shows the reason."""
        return self._add(Hide(), reason)

    def rate_limit(
        self,
        rate: str,
        burst: int | None = None,
        *,
        scope: Scope = "caller",
        counter: str | None = None,
        cost: float | str = 1,
        default_cost: float | None = None,
        per: str | None = None,
        reason: str | None = None,
    ) -> T:
        """A token bucket that refills at `rate`, such as "10/minute", and holds `burst` tokens."""
        meter = limits.bucket(rate, burst)
        return self._add(limits.limit(meter, scope, counter, cost, default_cost, per), reason)

    def quota(
        self,
        max: int,
        window: str | float,
        *,
        scope: Scope = "caller",
        counter: str | None = None,
        cost: float | str = 1,
        default_cost: float | None = None,
        per: str | None = None,
        reason: str | None = None,
    ) -> T:
        """A ceiling: never more than `max` in any `window`, a unit or a number of seconds."""
        meter = limits.quota(max, window)
        return self._add(limits.limit(meter, scope, counter, cost, default_cost, per), reason)

    def require(
        self,
        path: Paths,
        op: Operator,
        value: object = None,
        *,
        optional: bool = False,
        reason: str | None = None,
    ) -> T:
        """Refuse unless the condition holds for every value at `path`."""
        return self._add(Require(conditions=(condition(path, op, value, optional),)), reason)

    def deny_if(
        self,
        path: Paths,
        op: Operator,
        value: object = None,
        *,
        optional: bool = False,
        reason: str | None = None,
    ) -> T:
        """Refuse if the condition holds for any value at `path`, or cannot be judged."""
        return self._add(DenyIf(conditions=(condition(path, op, value, optional),)), reason)

    def validate(
        self,
        validator: type[pydantic.BaseModel] | Mapping[str, Any] | Predicate | None = None,
        *,
        reason: str | None = None,
    ) -> T:
        """Check the arguments with a model, a JSON Schema or a function of the call.

        With none of them, use the tool's own input schema and refuse unknown arguments.
        """
        return self._add(validate(validator), reason)

    def require_confirm(self, flag: str = "confirm", *, reason: str | None = None) -> T:
        """Refuse unless `flag` is true. The model can set it, so this only stops accidents."""
        return self._add(Confirm(words.flag(flag)), reason)

    def require_approval(
        self,
        when: Predicate | None = None,
        timeout: float | None = 300,
        *,
        reason: str | None = None,
    ) -> T:
        """Ask a person about each call, unless `when(call)` returns exactly False."""
        if when is not None and not callable(when):
            raise PolicyError("'when' must be a function of the call")
        return self._add(Approval(when=when, timeout=timeout_of(timeout)), reason)


class Tools(Verbs["Tools"]):
    """Some of a guard's tools. Each verb takes effect at once, and returns this for chaining."""

    def __init__(self, targets: Sequence[Target], attach: Callable[[Attached], None]) -> None:
        self._targets, self._attach = targets, attach

    def _use(self, rule: Rule) -> "Tools":
        if None in self._targets and rule.allows:
            raise PolicyError("all_tools allows nothing; use tools('*') or default='allow'")
        for target in self._targets:
            self._attach(Attached(target, rule))
        return self
