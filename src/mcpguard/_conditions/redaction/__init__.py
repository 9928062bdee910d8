"""Takes secrets out of text and JSON data. Knows no rule, and nothing of MCP."""

from .redactor import REDACTED, Redactor, Unreadable

__all__ = ["REDACTED", "Redactor", "Unreadable"]
