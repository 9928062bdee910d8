"""The options of one `guard.wrap`, and the means of changing someone else's object in place."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from .._engine.engine import Pipeline
from .._values import PolicyError
from .rounds import Rounds

_MARK = "__mcpguard_wraps__"


@dataclass(eq=False, repr=False)
class Wrap:
    pipeline: Pipeline
    rounds: Rounds
    caller: str | Callable[[Any], object] | None
    raises: bool
    session: str = field(default_factory=lambda: secrets.token_hex(12))
    """Names the wrapped client, so that its session counts survive a reconnect or a clone."""

    def once(self, target: Any, install: Callable[[Any, "Wrap"], None]) -> Any:
        """Guard the target, unless this guard already does. A later guard goes outside."""
        wraps = wraps_on(target)
        if (earlier := wraps.get(self.pipeline)) is None:
            install(target, self)
            vars(target)[_MARK] = {**wraps, self.pipeline: self}
        elif (earlier.caller, earlier.raises) != (self.caller, self.raises):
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

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of the target has the same counts


def wraps_on(target: Any) -> dict[Pipeline, Wrap]:
    return vars(target).get(_MARK) or {}


def enforcing(target: Any) -> set[Pipeline]:
    return {pipeline for pipeline in wraps_on(target) if not pipeline.shadow}


def need(target: Any, path: str) -> Any:
    """An attribute that the guard cannot do without, and that its owner does not promise."""
    found = target
    for name in path.split("."):
        if not hasattr(found, name):
            raise TypeError(
                f"cannot guard this version of {type(target).__name__}: it has no '{path}'"
            )
        found = getattr(found, name)
    return found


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
