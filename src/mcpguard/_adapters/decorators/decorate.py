"""Puts a rule on a function. Stacked decorators become one handler."""

import contextlib
import functools
import inspect
import weakref
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, ParamSpec, TypeVar, overload

from ..._engine.engine import Engine
from ..._engine.policy import Decorated
from ..._engine.rule import Rule, renamed
from ..._rules.access import Deny
from ..._text import suggest
from ..._values import PolicyError
from ..running import CallContext
from .handler import Function, Handler, handlers_on, layers
from .placement import is_just_registered
from .signature import Signature

P = ParamSpec("P")
R = TypeVar("R")

MAX_NAMES_KEPT = 10_000

_LOST_ALIAS = "names an alias or an InitVar that the handler's value does not keep"


class Decorator:
    """A rule, ready to be put on a function. A sync function becomes async."""

    def __init__(self, apply: Callable[[Function], Function]) -> None:
        self._apply = apply

    @overload
    def __call__(
        self, function: Callable[P, Coroutine[Any, Any, R]], /
    ) -> Callable[P, Coroutine[Any, Any, R]]: ...
    @overload
    def __call__(self, function: Callable[P, R], /) -> Callable[P, Coroutine[Any, Any, R]]: ...
    def __call__(self, function: Function, /) -> Function:
        return self._apply(function)


class Handlers:
    """One guard's decorated functions. It keeps none of them alive."""

    def __init__(self, engine: Engine, context: CallContext) -> None:
        self._engine, self._context = engine, context
        self._superseded = weakref.WeakKeyDictionary[object, Decorated]()
        # The collector may run in the middle of an edit of the policy, so it only leaves word.
        self._gone: list[Decorated] = []
        self._last_gone: dict[str, Decorated] = {}

    def decorate(self, function: Function, rule: Rule | None, name: str | None) -> Function:
        """The function with one more rule, or with another name for its tool."""
        _check_kind(function)
        if is_just_registered(function):
            raise _misplaced(function.__name__)
        engine = self._engine
        earlier = next(handlers_on(function, engine), None)
        covers = (function, *layers(function), *(earlier.covers if earlier else ()))
        if earlier and earlier.wrapper is function:
            function = earlier.function
        signature = Signature(function)

        below = earlier.decorated if earlier else Decorated(function.__name__)
        decorated = Decorated(
            name or below.name,
            below.rules if rule is None else (_bound(rule, signature), *below.rules),
            named=bool(name) or below.named,
            fitted=functools.partial(_fitted, signature),
        )
        added_flags = engine.added_flags(decorated.name, (decorated,))
        flags = tuple(flag for flag in added_flags if flag not in signature.names)
        handler = Handler(engine, self._context, decorated, function, signature, covers, flags)
        wrapper = handler.wrapper
        if flags:
            shown = wrapper.__dict__["__signature__"] = signature.with_flags(flags)
            added = {flag: shown.parameters[flag].annotation for flag in flags}
            wrapper.__annotations__ = wrapper.__annotations__ | added

        engine.policy.decorate(decorated)
        engine.policy.retire(below)
        self._retire_gone()
        weakref.finalize(wrapper, self._gone.append, decorated)
        for covered in covers:
            with contextlib.suppress(TypeError):  # a builtin, which no server holds as a tool
                self._superseded[covered] = decorated
        return wrapper

    def is_superseded(self, function: object) -> bool:
        return bool(self._superseded) and self._rules_above(function) is not None

    def check_served(self, functions: Iterable[object]) -> None:
        """Raise if a server holds a function from before a guard's decorator was put on it."""
        functions = list(functions)
        served = {
            h.decorated for function in functions for h in handlers_on(function, self._engine)
        }
        for decorated in map(self._rules_above, functions):
            if decorated is not None and decorated not in served:
                raise _misplaced(decorated.name)

    def _retire_gone(self) -> None:
        """A decorator's rules also hold for calls by name, so the last of each name stay."""
        while self._gone:
            gone = self._gone.pop(0)
            if gone not in self._engine.policy.decorated.get(gone.name, ()):
                continue  # a further decorator has taken its place
            older = self._last_gone.pop(gone.name, None)
            self._last_gone[gone.name] = gone
            if older is None and len(self._last_gone) > MAX_NAMES_KEPT:
                older = self._last_gone.pop(next(iter(self._last_gone)))
            if older is not None:
                self._engine.policy.retire(older)

    def _rules_above(self, function: object) -> Decorated | None:
        try:
            return self._superseded.get(function)
        except TypeError:  # it is None, or nothing that could have been decorated
            return None


def _check_kind(function: object) -> None:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        kind = "generator"
    elif not (inspect.isfunction(function) or inspect.ismethod(function)):
        kind = type(function).__name__
    else:
        return
    raise PolicyError(
        f"cannot guard this {kind}: "
        "put the guard's decorators directly on a function, below the server's own"
    )


def _misplaced(name: str) -> PolicyError:
    return PolicyError(f"a decorator on {name} would never run: put it below the server's own")


def _bound(rule: Rule, signature: Signature) -> Rule:
    """Fit a decorator's rule to the function that it was written for, or raise if it cannot fit."""
    rule = renamed(rule, {name: (alias,) for name, alias in signature.aliases.items()})
    for path in () if signature.open_ended else rule.paths():
        if path.steps[0] not in (*signature.names, "*"):
            hint = suggest(path.steps[0], signature.names)
            raise PolicyError(f"{rule.where}: {path} names no parameter; {hint}")
        if len(path.steps) > 1 and signature.lacks(path):
            raise PolicyError(f"{rule.where}: {path} names no field; use the names in the schema")
        if signature.loses(path):
            raise PolicyError(f"{rule.where}: {path} {_LOST_ALIAS}")
    for flag in rule.flags:
        if flag not in signature.names and not flag.isidentifier():
            raise PolicyError(f"{rule.where}: the flag {flag!r} cannot be a parameter's name")
    return rule


def _fitted(signature: Signature, rule: Rule) -> Rule:
    """Fit any rule on the function's tool. One that cannot be enforced there denies the tool."""
    if not any(rule.paths()):
        return rule
    rule = renamed(rule, signature.spellings)
    for path in rule.paths():
        if signature.loses(path):
            where = f"{rule.where}: {path} {_LOST_ALIAS}"
            return Deny(reason="A rule on this tool cannot be enforced", where=where)
    return rule
