"""The verbs, written once for `guard.tools(...)`, for sections and for decorators.

Most verbs import their rule when they are first used, so that a program loads only what it needs.
"""

import abc
import dataclasses
import os
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar

import pydantic
from limits import RateLimitItem

from ._adapters.decorators.decorate import Decorator
from ._conditions import parsing
from ._conditions.condition import Condition, parse_condition
from ._conditions.section import SectionCondition, section_condition
from ._engine.rule import Attached, Rule, Target
from ._names import Item, Kind
from ._rules.access import Allow, Deny, DenyIf, Hide, Require
from ._rules.confirm import Confirm
from ._rules.limits import rates
from ._values import After, Call, PolicyError, Result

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
    "command_in",
]
Predicate = Callable[[Call], bool | Awaitable[bool]]
ResultPredicate = Callable[[Call, Result], bool | Awaitable[bool]]
Attach = Callable[[Attached], None]


class Verbs(abc.ABC, Generic[T]):
    @abc.abstractmethod
    def _use(self, rule: Rule) -> T:
        """Attach the rule to tools, or make it a decorator."""

    def _add(self, rule: Rule, reason: str | None = None) -> T:
        reason = None if reason is None else parsing.reason(reason)
        return self._use(dataclasses.replace(rule, reason=reason, where=_written_at()))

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
        meter = rates.bucket(rate, burst)
        rule = rates.limit(meter, scope, counter, cost, default_cost, per, refund, wait)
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
        meter = rates.quota(max, window)
        rule = rates.limit(meter, scope, counter, cost, default_cost, per, refund, wait)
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
        from ._rules.limits.in_flight import max_in_flight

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
        demanded = _condition(path, op, value, value_from, optional)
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
        forbidden = _condition(path, op, value, value_from, optional)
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
        from ._rules.validate import validate

        return self._add(validate(validator), reason)

    def require_confirm(self, flag: str = "confirm", *, reason: str | None = None) -> T:
        """Refuse unless `flag` is true. The model can set it, so this only stops accidents."""
        return self._add(Confirm(parsing.flag(flag)), reason)

    def require_approval(
        self,
        when: Predicate | After | None = None,
        timeout: float | None = 300,
        *,
        reason: str | None = None,
    ) -> T:
        """Ask a person about each call, unless `when(call)` returns exactly False. With an
        `After`, ask when that holds."""
        from ._rules.approval import RequireApproval, parse_timeout

        if isinstance(when, After):
            conditions = (_condition(when, None, None, None, False),)
            rule = RequireApproval(conditions=conditions, timeout=parse_timeout(timeout))
        elif when is None or callable(when):
            rule = RequireApproval(when=when, timeout=parse_timeout(timeout))
        else:
            raise PolicyError("'when' must be a function of the call, or an After")
        return self._add(rule, reason)

    def time_limit(self, seconds: float, *, reason: str | None = None) -> T:
        """Cancel a call that runs for longer, and tell the server."""
        from ._rules.time_limit import TimeLimit

        return self._add(TimeLimit(parsing.seconds(seconds)), reason)

    def check_result(self, check: ResultPredicate, *, reason: str | None = None) -> T:
        """Withhold the result unless `check(call, result)` returns exactly True."""
        from ._rules.check_result import CheckResult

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
        from ._rules.redact.rule import redact

        return self._add(redact(patterns, keys, defaults), reason)

    def max_result(self, max: int, *, reason: str | None = None) -> T:
        """Turn a result of more characters into an error that holds the start of its text."""
        from ._rules.max_result import MaxResult

        return self._add(MaxResult(parsing.amount(max)), reason)


class Tools(Verbs["Tools"]):
    """Some of a guard's tools, resources or prompts. Each verb takes effect at once, and returns
    this for chaining."""

    def __init__(self, targets: Sequence[Target], attach: Attach) -> None:
        self._targets, self._attach = targets, attach

    def _use(self, rule: Rule) -> "Tools":
        if None in self._targets and rule.allows:
            raise PolicyError("all_tools allows nothing; use tools('*') or default='allow'")
        for target in self._targets:
            self._attach(Attached(target, rule))
        return self


