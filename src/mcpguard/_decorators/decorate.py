"""Puts a rule on a function, and checks that it can work there. Stacked decorators become one
handler."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any, ParamSpec, TypeVar, overload

from .._engine.engine import Pipeline
from .._rules import rules
from .._rules.rules import Rule
from .._text import suggest
from .._values import PolicyError
from .handler import LOST_ALIAS, Handler, guarding, handlers_on, layers
from .signature import Signature

P = ParamSpec("P")
R = TypeVar("R")


class Decorator:
    """A rule, ready to be put on a function. A sync function becomes async."""

    def __init__(self, apply: Callable[[Any], Any]) -> None:
        self._apply = apply

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __call__(self, function: Any, /) -> Any:
        return self._apply(function)


def decorate(
    pipeline: Pipeline, function: Any, rule: Rule | None, name: str | None
) -> tuple[Handler, Handler | None]:
    """A handler with one more rule, and the handler that it takes the place of."""
    generator = inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)
    if not (inspect.isfunction(function) or inspect.ismethod(function)) or generator:
        raise PolicyError(
            f"cannot guard this {'generator' if generator else type(function).__name__}: "
            "put the guard's decorators directly on a function, below the server's own"
        )
    earlier = next(handlers_on(function, pipeline), None)
    covers = (function, *layers(function), *(earlier.covers if earlier else ()))
    if earlier and earlier.wrapper is function:
        function = earlier.function
    signature = Signature(function)
    handler = Handler(
        name or (earlier.name if earlier else function.__name__),
        (*([_bound(rule, signature)] if rule else []), *(earlier.rules if earlier else ())),
        pipeline,
        function,
        signature,
        covers,
        named=bool(name or (earlier and earlier.named)),
    )
    if not pipeline.shadow:
        wanted = pipeline.policy.plan(handler.name, (handler,)).flags
        handler.flags = tuple(flag for flag in wanted if flag not in signature.names)
    handler.wrapper = wrapper = guarding(handler)
    wrapper.__dict__["__mcpguard__"] = handler
    if handler.flags:
        shown = wrapper.__dict__["__signature__"] = signature.with_flags(handler.flags)
        added = {flag: shown.parameters[flag].annotation for flag in handler.flags}
        wrapper.__annotations__ = wrapper.__annotations__ | added
    pipeline.superseded.update(dict.fromkeys(map(id, covers), handler))
    return handler, earlier


def _bound(rule: Rule, signature: Signature) -> Rule:
    bound: Rule = rules.renamed(rule, {n: (a,) for n, a in signature.aliases.items()})
    for path in () if signature.open_ended else rules.paths_of(bound):
        if path.steps[0] not in (*signature.names, "*"):
            hint = suggest(path.steps[0], signature.names)
            raise PolicyError(f"{rule.where}: {path} names no parameter; {hint}")
        if len(path.steps) > 1 and signature.lacks(path):
            raise PolicyError(f"{rule.where}: {path} names no field; use the names in the schema")
        if signature.loses(path):
            raise PolicyError(f"{rule.where}: {path} {LOST_ALIAS}")
    if isinstance(rule, rules.Confirm) and not (
        rule.flag in signature.names or rule.flag.isidentifier()
    ):
        raise PolicyError(f"{rule.where}: the flag {rule.flag!r} cannot be a parameter's name")
    return bound
