"""The values and errors that users handle."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from datetime import datetime
from typing import Any, Literal

from ._masking import PLAIN_PASSWORD, masked
from ._text import printable

Code = Literal[
    "allowed",
    "denied",
    "invalid_arguments",
    "prerequisite_missing",
    "confirmation_required",
    "approval_required",
    "approval_denied",
    "approval_timeout",
    "approval_unavailable",
    "rate_limited",
    "storage_unavailable",
    "guard_error",
    "too_many_in_flight",
    "timed_out",
    "result_too_large",
    "result_withheld",
    "definition_changed",
    "blocked",
    "approval_pending",
]

Outcome = Literal["ok", "refused", "tool_error", "exception", "cancelled", "authorized"]
"""How a call ended, as its audit event says."""

DECISION_KEY = "mcpguard/decision"
"""Where a refusal has its code, in the `_meta` of a result."""


@dataclass(frozen=True)
class Caller:
    """Who is calling, where rules need more than a name. It is taken wherever a name is."""

    name: str
    scopes: Collection[str] = ()
    claims: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    def __post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise TypeError("a caller's name is a string that is not empty")
        scopes = tuple(self.scopes)  # first, since an iterator can be read only once
        if isinstance(self.scopes, str) or not all(isinstance(scope, str) for scope in scopes):
            raise TypeError("scopes is a list of strings, such as ['vm:read']")
        if not isinstance(self.claims, Mapping):
            raise TypeError("claims is a mapping")
        object.__setattr__(self, "scopes", scopes)
        object.__setattr__(self, "claims", dict(self.claims))


@dataclass(frozen=True)
class After:
    """A condition on what came before, for `require`, `deny_if`, `when`, `unless` and approval.

    Args:
        after: The earlier tool: a name or a pattern, or a list of them.
        window: How long an earlier call is remembered: a unit, or a number of seconds.
        same: A path in this call, whose values must be among those that earlier calls held.
        same_from: Where earlier calls held them: in `args` or in `result`. By default, `same`.
        scope: Whose calls count.
        server: Only calls to the server of this name count. Without it, a condition that permits
            counts calls to the same server as this call's, and one that restricts counts all.
        optional: The condition asks nothing of a call that has no value at `same`.
    """

    after: str | Sequence[str]
    window: str | float
    _: KW_ONLY
    same: str | None = None
    same_from: str | Sequence[str] | None = None
    scope: Literal["caller", "session", "global"] = "caller"
    server: str | None = None
    optional: bool = False


@dataclass(frozen=True, repr=False)
class Call:
    """A tool call, as validators and approvers get it.

    ``str(call)`` is fit to show a person: control characters are escaped and secrets are masked.
    """

    tool: str
    arguments: dict[str, Any]
    caller: str
    _: KW_ONLY
    scopes: tuple[str, ...] = ()
    claims: Mapping[str, Any] = field(default_factory=dict)
    server: str | None = None
    kind: Literal["tool", "resource", "prompt"] = "tool"
    """For a resource or a prompt, `tool` is `resource:URI` or `prompt:NAME`."""

    def __str__(self) -> str:
        arguments = json.dumps(masked(self.arguments, PLAIN_PASSWORD), ensure_ascii=False)
        name = self.tool
        if self.kind != "tool":
            name = masked(name.removeprefix(f"{self.kind}:"), PLAIN_PASSWORD)
        return _call_as_text(name, self.server, self.caller, arguments, self.kind)

    def __repr__(self) -> str:
        return f"Call({self.tool!r}, {masked(self.arguments)!r}, {self.caller!r})"


def _call_as_text(
    tool: str, server: str | None, caller: str, arguments: str, kind: str = "tool"
) -> str:
    lines = [f"{kind.title()}: {tool}", f"Caller: {caller}", f"Arguments: {arguments}"]
    if server is not None:
        lines.insert(1, f"Server: {server}")
    return "\n".join(map(printable, lines))


@dataclass(frozen=True, kw_only=True, repr=False)
class Result:
    """What a tool gave, as `check_result` gets it. An error that it raised is one too."""

    text: str = ""
    """The text blocks and embedded text resources, with a line break between them."""
    is_error: bool = False
    data: Any = None
    """The structured content; else the text read as JSON, where several blocks make a list; else
    None. An object whose only key is `result` stands for that key's value."""

    def __repr__(self) -> str:
        return f"<Result of {len(self.text):,} characters, is_error={self.is_error}>"