class DecoratorVerbs(Verbs[Decorator]):
    """What a guard and its sections share. The verbs make decorators."""

    def __init__(
        self,
        attach: Attach,
        decorator: Callable[[Rule], Decorator],
        section: SectionCondition | None,
    ) -> None:
        self._attach_to_guard, self._decorator_of_guard, self._section = attach, decorator, section

    def tools(self, *patterns: str) -> Tools:
        """Select tools by name, or by patterns with `*` and `?`."""
        if not patterns:
            raise PolicyError("tools() needs a name or a pattern")
        return Tools(list(dict.fromkeys(map(parsing.name, patterns))), self._attach_here)

    def resources(self, *patterns: str) -> Tools:
        """Select resources by URI, or by patterns. A limit here is one count for each pattern."""
        return self._items("resource", patterns)

    def prompts(self, *patterns: str) -> Tools:
        """Select prompts by name, or by patterns."""
        return self._items("prompt", patterns)

    @property
    def all_tools(self) -> Tools:
        """Select every tool. A limit here is one count over all of them."""
        return Tools([None], self._attach_here)

    def when(
        self,
        path: Paths | After,
        op: Operator | None = None,
        value: object = None,
        *,
        value_from: str | None = None,
        optional: bool = False,
    ) -> "Section":
        """A section whose rules apply only when this condition holds too."""
        return self._narrower(when=_condition(path, op, value, value_from, optional))

    def unless(
        self,
        path: Paths | After,
        op: Operator | None = None,
        value: object = None,
        *,
        value_from: str | None = None,
        optional: bool = False,
    ) -> "Section":
        """A section whose rules do not apply when this condition holds."""
        return self._narrower(unless=_condition(path, op, value, value_from, optional))

    def _items(self, kind: Kind, patterns: Sequence[str]) -> Tools:
        if not patterns:
            raise PolicyError(f"{kind}s() needs a name or a pattern")
        names = dict.fromkeys(map(parsing.name, patterns))
        return Tools([Item(kind, name) for name in names], self._attach_here)

    def _narrower(
        self, *, when: Condition | None = None, unless: Condition | None = None
    ) -> "Section":
        conditions = self._section.when if self._section else ()
        exemptions = self._section.unless if self._section else ()
        if when is not None:
            conditions += (when,)
        if unless is not None:
            exemptions += ((unless,),)
        section = section_condition(conditions, exemptions, _written_at())
        return Section(self._attach_to_guard, self._decorator_of_guard, section)

    def _use(self, rule: Rule) -> Decorator:
        return self._decorator_of_guard(dataclasses.replace(rule, section=self._section))

    def _attach_here(self, attached: Attached) -> None:
        rule = dataclasses.replace(attached.rule, section=self._section)
        self._attach_to_guard(Attached(attached.target, rule))


class Section(DecoratorVerbs):
    """Rules that apply only under some conditions. They add to the guard's other rules, and never
    replace them. `guard.when` and `guard.unless` make one."""


def _condition(
    path: object, op: object, value: object, value_from: object, optional: object
) -> Condition:
    if not isinstance(path, After):
        if op is None:
            raise PolicyError("a condition needs an operator, as in ('args.vmid', 'gte', 200)")
        return parse_condition(path, op, value, optional, value_from)
    if (op, value, value_from, optional) != (None, None, None, False):
        raise PolicyError("After is a whole condition; give it its options, and nothing beside it")
    from ._rules.history.after import after_condition

    return after_condition(path)


def _written_at() -> str:
    """The line of the user's code that has called a verb, whose helper is calling this."""
    method = sys._getframe(2)
    user = method.f_back or method
    return f"{os.path.basename(user.f_code.co_filename)}:{user.f_lineno}: {method.f_code.co_name}"
