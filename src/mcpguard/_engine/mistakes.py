"""Rules that are seen to miss what their author meant, such as one on a misspelt argument.

Such a rule refuses its tool, since to skip it would let through what it was written to stop. One
log line says what to write.
"""

from collections.abc import Mapping
from typing import NamedTuple

from .._observe.log import log
from .._refusal import Refusal

_MAX_REMEMBERED = 10_000


class Mistake(NamedTuple):
    event: str
    """The name of its log line."""
    where: str
    fix: str
    """What is wrong and what to write, for the policy's author."""
    details: Mapping[str, str]


class Mistakes:
    """Logs each mistake once, whether it is found in loading, in a list of tools or in a call."""

    def __init__(self) -> None:
        self._reported: set[tuple[str, str]] = set()

    def report(self, mistake: Mistake) -> None:
        key = mistake.where, mistake.fix
        if key not in self._reported and len(self._reported) < _MAX_REMEMBERED:
            self._reported.add(key)
            log.warning(mistake.event, **mistake.details, rule=mistake.where, fix=mistake.fix)

    def refusal(self, mistake: Mistake) -> Refusal:
        self.report(mistake)
        reason = "A rule on it cannot work as it is written"
        return Refusal("guard_error", reason, mistake.where)


def prefixed_name(written: str, tool: str, meant: str, where: str) -> Mistake:
    fix = f"{written!r} has a prefix that the server's own names lack; write {meant!r}"
    return Mistake("prefixed_name", where, fix, {"name": written, "tool": tool})
