"""Judges calls with no server, for `explain` and for the tests of a policy."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from datetime import datetime

import anyio

from .._adapters.tool_list import schema_of
from .._conditions.arguments import Arguments
from .._conditions.paths import Schema
from .._engine.charging import Charger
from .._engine.engine import Engine
from .._engine.policy import Policy
from .._engine.route import Connection, Definition
from .._files.tool_lists import wire_tools
from .._names import SCHEMAS, Item, Name
from .._observe.audit import Audit
from .._rules.pin import Pin
from .._stores.memory import MemoryStore, default_clock
from .._stores.token_bucket import TokenBucket
from .._text import embedded_json

_MAX_COUNTS = 1_000_000


def offline_engine(
    policy: Policy,
    *,
    clock: Callable[[], float] = default_clock,
    now: Callable[[], datetime] | None = None,
    sleep: Callable[[float], Awaitable[None]] = anyio.sleep,
) -> Engine:
    """An engine that enforces these rules in fresh memory, with no approver and no audit sink."""
    store = MemoryStore(clock, _MAX_COUNTS)
    charger = Charger(TokenBucket(store), "deny", store, clock)
    audit = Audit(None, (), shadow=False)
    return Engine(policy.with_file(), charger, audit, clock=clock, now=now, sleep=sleep)


class SavedServer(Connection):
    """Lets a saved list of tools stand in for a server. Without one, a tool is as it was pinned."""

    def __init__(self, policy: Policy, listing: object = None) -> None:
        self._policy = policy
        self._tools = None if listing is None else [dict(tool) for tool in wire_tools(listing)]

    def schema_for(self, tool: Name, arguments: Arguments) -> Schema | None:
        """The tool's input schema. Without a list, the tool is taken to accept what it is sent."""
        if isinstance(tool, Item):
            return SCHEMAS[tool.kind]
        if self._tools is not None:
            entry = self._entry(tool)
            return None if entry is None else schema_of(entry) or {}
        flags = self._policy.plan(tool).flags
        declared = {
            name: {"type": "string"} if isinstance(value, str) and embedded_json(value) else {}
            for name, value in arguments.items()
            if name not in flags
        }
        return {"properties": declared, "additionalProperties": True}

    async def schema(self, tool: str) -> Schema | None:
        return schema_of(self._entry(tool))

    async def output_schema(self, tool: str) -> Schema | None:
        return schema_of(self._entry(tool), "output")

    async def names(self) -> Collection[str]:
        return [sent["name"] for sent in self._tools or ()]

    async def definitions(self, tool: str) -> Sequence[Definition]:
        plan = self._policy.plan(tool)
        if self._tools is None:
            return plan.rules(Pin)[0].pinned.by_name.get(tool, ())
        return [Definition(tool, sent, plan.flags) for sent in self._tools if sent["name"] == tool]

    def _entry(self, tool: str) -> Definition | None:
        named = [Definition(tool, sent) for sent in self._tools or () if sent["name"] == tool]
        return named[-1] if named else None
