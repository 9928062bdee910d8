"""Every way in to a guard, behind one interface.

A way takes a guard, the names of some tools and a schema for them, and gives
`call(tool, arguments, caller)`, which returns the verdict's code and `retry_after`.
"""

import contextlib
import functools
from typing import Any

import pytest

import peers
from mcpguard import Caller, PolicyViolation

CALLERS = [
    "ann",
    Caller("bob", ["read", "write"], {"team": "a", "level": 2, "teams": ["a", "c"]}),
    Caller("cy", ["read"], {"team": "ab", "level": 1, "teams": ["b"]}),
]
ALLOWED = "allowed", None
OPEN = {"type": "object"}


@contextlib.asynccontextmanager
async def authorize(guard, tools, schema=OPEN):
    async def call(tool, arguments, caller="ann", **options):
        decision = await guard.authorize(tool, arguments, caller=caller, schema=schema, **options)
        return decision.code, decision.retry_after

    yield call


@contextlib.asynccontextmanager
async def decorator(guard, tools, schema=OPEN):
    handlers = {tool: guard.protect(tool)(_handler(schema, open_ended=True)) for tool in tools}
    yield calling(guard, handlers)


@contextlib.asynccontextmanager
async def client(guard, tools, schema=OPEN):
    async with _connections(_lowlevel(tools, schema)) as connections:
        for caller, peer in connections.items():
            guard.wrap(peer.client, caller=caller)
        yield _sending(connections, [])


@contextlib.asynccontextmanager
async def server(guard, tools, schema=OPEN):
    async with _served(guard, _lowlevel(tools, schema)) as call:
        yield call


@contextlib.asynccontextmanager
async def decorator_on_server(guard, tools, schema=OPEN):
    """The call is seen three times: on the wire, at the server's dispatch, and by the handler."""
    target = peers.Server("s")
    for tool in tools:
        target.add_tool(guard.protect(tool)(_handler(schema, open_ended=False)), name=tool)
    async with _served(guard, target) as call:
        yield call


IN_PROCESS = [authorize, decorator]
ON_THE_WIRE = [client, server, decorator_on_server]
each_way = pytest.mark.parametrize("way", IN_PROCESS + ON_THE_WIRE)


def calling(guard, handlers):
    async def call(tool, arguments, caller="ann"):
        try:
            with guard.as_caller(caller):
                await handlers[tool](**arguments)
        except PolicyViolation as violation:
            return violation.decision.code, violation.decision.retry_after
        return ALLOWED

    return call


def _handler(schema, open_ended):
    """A function that has the schema's arguments, and takes any value for each."""
    parameters = [f"{name}: Any = None" for name in schema.get("properties", ())]
    if open_ended:
        parameters.append("**more")
    scope = {"Any": Any, "__name__": __name__}
    exec(f"async def handler({', '.join(parameters)}): return 'ran'", scope)
    return scope["handler"]


def _lowlevel(tools, schema):
    async def run(name, arguments):
        return "ran"

    return peers.lowlevel_server([[{"name": tool, "inputSchema": schema} for tool in tools]], run)


@contextlib.asynccontextmanager
async def _served(guard, target):
    senders = []
    guard.wrap(target, caller=lambda context: senders[-1])
    async with _connections(target) as connections:
        yield _sending(connections, senders)


@contextlib.asynccontextmanager
async def _connections(target):
    """One for each caller, so that a count for the session is one for the caller, in every way."""
    async with contextlib.AsyncExitStack() as stack:
        yield {who: await stack.enter_async_context(peers.connect(target)) for who in CALLERS}


def _sending(connections, senders):
    async def call(tool, arguments, caller="ann"):
        senders.append(caller)
        result = await connections[caller].call(tool, **arguments)
        if peers.code(result) == "ok":
            return ALLOWED
        assert peers.code(result) != "error", result
        decision = result["_meta"]["mcpguard/decision"]
        return decision["code"], decision.get("retry_after")

    return call


BEFORE_THE_SERVER = ["authorize", "client", "server", "decorator on a server"]
"""The ways that see a call as it was sent. A decorator alone sees what the server made of it."""
each_way_to_functions = pytest.mark.parametrize("way", [*BEFORE_THE_SERVER, "decorator"])
each_way_before_the_server = pytest.mark.parametrize("way", BEFORE_THE_SERVER)


@contextlib.asynccontextmanager
async def to_functions(way, guard, *functions):
    """Serve typed functions, whose arguments a real server coerces and fills in. This gives
    `call(tool, **arguments)`, which returns the verdict's code. No wrapped client lists first."""
    target, verdicts = peers.Server("s"), []

    def noting(function):
        @functools.wraps(function)
        async def noted(**arguments):
            try:
                return await function(**arguments)
            except PolicyViolation as violation:  # a server that is not wrapped keeps only its text
                verdicts.append(violation.decision.code)
                raise

        return noted

    for function in functions:
        if way.startswith("decorator"):
            function = guard.protect()(function)
        target.add_tool(noting(function) if way == "decorator" else function)
    if way.endswith("server"):
        guard.wrap(target)

    async with peers.connect(target) as peer:
        if way == "client":
            guard.wrap(peer.client)
        schemas = await peer.tools() if way == "authorize" else None

        async def call(tool, /, **arguments):
            if way == "authorize":
                return (await guard.authorize(tool, arguments, schema=schemas[tool])).code
            code = await peer.code(tool, **arguments)
            return verdicts.pop() if verdicts else "allowed" if code == "ok" else code

        yield call
