"""The question that a server puts to a person through the client, and what counts as a yes."""

from typing import Any

from .._values import Call

# A field that must be ticked: some clients accept a form with no fields by themselves.
FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call"}},
    "required": ["approve"],
}


def message(call: Call) -> str:
    return f"Approve this tool call?\n{call}"


def is_yes(answer: Any) -> bool:
    accepted = isinstance(answer, dict) and answer.get("action") == "accept"
    content = answer.get("content") if accepted else None
    return isinstance(content, dict) and content.get("approve") is True


def can_show_form(capabilities: Any) -> bool:
    """A client that names neither mode has forms only."""
    modes = capabilities and capabilities.elicitation
    return modes is not None and (modes.form is not None or modes.url is None)
