"""In-process policy for MCP tool calls: deny, rate limits, argument rules and approval."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._adapters.decorators.decorate import Decorator
    from ._guard import Guard
    from ._stores.token_bucket import TokenBucket
    from ._values import (
        After,
        Approval,
        Block,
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
    "Approval",
    "Block",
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

# A name is imported when it is first used, so that the gateway can start its server before that.
_MODULES = {
    "Decorator": "._adapters.decorators.decorate",
    "Guard": "._guard",
    "Section": "._verbs",
    "TokenBucket": "._stores.token_bucket",
    "Tools": "._verbs",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = importlib.import_module(_MODULES.get(name, "._values"), __name__)
        return globals().setdefault(name, getattr(module, name))

    def __dir__():
        return sorted({*(name for name in globals() if name.startswith("_")), *__all__})