@dataclass(frozen=True, kw_only=True)
class Decision:
    """The verdict on one call. It is true when the call may run."""

    allowed: bool
    code: Code = "allowed"
    rule: str | None = None
    """Where the deciding rule was written."""
    message: str = ""
    """For the model: what was refused, why, and what to do next."""
    retry_after: float | None = None
    """Seconds until the call would fit, or None where waiting will not help."""
    arguments: dict[str, Any] = field(default_factory=dict, repr=False)
    """What to forward to the tool."""
    shadow: bool = False
    started: bool = False
    """Whether the tool may have run, so that to repeat the call may repeat what it did."""

    def __bool__(self) -> bool:
        return self.allowed


def decided(**fields: object) -> Decision:
    """Make a Decision, at a quarter of the cost of a frozen dataclass's constructor."""
    decision = object.__new__(Decision)
    object.__setattr__(decision, "__dict__", fields)
    return decision


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One weakness in a policy. `str(finding)` is a line that is fit to show a person."""

    code: str
    """The kind of weakness. Codes may be added."""
    rule: str
    """Where the rule in question was written, or "default"."""
    message: str
    """What is wrong, and what to do."""
    tools: tuple[str, ...] = ()
    """The server's tools that it concerns."""

    def __str__(self) -> str:
        return f"{self.rule}: {self.message}"


@dataclass(frozen=True, kw_only=True)
class Block:
    """A block, which refuses every call of one caller or of everyone."""

    caller: str | None
    """None for everyone."""
    until: datetime | None
    """When it ends by itself, or None if it must be lifted."""
    reason: str | None
    by: Literal["operator", "breaker"]


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A request in the inbox, for a person to approve or deny with `Guard.answer`.

    Its texts are fit to show a person, as is `str(approval)`: whatever could move a cursor or break
    a line is escaped, and secrets are masked.
    """

    id: str
    tool: str
    arguments: dict[str, Any]
    """In its strings a line break is written as `\\n`, and so a backslash is doubled."""
    caller: str
    server: str | None
    rule: str
    """Where the rules that ask for it were written."""
    expires: datetime
    """When the request lapses, and any answer with it."""
    state: Literal["pending", "approved", "denied"]

    def __str__(self) -> str:
        # JSON doubles each backslash, though these are escapes already.
        arguments = json.dumps(self.arguments, ensure_ascii=False).replace("\\\\", "\\")
        return _call_as_text(self.tool, self.server, self.caller, arguments)


class PolicyError(ValueError):
    """A policy or a rule that cannot be enforced as written."""


class PolicyViolation(Exception):
    """A refused call, where the refusal is raised."""

    def __init__(self, decision: Decision) -> None:
        self.args = (decision.message,)
        self.decision = decision
        self.message = decision.message

    def __reduce__(self) -> tuple[type["PolicyViolation"], tuple[Decision]]:
        return PolicyViolation, (self.decision,)


class Refuse(Exception):
    """Raise this in a validator or an approver to refuse with your own text for the model.

    A validator gives `code="denied"` where no other arguments would help.
    """

    code: Literal["invalid_arguments", "denied"] = "invalid_arguments"

    def __init__(self, *args: object, code: Literal["invalid_arguments", "denied"] = code) -> None:
        if code not in ("invalid_arguments", "denied"):
            raise ValueError("the code of a Refuse is 'invalid_arguments' or 'denied'")
        super().__init__(*args)
        self.code = code


@dataclass(frozen=True, kw_only=True)
class Usage:
    """What is left of one limit."""

    rule: str
    """Where the limit was written."""
    max: int
    """The most that can be spent at once: a quota's amount, or a bucket's burst."""
    remaining: int
    reset_after: float
    """Seconds until all of it is back."""
