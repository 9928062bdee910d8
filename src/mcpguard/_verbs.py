"""The verbs, written once for `guard.tools(...)` and for decorators."""

import abc
import dataclasses
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import pydantic
from limits import RateLimitItem

from ._conditions import words
from ._conditions.criterion import Criterion
from ._conditions.written import condition
from ._engine.rule import Rule
from ._rules import limits
from ._rules.access import Allow, Deny, Hide
from ._rules.after import earlier
from ._rules.approval import Approval, timeout_of
from ._rules.check_result import CheckResult, ResultPredicate
from ._rules.confirm import Confirm
from ._rules.deny_if import DenyIf
from ._rules.max_in_flight import max_in_flight
from ._rules.max_result import MaxResult
from ._rules.redact.rule import redact
from ._rules.require import Require
from ._rules.time_limit import TimeLimit
from ._rules.validate import validate
from ._values import After, Call, PolicyError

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
        reason = None if reason is None else words.reason(reason)
        return self._use(dataclasses.replace(rule, reason=reason, where=written_at()))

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
        rate: str | RateLimitItem,
        burst: int | None = None,
        *,
        scope: Scope = "caller",
        counter: str | None = None,
        cost: float | str = 1,
        default_cost: float | None = None,
        per: str | None = None,
        refund: bool = False,
        wait: float | None = None,
        reason: str | None = None,
    ) -> T:
        """A token bucket that refills at `rate`, such as "10/minute", and holds `burst` tokens."""
        meter = limits.bucket(rate, burst)
        rule = limits.limit(meter, scope, counter, cost, default_cost, per, refund, wait)
        return self._add(rule, reason)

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
        refund: bool = False,
        wait: float | None = None,
        reason: str | None = None,
    ) -> T:
        """A ceiling: never more than `max` in any `window`, a unit or a number of seconds."""
        meter = limits.quota(max, window)
        rule = limits.limit(meter, scope, counter, cost, default_cost, per, refund, wait)
        return self._add(rule, reason)

    def max_in_flight(
        self,
        max: int,
        *,
        scope: Scope = "caller",
        counter: str | None = None,
        per: str | None = None,
        wait: float | None = None,
        reason: str | None = None,
    ) -> T:
        """At most `max` calls run at once. One more waits for up to `wait` seconds, if given."""
        return self._add(max_in_flight(max, scope, counter, per, wait), reason)

    def require(
        self,
        path: Paths | After,
        op: Operator | None = None,
        value: object = None,
        *,
        value_from: str | None = None,
        optional: bool = False,
        reason: str | None = None,
    ) -> T:
        """Refuse unless the condition holds for every value at `path`."""
        demanded = criterion(path, op, value, value_from, optional)
        return self._add(Require(conditions=(demanded,)), reason)

    def deny_if(
        self,
        path: Paths | After,
        op: Operator | None = None,
        value: object = None,
        *,
        value_from: str | None = None,
        optional: bool = False,
        reason: str | None = None,
    ) -> T:
        """Refuse if the condition holds for any value at `path`, or cannot be judged."""
        forbidden = criterion(path, op, value, value_from, optional)
        return self._add(DenyIf(conditions=(forbidden,)), reason)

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
        when: Predicate | After | None = None,
        timeout: float | None = 300,
        *,
        reason: str | None = None,
    ) -> T:
        """Ask a person about each call, unless `when(call)` returns exactly False. With an
        `After`, ask when that holds."""
        if isinstance(when, After):
            asking = Approval(conditions=(earlier(when),), timeout=timeout_of(timeout))
            return self._add(asking, reason)
        if when is not None and not callable(when):
            raise PolicyError("'when' must be a function of the call, or an After")
        return self._add(Approval(when=when, timeout=timeout_of(timeout)), reason)

    def time_limit(self, seconds: float, *, reason: str | None = None) -> T:
        """Cancel a call that runs for longer, and tell the server."""
        return self._add(TimeLimit(words.seconds(seconds)), reason)

    def check_result(self, check: ResultPredicate, *, reason: str | None = None) -> T:
        """Withhold the result unless `check(call, result)` returns exactly True."""
        return self._add(CheckResult(check), reason)

    def redact(
        self,
        patterns: Sequence[str] = (),
        keys: Sequence[str] = (),
        defaults: bool = True,
        *,
        reason: str | None = None,
    ) -> T:
        """Replace each match in a result or error, and the value of each key, with `[redacted]`.

        With `defaults`, also well-known forms of token, and strings under names such as `password`.
        """
        return self._add(redact(patterns, keys, defaults), reason)

    def max_result(self, max: int, *, reason: str | None = None) -> T:
        """Turn a result of more characters into an error that holds the start of its text."""
        return self._add(MaxResult(words.amount(max)), reason)


def criterion(
    path: object, op: object, value: object, value_from: object, optional: object
) -> Criterion:
    if not isinstance(path, After):
        if op is None:
            raise PolicyError("a condition needs an operator, as in ('args.vmid', 'gte', 200)")
        return condition(path, op, value, optional, value_from)
    if (op, value, value_from, optional) != (None, None, None, False):
        raise PolicyError("After is a whole condition; give it its options, and nothing beside it")
    return earlier(path)


def written_at() -> str:
    """The user's line that has called a public method, whose helper is calling this."""
    method = sys._getframe(2)
    user = method.f_back or method
    return f"{os.path.basename(user.f_code.co_filename)}:{user.f_lineno}: {method.f_code.co_name}"
