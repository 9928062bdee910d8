"""In-process policy for MCP tool calls: deny, rate limits, argument rules and approval."""

from ._decorators.decorate import Decorator
from ._guard import Guard
from ._values import Call, Decision, Finding, PolicyError, PolicyViolation, Refuse, Result
from ._verbs import Tools

__all__ = [
    "Call",
    "Decision",
    "Decorator",
    "Finding",
    "Guard",
    "PolicyError",
    "PolicyViolation",
    "Refuse",
    "Result",
    "Tools",
]
