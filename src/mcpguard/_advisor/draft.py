"""Turns a server's tools into a first policy, for a person to read and edit."""

import re
from typing import Any

from .._conditions import validators, words
from .._engine.rule import is_pattern
from .._text import printable
from .._values import PolicyError
from . import risk
from .catalog import Tool
from .vocabulary import DESTRUCTIVE, EXECUTE, FINANCIAL, READ, UNKNOWN, WRITE

_FLAG = re.compile(r"confirm(?:ed|ation)?", re.IGNORECASE)
# "POST/PUT require confirm=true", "confirm is only needed for deletes"
_SOMETIMES = re.compile(
    r"\b(?!this|tool|it |always|and |that |which )\w+ (?:require|need)s? \W?confirm"
    r"|\b(?:required|needed) (?:only )?(?:for|when|if)\b",
    re.IGNORECASE,
)


def draft(tools: list[Tool]) -> tuple[dict[str, Any], dict[str, str]]:
    """A default-deny policy, and the tools that it leaves out, each with the reason."""
    hide, entries, left_out = [], {}, {}
    for name, (tool, category) in _by_name(tools).items():
        if problem := _obstacle(tool, category):
            left_out[printable(name, 80)] = problem
        elif category == DESTRUCTIVE:
            hide.append(name)
        else:
            entries[name] = _rules(category) | _confirm(tool, category)
    about = "A draft by mcpguard scan. Review it before you rely on it."
    if left_out:
        about += f" Left out, and so refused until you list them: {', '.join(left_out)}."
    policy = {"version": "1", "description": about, "default": "deny"}
    return {**policy, "hide": hide, "tools": entries}, left_out


def _by_name(tools: list[Tool]) -> dict[str, tuple[Tool, str]]:
    found: dict[str, tuple[Tool, str]] = {}
    for tool in tools:  # of two tools with one name, nobody knows which would run
        found[tool.name] = tool, UNKNOWN if tool.name in found else risk.classify(tool).category
    return found


def _obstacle(tool: Tool, category: str) -> str | None:
    try:
        if is_pattern(words.name(tool.name)):
            return "a policy would read its name as a pattern"
        if category == EXECUTE:
            validators.for_tool(tool.schema)
    except PolicyError as error:
        return printable(str(error), 200)
    return "its class is unknown" if category == UNKNOWN else None


def _rules(category: str) -> dict[str, Any]:
    rules: dict[str, dict[str, Any]] = {
        READ: {},
        WRITE: {"rate_limit": {"max": 30, "window": "minute"}},
        EXECUTE: {"rate_limit": {"max": 10, "window": "minute"}, "validate": True},
        FINANCIAL: {"approval": True},
    }
    return rules[category]


def _confirm(tool: Tool, category: str) -> dict[str, Any]:
    for flag in filter(_FLAG.fullmatch, tool.arguments):
        own = [str(node.get("description", "")) for node in tool.about(flag)]
        sentences = [s for s in re.split(r"[.\n]", tool.description) if "confirm" in s.lower()]
        sometimes = any(_SOMETIMES.search(text) for text in own + sentences)
        always = tool.requires(flag) or (category != READ and not sometimes)
        if always and tool.types(flag) == {"boolean"}:
            return {"confirm": True if flag == "confirm" else {"flag": flag}}
    return {}
