"""The options of one `guard.wrap`, and the means of changing someone else's object in place."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from .._engine.engine import Engine
from .._values import Caller, PolicyError
from .advice import Advice
from .decorators.decorate import Handlers
from .rounds import Rounds
from .shown import Shown

_MARK = "__mcpguard_wraps__"


@dataclass(eq=False, repr=False, kw_only=True)
class Wrap:
    engine: Engine
    handlers: Handlers
    rounds: Rounds
    advice: Advice
    shown: Shown
    caller: str | Caller | Callable[[Any], object] | None
    server: str | None
    raises: bool
    session: str = field(default_factory=lambda: secrets.token_hex(12))
    """Names the wrapped client, so that its session counts survive a reconnect or a clone."""

    def once(self, target: Any, install: Callable[[Any, "Wrap"], None]) -> Any:
        """Guard the target, unless this guard already does. A later guard goes outside."""
        wraps = wraps_on(target)
        earlier = wraps.get(self.engine)
        if earlier is None:
            install(target, self)
            vars(target)[_MARK] = {**wraps, self.engine: self}
        elif earlier.options() != self.options():
            raise PolicyError(
                f"this guard already wraps this {type(target).__name__}, with other options"
            )
        return target

    def for_client(self) -> None:
        if callable(self.caller):
            raise TypeError("a client's caller is a string; use as_caller to vary it")

    def for_server(self) -> None:
        if self.raises:
            raise TypeError("on_refusal='raise' is for clients; a server returns its refusals")

    def options(self) -> tuple[object, ...]:
        return self.caller, self.server, self.raises

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of the target has the same counts


def wraps_on(target: Any) -> dict[Engine, Wrap]:
    return vars(target).get(_MARK) or {}


def enforcing(target: Any) -> set[Engine]:
    return {engine for engine in wraps_on(target) if not engine.shadow}


def flags_added(target: Any, tool: str) -> tuple[str, ...]:
    """The confirm flags that the guards on a target may add to a tool's schema."""
    return tuple(flag for engine in enforcing(target) for flag in engine.policy.plan(tool).flags)


def need(target: Any, path: str) -> Any:
    """An attribute that the guard cannot do without, and that its owner does not promise."""
    found = target
    for name in path.split("."):
        if not hasattr(found, name):
            raise _moved(type(target), path)
        found = getattr(found, name)
    return found


def need_later(kind: type, name: str) -> None:
    """The same for an object that only a call will bring: its class must declare or set it."""
    for base in kind.__mro__:
        init = getattr(vars(base).get("__init__"), "__code__", None)
        if name in (*vars(base), *getattr(base, "__annotations__", ())):
            return
        if init is not None and name in init.co_names:
            return
    raise _moved(kind, name)


def extend(target: Any, **overrides: object) -> None:
    """Override by a subclass: frameworks copy their objects, and a patched method would go on
    acting on the original."""
    base = type(target)
    for name in overrides:
        if name in vars(target) or not hasattr(base, name):
            raise TypeError(f"cannot guard this {base.__name__}: its '{name}' is not its class's")
    namespace = {"__module__": base.__module__, **overrides}
    target.__class__ = type(base)(base.__name__, (base,), namespace)  # type: ignore[misc]


def add_layer(layers: list[Any], layer: Any) -> None:
    """Join a middleware chain inside the user's layers, which may change a call, and outside
    those of earlier guards."""
    layer.__dict__[_MARK] = True
    first = (i for i, other in enumerate(layers) if getattr(other, _MARK, False))
    layers.insert(next(first, len(layers)), layer)


def _moved(kind: type, path: str) -> TypeError:
    return TypeError(f"cannot guard this version of {kind.__name__}: it has no '{path}'")
