"""Whose call it is when a tool makes one."""

import contextlib

import pytest

import peers
from calls import giving
from mcpguard import Caller, PolicyViolation

INTERN = Caller("intern", ["read"])


async def by_authorize(guard, named=None):
    await guard.authorize("destroy", caller=named)


async def by_call(guard, named=None):
    with contextlib.suppress(PolicyViolation):
        await guard.call("destroy", {}, giving("gone"), caller=named)


async def by_client(guard, named=None):
    async with peers.guarded(guard, peers.lab()[0], "client", wrap={"caller": named}) as peer:
        await peer.call("destroy", vmid=1)


async def on_a_server(guard, tool):
    server = peers.Server("s")
    server.add_tool(tool)
    async with peers.connect(guard.wrap(server, caller=lambda context: INTERN)) as peer:
        assert await peer.code("tidy") == "ok"


async def decorated_on_a_server(guard, tool):
    await on_a_server(guard, guard.protect()(tool))


async def decorated(guard, tool):
    with guard.as_caller(INTERN):
        await guard.protect()(tool)()


async def in_call(guard, tool):
    await guard.call("tidy", {}, lambda arguments: tool(), caller=INTERN)


@pytest.mark.parametrize("outer", [on_a_server, decorated_on_a_server, decorated, in_call])
@pytest.mark.parametrize("inner", [by_authorize, by_call, by_client])
async def test_it_is_the_tools_caller_with_its_scopes(guard, events, outer, inner):
    guard.unless("caller.scopes", "contains", "read").tools("destroy").require_confirm()
    guard.when("caller.name", "eq", "intern").tools("destroy").quota(1, "day")

    async def tidy() -> None:
        for _ in range(2):
            await inner(guard)

    await outer(guard, tidy)
    said = [(event["caller"], event["code"]) for event in events[:2]]
    assert said == [("intern", "allowed"), ("intern", "rate_limited")]


@pytest.mark.parametrize("outer", [on_a_server, decorated_on_a_server])
@pytest.mark.parametrize("inner", [by_authorize, by_call, by_client])
async def test_the_program_can_name_another(guard, events, outer, inner):
    async def tidy() -> None:
        await inner(guard, "janitor")

    await outer(guard, tidy)
    assert [event["caller"] for event in events] == ["janitor", "intern"]


@pytest.mark.parametrize("outer", [on_a_server, decorated_on_a_server, decorated, in_call])
@pytest.mark.parametrize("inner", [by_authorize, by_client])
async def test_it_can_do_so_with_as_caller(guard, events, outer, inner):
    async def tidy() -> None:
        with guard.as_caller("janitor"):
            await inner(guard)

    await outer(guard, tidy)
    assert [event["caller"] for event in events] == ["janitor", "intern"]


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("inner", [by_authorize, by_call, by_client])
async def test_a_token_names_it(guard, events, inner, is_wrapped):
    server = peers.server_with_auth()
    guard.when("caller.name", "eq", "client:intern").tools("destroy").deny()

    @server.tool()
    async def tidy() -> None:
        await inner(guard)

    async with (
        peers.serve(guard.wrap(server) if is_wrapped else server) as url,
        peers.connect_http(url, token="intern") as peer,
    ):
        await peer.call("tidy")
    assert (events[0]["caller"], events[0]["code"]) == ("client:intern", "denied")
