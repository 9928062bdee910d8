"""Guards the MCP tools and resources of a Claude Agent SDK run with a PreToolUse hook. It denies
or says nothing, so it never widens what the user's own permissions allow."""

import re
import sys
from dataclasses import dataclass
from typing import Any

from ..._engine.engine import Request
from ..._engine.mistakes import prefixed_name
from ..._engine.policy import Policy
from ..._engine.rule import matcher
from ..._refusal import Refusal, unavailable
from ..._values import PolicyError
from ..client.outbound import Outbound
from ..protocol import SECOND_NAME
from ..rounds import LONGEST_WAIT
from ..wrapping import Wrap, extend, need, wraps_on

# Claude Code writes an underscore for each of these, in the names of servers and of tools.
_REWRITTEN = re.compile(r"[^A-Za-z0-9_*?-]")
_READS_A_RESOURCE = "ReadMcpResourceTool"


def guard_options(options: Any, wrap: Wrap) -> None:
    if wrap.raises:
        raise TypeError("a hook cannot raise into your code; leave on_refusal out")
    if wrap.engine.policy.reads_definitions:
        raise PolicyError(
            "a hook sees no list of tools, so it cannot enforce a pin; use the gateway"
        )
    base: Any = type(options)
    outbound = Outbound(wrap, None, options)
    need(types := sys.modules["claude_agent_sdk.types"], "HookMatcher.on_failure")
    need(options, "strict_mcp_config")

    def init(self: Any, *args: Any, **kwargs: Any) -> None:
        base.__init__(self, *args, **kwargs)
        wrap.once(self, lambda *_: None)  # `dataclasses.replace` makes a copy that is wrapped too

    def getattribute(self: Any, name: str) -> Any:
        """The hook is put in place when it is read: users assign `hooks`, and copy the options."""
        found = base.__getattribute__(self, name)
        if name != "hooks":
            return found
        matchers = (found or {}).get("PreToolUse") or []
        ours = [
            m for m in matchers if [getattr(h, "outbound", None) for h in m.hooks] == [outbound]
        ]
        if [m.hooks[0].options is self for m in ours] != [True]:
            # By default a hook that fails, or waits a minute for a person, lets the call through.
            own = types.HookMatcher(
                f"mcp__.*|{_READS_A_RESOURCE}",
                [_Hook(self, wrap, outbound)],
                timeout=LONGEST_WAIT,
                on_failure="block",
            )
            others = [m for m in matchers if m not in ours]
            found = self.hooks = {**(found or {}), "PreToolUse": [*others, own]}
        return found

    extend(options, __init__=init, __getattribute__=getattribute)


@dataclass(eq=False, repr=False)
class _Hook:
    options: Any
    wrap: Wrap
    outbound: Outbound

    async def __call__(self, event: dict[str, Any], *_: object) -> dict[str, Any]:
        engine, full_name = self.wrap.engine, event["tool_name"]
        if full_name == _READS_A_RESOURCE:
            return await self._read(event["tool_input"])
        if not full_name.startswith("mcp__"):
            return {}
        policy = await engine.current_policy()
        tools, configs = _readings(full_name, self.options)
        tool = tools[0] if len(tools) == 1 else full_name
        fault = None
        if len(tools) != 1:
            fault = _ambiguous()
        elif configs and all(
            config.get("type") == "sdk" and engine in wraps_on(config["instance"])
            for config in configs
        ):
            return {}  # the server itself will judge the call
        elif _may_be_rewritten(tool, policy):
            fault = _ambiguous()
        elif SECOND_NAME.match(tool):
            fault = unavailable("second name")
        # The engine refuses for `mcp__server__tool`. Other names that need the prefix, such as
        # `mcp__*` and `mcp__server`, only show here, where both names are known.
        of_server = policy.plan(full_name.removesuffix(f"__{tool}")).attached
        for target, rule in *policy.plan(full_name).attached, *of_server:
            if not isinstance(target, str):
                continue
            if "__" not in target.removeprefix("mcp__") and not matcher(target)(tool):
                refusal = engine.services.mistakes.refusal(
                    prefixed_name(target, tool, tool, rule.where)
                )
                if target.startswith("mcp__") and not rule.only_permits:
                    fault = fault or refusal
        request = self.outbound.request({"name": tool, "arguments": event["tool_input"]})
        request.fault = fault
        return await self._verdict(request)

    async def _read(self, given: dict[str, Any]) -> dict[str, Any]:
        engine, servers = self.wrap.engine, self.options.mcp_servers
        config = servers.get(given.get("server"), {}) if isinstance(servers, dict) else {}
        if config.get("type") == "sdk" and engine in wraps_on(config["instance"]):
            return {}  # the server itself will judge the read
        await engine.current_policy()
        return await self._verdict(self.outbound.items().request("resource", given))

    async def _verdict(self, request: Request) -> dict[str, Any]:
        request.on_wire, request.route.sees_end = True, False
        decision = await self.wrap.engine.authorize(request)
        if decision.allowed:
            return {}
        denial = {"permissionDecision": "deny", "permissionDecisionReason": decision.message}
        return {"hookSpecificOutput": {"hookEventName": "PreToolUse", **denial}}


def _readings(full_name: str, options: Any) -> tuple[list[str], list[dict[str, Any]]]:
    """The tools that `mcp__server__tool` may name, and the settings of the servers that fit."""
    groups = [options.mcp_servers]
    for agent in (options.agents or {}).values():
        groups += agent.mcpServers or ()
    known = [
        (full_name.removeprefix(prefix), config)
        for group in groups
        if isinstance(group, dict)
        for name, config in group.items()
        if full_name.startswith(prefix := f"mcp__{_REWRITTEN.sub('_', name)}__")
    ]
    tools = {tool for tool, _ in known}
    # Settings files and plugins add servers whose names we cannot know.
    if not (known and options.strict_mcp_config and isinstance(options.mcp_servers, dict)):
        rest = full_name.removeprefix("mcp__")
        tools |= {rest[split.start() + 2 :] for split in re.finditer("(?=__.)", rest)}
    return [*tools], [config for _, config in known]


def _may_be_rewritten(tool: str, policy: Policy) -> bool:
    """Whether a rule spells a name, such as `files.delete`, that would reach the hook as this."""
    odd = {target for target, _ in policy if isinstance(target, str) and _REWRITTEN.search(target)}
    return any(matcher(_REWRITTEN.sub("_", target))(tool) for target in odd)


def _ambiguous() -> Refusal:
    return Refusal("guard_error", "Its name could stand for more than one tool")
