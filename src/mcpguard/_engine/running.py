"""An admitted call on its way to its tool. A server's dispatch and a decorated handler see it
again further in, and must know it, so that it is not charged, asked about or logged twice."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from .._conditions.arguments import without
from .check import Attempt


@dataclass(slots=True)
class Running:
    attempt: Attempt
    ahead: set[Hashable]
    """The checks that expect it, each once: a tool that calls itself makes a new call."""
    checked: Any = None
    """The admitted arguments, in a copy that no middleware can reach."""
    serving: bool = False
    """Whether a wrapped server is still at work on it. A task may outlive the call."""
    behind: tuple[Hashable, ...] = ()

    def has(self, arguments: Any) -> bool:
        """Whether these are still its arguments, but for flags that another guard has dropped."""
        given, flags = arguments or {}, self.attempt.added_flags
        if flags and isinstance(given, dict) and isinstance(self.checked, dict):
            return without(self.checked, flags) == without(given, flags)
        return bool(self.checked == given)

    def passing(self, check: Hashable) -> Attempt | None:
        """The call, if this check (a handler, or the server's dispatch of a name) expects it."""
        if check not in self.ahead:
            return None
        self.ahead.remove(check)
        self.behind += (check,)
        return self.attempt
