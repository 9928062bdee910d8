"""What one guard knows of the task that is running: which call it is a part of, and who calls.

A server's dispatch and a decorated handler see an admitted call again on its way to the tool. They
must tell that from a new call, which the tool makes.
"""

from collections.abc import Awaitable, Hashable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar

from .._conditions.facts import ANONYMOUS
from .._engine.check import Check
from .._engine.policy import Decorated
from .hosts import ambient_principal

T = TypeVar("T")

Place = Hashable
"""Where a call is seen: a decorated handler, or a server's dispatch of one name."""


@dataclass(slots=True)
class Running:
    """An admitted call on its way to its tool."""

    check: Check
    """The innermost check so far."""
    decorated: tuple[Decorated, ...]
    expected: set[Place]
    """Where it will be seen again, once each: a tool that calls itself makes a new call."""
    serving: bool = True
    """Whether a server or `Guard.call` is still at work on it. A task may outlive the call."""
    dispatched: bool = False
    """Whether it is past the server's middleware, which might call the tool's function itself."""
    passed: tuple[Place, ...] = ()
    """Where it has been seen again so far."""

    def claim(self, place: Place) -> bool:
        """Take what is now seen at this place for this call, if it is still expected there."""
        if place not in self.expected:
            return False
        self.expected.remove(place)
        self.passed += (place,)
        return True

    def expect_again(self, place: Place) -> None:
        """After a refusal there, what stands in between may try other values in the same call."""
        self.expected.add(place)


class CallContext:
    def __init__(self) -> None:
        self.running: ContextVar[Running | None] = ContextVar("running", default=None)
        self.acting_as: ContextVar[str | None] = ContextVar("acting_as", default=None)
        """The caller that the program has named with `as_caller`."""

    def caller(self, named: str | None = None) -> str:
        """Who makes a call through `authorize`, or through a client that was `named` at `wrap`."""
        running = self.running.get()
        of_tool = None if running is None else running.check.caller
        return self.acting_as.get() or named or of_tool or ambient_principal() or ANONYMOUS

    def caller_of_handler(self, running: Running | None) -> str:
        """Who calls a decorated function. Neither a token nor a running tool's caller gives way to
        `as_caller`, but a task that has outlived its tool may name another."""
        if running is not None and (running.serving or not self.acting_as.get()):
            return running.check.caller
        return ambient_principal() or self.acting_as.get() or ANONYMOUS

    async def within(self, running: Running, tool: Awaitable[T], acting_as: str | None = None) -> T:
        """Await the tool as a part of this call. By default, what `as_caller` named outside the
        call does not reach into it."""
        tokens = self.running.set(running), self.acting_as.set(acting_as)
        try:
            return await tool
        finally:
            running.serving = False
            self.running.reset(tokens[0])
            self.acting_as.reset(tokens[1])
