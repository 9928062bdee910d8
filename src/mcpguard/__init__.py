"""In-process policy for MCP tool calls: deny, rate limits, argument rules and approval."""

from ._adapters.decorators.decorate import Decorator
from ._guard import Guard
from ._stores.token_bucket import TokenBucket
from ._values import (
    After,
    Call,
    Caller,
    Decision,
    Finding,
    PolicyError,
    PolicyViolation,
    Refuse,
    Result,
    Usage,
)
from ._verbs import Section, Tools

__all__ = [
    "After",
    "Call",
    "Caller",
    "Decision",
    "Decorator",
    "Finding",
    "Guard",
    "PolicyError",
    "PolicyViolation",
    "Refuse",
    "Result",
    "Section",
    "TokenBucket",
    "Tools",
    "Usage",
]
