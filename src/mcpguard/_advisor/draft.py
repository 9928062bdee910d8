"""Turns a server's tools into a first policy, for a person to read and edit."""

import re
from collections import Counter
from typing import Any, NamedTuple

from .._conditions import parsing, validators
from .._engine.rule import is_pattern
from .._text import printable
from .._values import PolicyError
from . import powers
from .catalog import Tool, ToolsByServer
from .categories import DESTRUCTIVE, EXECUTE, FINANCIAL, READ, UNKNOWN, WRITE
from .experience import Experience
from .items import Offered, OfferedByServer, draft_entries
from .risk import assess

_FLAG = re.compile(r"confirm(?:ed|ation)?", re.IGNORECASE)
# "POST/PUT require confirm=true", "confirm is only needed for deletes"
_SOMETIMES = re.compile(
    r"\b(?!this|tool|it |always|and |that |which )\w+ (?:require|need)s? \W?confirm"
    r"|\b(?:required|needed) (?:only )?(?:for|when|if)\b",
    re.IGNORECASE,
)


class Draft(NamedTuple):
    policy: dict[str, Any]
    left_out: dict[str, str]
    """Each tool that is neither listed nor hidden, with the reason."""
    shells: list[str]
    """The tools that need approval because they run any code."""


def draft(
    tools: list[Tool], experience: Experience | None = None, offered: Offered | None = None
) -> Draft:
    """Experience only takes tools out of a draft. Those that stay have the rules of their class."""
    hide, entries, left_out, shells = [], {}, {}, []
    namesakes = Counter(tool.name for tool in tools)
    for tool, assessment in assess(tools).items():
        # Of two tools with one name, nobody knows which would run.
        category = assessment.category if namesakes[tool.name] == 1 else UNKNOWN
        obstacle = _obstacle(tool, category)
        if experience is not None:
            if tool not in experience.called and category != DESTRUCTIVE:
                continue
            obstacle = obstacle or _obstacle_in_log(tool, category, experience)
        if obstacle:
            left_out[printable(tool.name, 80)] = obstacle
        elif category == DESTRUCTIVE:
            hide.append(tool.name)
        else:
            entries[tool.name] = _rules(category) | _confirm(tool, category)
            if powers.runs_code(tool):
                entries[tool.name]["approval"] = True
                shells.append(printable(tool.name, 80))

    others, also_left_out = draft_entries(offered or Offered())
    left_out |= also_left_out
    policy = _header(left_out) | {"hide": hide, "tools": entries} | others
    return Draft(policy, left_out, shells)


def draft_for_host(
    servers: ToolsByServer,
    experience: Experience | None = None,
    offered: OfferedByServer | None = None,
) -> Draft:
    """A section for each server, so that none can offer a tool under another's rules."""
    sections: list[dict[str, Any]] = []
    shells = []
    left_out: dict[str, str] = {}
    for server, tools in servers.items():
        own = draft(tools, experience, (offered or {}).get(server))
        # In a section, an entry that has rules allows its tool only if it says so.
        entries = {
            name: {"action": "allow", **rules} if rules else {}
            for name, rules in own.policy["tools"].items()
        }
        when = [{"path": "server", "op": "eq", "value": server}]
        others = {key: own.policy[key] for key in ("resources", "prompts") if key in own.policy}
        if entries or others or own.policy["hide"]:  # a section with no rule would not load
            sections.append({"when": when, "hide": own.policy["hide"], "tools": entries} | others)
        left_out |= {f"{server}: {name}": why for name, why in own.left_out.items()}
        shells += [f"{server}: {name}" for name in own.shells]
    return Draft({**_header(left_out), "sections": sections}, left_out, shells)


def _header(left_out: dict[str, str]) -> dict[str, Any]:
    about = "A draft by mcpguard scan. Review it before you rely on it."
    if left_out:
        about += f" Left out, and so refused until you list them: {', '.join(left_out)}."
    return {"version": "1", "description": about, "default": "deny"}


def _obstacle(tool: Tool, category: str) -> str | None:
    try:
        if is_pattern(parsing.name(tool.name)):
            return "a policy would read its name as a pattern"
        if category == EXECUTE:
            validators.for_tool(tool.schema)
    except PolicyError as error:
        return printable(str(error), 200)
    return "its class is unknown" if category == UNKNOWN else None


def _obstacle_in_log(tool: Tool, category: str, experience: Experience) -> str | None:
    if category == DESTRUCTIVE or tool in experience.worked:
        return None
    return "no call of it was both allowed and successful"


def _rules(category: str) -> dict[str, Any]:
    """New dicts each time, or YAML would write them as aliases of one another."""
    rules: dict[str, dict[str, Any]] = {
        READ: {},
        WRITE: {"rate_limit": {"max": 30, "window": "minute"}},
        EXECUTE: {"rate_limit": {"max": 10, "window": "minute"}, "validate": True},
        FINANCIAL: {"approval": True},
    }
    return rules[category]


def _confirm(tool: Tool, category: str) -> dict[str, Any]:
    """The rule for a tool that always asks for a confirm flag."""
    for flag in filter(_FLAG.fullmatch, tool.arguments):
        sentences = [s for s in re.split(r"[.\n]", tool.description) if "confirm" in s.lower()]
        sometimes = any(map(_SOMETIMES.search, [tool.description_of(flag), *sentences]))
        always = tool.requires(flag) or (category != READ and not sometimes)
        if always and tool.types(flag) == {"boolean"}:
            return {"confirm": True if flag == "confirm" else {"flag": flag}}
    return {}
