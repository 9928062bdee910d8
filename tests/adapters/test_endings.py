"""The table of `endings.py`, in this process. The gateway and the frameworks run it too."""

import asyncio
import contextlib
import functools
import json

import pytest

import endings
import peers
from mcpguard import Guard
from support import MCP2


def raising(function):
    async def call(do):
        try:
            return await function(do=do)
        except Exception as error:
            return f"{error} {error!r} {vars(error)} {error.__cause__} {error.__context__}"

    return call


def sending(peer):
    async def call(do):
        return json.dumps(await peer.call("act", do=do))

    return call


def serving(act):
    server = peers.Server("lab")
    server.add_tool(act)
    return server


@contextlib.asynccontextmanager
async def guard_call(guard, rule, act):
    rule(guard.tools("act"))
    yield raising(lambda **arguments: guard.call("act", arguments, lambda given: act(**given)))


@contextlib.asynccontextmanager
async def decorator(guard, rule, act):
    yield raising(rule(guard)(act))


@contextlib.asynccontextmanager
async def wrapped(side, era, guard, rule, act):
    rule(guard.tools("act"))
    async with peers.guarded(guard, serving(act), side, era) as peer:
        yield sending(peer)


@contextlib.asynccontextmanager
async def client_over_http(era, guard, rule, act):
    rule(guard.tools("act"))
    async with peers.serve(serving(act)) as url, peers.connect_http(url, era) as peer:
        guard.wrap(peer.client)
        yield sending(peer)


@contextlib.asynccontextmanager
async def decorator_on_a_server(wrap, guard, rule, act):
    server = serving(rule(guard)(act))
    async with peers.connect(guard.wrap(server) if wrap else server) as peer:
        yield sending(peer)


@contextlib.asynccontextmanager
async def servers_own_code(guard, rule, act):
    rule(guard.tools("act"))
    server = guard.wrap(serving(act))

    async def call(do):
        return str(await server.call_tool("act", {"do": do}))

    yield raising(call)


@contextlib.asynccontextmanager
async def fastmcp(mounted, guard, rule, act):
    from fastmcp import Client, FastMCP

    rule(guard.tools("act"))
    server = inner = FastMCP("lab")
    inner.tool(act)
    if mounted:
        server = FastMCP("outer")
        server.mount(inner)
    async with Client(guard.wrap(server)) as client:

        async def call(do):
            return json.dumps(peers.wire(await client.call_tool_mcp("act", {"do": do})))

        yield call


WAYS = {
    "guard.call": guard_call,
    "decorator": decorator,
    "decorator on a server": functools.partial(decorator_on_a_server, False),
    "decorator on a wrapped server": functools.partial(decorator_on_a_server, True),
    "the server's own code": servers_own_code,
}
for era in peers.ERAS:
    WAYS[f"client, {era}"] = functools.partial(wrapped, "client", era)
    WAYS[f"server, {era}"] = functools.partial(wrapped, "server", era)
    WAYS[f"client over HTTP, {era}"] = functools.partial(client_over_http, era)
if MCP2:
    WAYS["FastMCP"] = functools.partial(fastmcp, False)
    WAYS["FastMCP, mounted"] = functools.partial(fastmcp, True)


@endings.each_case
@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
async def test_a_call_ends_alike_on_every_way_in(way, case, events, jump):
    guard, ran, jumps = Guard(audit=events.append), [], []
    timed = case is endings.CASES["time_limit"]
    # Here the limit can be a long one, since the loop's clock is moved once the tool has started.
    rule = (lambda verbs: verbs.time_limit(20)) if timed else case.rule

    def log(entry):
        ran.append(entry)
        if timed and entry == "hang":
            jumps.append(asyncio.create_task(jump(20)))

    async with way(guard, rule, endings.make_act(log)) as call:
        crowd = functools.partial(endings.occupied, guard)
        await endings.check(case, call, lambda: ran, lambda: events, crowd)
    await asyncio.gather(*jumps)


@endings.each_case
async def test_authorize_refuses_what_needs_the_end_but_a_dry_run_does_not(guard, case):
    case.rule(guard.tools("act"))
    assert (await guard.authorize("act", dry_run=True)).code == "allowed"
    assert (await guard.authorize("act")).code == ("guard_error" if case.needs_end else "allowed")
