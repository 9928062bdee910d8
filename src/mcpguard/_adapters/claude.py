"""Guards the MCP tools of a Claude Agent SDK run with a PreToolUse hook. The hook denies or says
nothing, so it never widens what the user's own permissions allow."""

import re
import sys
from typing import Any

from .._decision import Refusal
from .._policy.policy import Policy, matcher
from .outbound import Outbound
from .rounds import LONGEST_WAIT
from .wrapping import Wrap, wraps_on

# Claude Code writes an underscore for each of these, in the names of servers and of tools.
_REWRITTEN = re.compile(r"[^A-Za-z0-9_*?-]")


def guard_options(options: Any, wrap: Wrap) -> None:
    if wrap.raises:
        raise TypeError("a hook cannot raise into your code; leave on_refusal out")
    pipeline, route = wrap.pipeline, Outbound(wrap, None)

    async def hook(event: dict[str, Any], *_: object) -> dict[str, Any]:
        if not (full_name := event["tool_name"]).startswith("mcp__"):
            return {}
        servers = options.mcp_servers if isinstance(options.mcp_servers, dict) else {}
        readings = _readings(full_name, servers)
        config, tool = readings[0] if len(readings) == 1 else ({}, full_name)
        if "instance" in config and pipeline in wraps_on(config["instance"]):
            return {}  # the server itself will judge the call
        attempt = route.attempt(tool, event["tool_input"])
        if len(readings) != 1 or _may_be_rewritten(tool, pipeline.policy):
            attempt.fault = Refusal("guard_error", "Its name could stand for more than one tool")
        if (refusal := await pipeline.judge(attempt)) is None:
            pipeline.record(attempt, "authorized")
            return {}
        denial = {"permissionDecision": "deny", "permissionDecisionReason": refusal.message}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}

    # By default a hook that fails, or waits a minute for a person, lets the call through.
    ours = sys.modules["claude_agent_sdk.types"].HookMatcher(
        matcher="mcp__.*", hooks=[hook], timeout=LONGEST_WAIT, on_failure="block"
    )
    hooks = options.hooks or {}
    options.hooks = {**hooks, "PreToolUse": [*hooks.get("PreToolUse", ()), ours]}


def _readings(full_name: str, servers: dict[str, Any]) -> list[tuple[dict[str, Any], str]]:
    """The ways to read `mcp__server__tool`, as a server's settings and a tool's name."""
    prefixes = {name: f"mcp__{_REWRITTEN.sub('_', name)}__" for name in servers}
    known = [
        (servers[name], full_name.removeprefix(prefix))
        for name, prefix in prefixes.items()
        if full_name.startswith(prefix)
    ]
    rest = full_name.removeprefix("mcp__")
    return known or [({}, rest[split.start() + 2 :]) for split in re.finditer("(?=__.)", rest)]


def _may_be_rewritten(tool: str, policy: Policy) -> bool:
    """Whether a rule spells a name, such as `files.delete`, that would reach the hook as this."""
    odd = {target for target, _ in policy if target and _REWRITTEN.search(target)}
    return any(matcher(_REWRITTEN.sub("_", target))(tool) for target in odd)
