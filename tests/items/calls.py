"""Reads and prompts, given straight to a guard's engine."""

from mcpguard._conditions.facts import Location
from mcpguard._engine.engine import Refused, Request
from mcpguard._engine.route import Connection, Route
from mcpguard._names import SCHEMAS, Item, arguments_of


async def code(guard, name, caller="ann"):
    """A tuple stands for a resource or a prompt."""
    called = Item(*name) if isinstance(name, tuple) else name
    schema = SCHEMAS[called.kind] if isinstance(called, Item) else None
    route = Route(Connection(), Location.ELSEWHERE, None, schema)

    async def run(check):
        return "text"

    try:
        await guard._engine.call(Request(called, arguments_of(called, {}), caller, route), run)
    except Refused as refused:
        return refused.decision.code
    return "allowed"
