"""How a step refuses a call, and the words that the model reads."""

import math

from ._names import Name
from ._text import printable
from ._values import Code, Outcome

_NEXT_STEP: dict[Code, str] = {
    "denied": "Do not retry this call.",
    "invalid_arguments": "Fix the arguments before you call again.",
    "prerequisite_missing": "Do that first, and then call again.",
    "confirmation_required": "Call again with it only if you mean to go ahead.",
    "approval_required": "Wait for a person to approve it.",
    "approval_denied": "Do not retry this call.",
    "approval_timeout": "Do not retry unless the user asks you to.",
    "approval_unavailable": "Do not retry; tell the user.",
    "rate_limited": "Waiting will not help; ask for less.",
    "storage_unavailable": "Try again later.",
    "guard_error": "Do not retry; tell the user.",
    "too_many_in_flight": "Call again when an earlier call has ended.",
    "timed_out": "Find out what it did before you call again.",
    "result_too_large": "Do not repeat it as it is; ask for less.",
    "result_withheld": "Do not repeat it; tell the user.",
    "definition_changed": "Do not retry; tell the user.",
    "blocked": "Make no more calls; tell the user.",
    "approval_pending": "Send the same call again, with the same arguments, to get the answer.",
}


class Refusal(Exception):
    """Raised by a step, to refuse the call. The engine makes a `Decision` of it."""

    __slots__ = ("code", "excerpt", "outcome", "reason", "retry_after", "rule")

    def __init__(
        self, code: Code, reason: str, rule: str | None = None, retry_after: float | None = None
    ) -> None:
        self.code = code
        self.reason = reason
        self.rule = rule
        self.retry_after = retry_after
        self.excerpt = ""
        """The start of a result that is too large to hand on."""
        self.outcome: Outcome = "refused"
        """What became of the tool. It is something else for a call that had already started."""

    @property
    def started(self) -> bool:
        return self.outcome != "refused"

    def message(self, tool: object) -> str:
        """What the model reads: what was refused, why, and what to do next."""
        name = f"'{printable(str(tool), 128)}'" if isinstance(tool, Name) else "this tool"
        reason = self.reason if self.reason.endswith((".", "!", "?")) else self.reason + "."
        if self.retry_after is None:
            step = _NEXT_STEP[self.code]
        else:
            step = f"Wait {math.ceil(self.retry_after)} s before you call again."
        verdict = "was started, and may have taken effect" if self.started else "was refused"
        message = f"Policy violation: the call to {name} {verdict}. {reason} {step}"
        return f"{message} Its text begins:\n{self.excerpt}" if self.excerpt else message


class Unreadable(Refusal):
    """A part of a result cannot be read, so no rule can judge it. Unless a step catches this, the
    result is withheld. The message quotes none of it."""

    def __init__(self, problem: str) -> None:
        super().__init__("result_withheld", f"Its result cannot be read: {problem}")


def unavailable(rule: str | None = None, kind: str = "tool") -> Refusal:
    """Refuse a hidden, unlisted or unknown tool, in words that do not tell which it is."""
    return Refusal("denied", f"No such {kind} is available", rule)


def broken(rule: str | None = None) -> Refusal:
    """Refuse a call that could not be judged. The cause may quote anything, so it is only
    logged."""
    return Refusal("guard_error", "The guard could not check it", rule)


def redefined(rule: str | None = None) -> Refusal:
    return Refusal("definition_changed", "The server does not define it as it was reviewed", rule)
