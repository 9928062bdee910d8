"""An admitted call on its way to its tool. A server's dispatch and a decorated handler see it
again further in, and must know it, so that they hand it to `reenter` and not to `admit`."""

from collections.abc import Hashable
from dataclasses import dataclass

from .check import Check


@dataclass(slots=True)
class Running:
    check: Check
    """The innermost check so far."""
    expected: set[Hashable]
    """Where it will be seen again, once each: a tool that calls itself makes a new call."""
    function: object = None
    """The function that the server will call with it."""
    serving: bool = False
    """Whether a wrapped server is still at work on it. A task may outlive the call."""
    dispatched: bool = False
    """Whether it is past the server's middleware, which might call that function itself."""
    passed: tuple[Hashable, ...] = ()

    def arrives_at(self, place: Hashable) -> bool:
        """Whether it is this call that a handler, or a server's dispatch of a name, now sees."""
        if place not in self.expected:
            return False
        self.expected.remove(place)
        self.passed += (place,)
        return True

    def failed(self, error: BaseException) -> None:
        self.check.outermost.raised = error

    def expect_again(self, place: Hashable) -> None:
        """As after a refusal there: what stands in between may catch it and try other values, in
        the same call."""
        self.expected.add(place)
