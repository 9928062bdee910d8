"""Knows a call again that the server turned back unread for its headers, and that the SDK's client
sends once more."""

from collections.abc import Callable
from typing import NamedTuple

from ..._engine.check import Check, Settled
from ..._text import digest
from ..request import Request

_SECONDS = 30
_MOST = 1_000


class _TurnedBack(NamedTuple):
    deadline: float
    approved: bool


class Resends:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._expected: dict[str, _TurnedBack] = {}

    def expect(self, check: Check) -> None:
        if len(self._expected) >= _MOST:
            self._expected.clear()  # safe: a resend that is forgotten pays again
        approved = check.settled.yes is not None
        key = digest(check.caller, check.tool, check.given)
        self._expected[key] = _TurnedBack(self._clock() + _SECONDS, approved)

    def first_try(self, request: Request) -> Settled | None:
        """What the first try has settled, if this is the second."""
        if not self._expected:
            return None
        now = self._clock()
        self._expected = {key: call for key, call in self._expected.items() if call.deadline > now}
        try:
            first = self._expected.pop(digest(request.caller, request.tool, request.arguments))
        except (KeyError, TypeError, ValueError, RecursionError):  # or it has no JSON form
            return None
        return Settled(yes=request.arguments if first.approved else None, prepaid=True)
