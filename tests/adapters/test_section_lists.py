"""Each caller gets a list of its own, which agrees with its calls, on real clients and servers."""

import asyncio
import itertools
import sys

import pytest

import peers
from adapters.server_kinds import each_make, fastmcp_server, opened
from adapters.test_hidden import Region, post
from mcpguard import Caller, Guard
from peers import connect_http, each_era, each_side, lab, serve
from section_helpers import ADMIN, WRITER, has, on, with_sections
from support import needs_mcp2

CALLERS = {"ann": ADMIN, "bob": WRITER}


def admins_destroy(**options):
    top = {"tools": {"status": {}}}
    return with_sections({"when": [has("admin")], "tools": {"destroy": {}}}, top=top, **options)


def by_header(context):
    return CALLERS[context.request.headers["x-user"]]


class Grants:
    """Verifies a token by looking up its scopes, which may change."""

    def __init__(self, **scopes):
        self.scopes = scopes

    async def verify_token(self, token):
        return peers.Token(token=token, client_id="app", scopes=self.scopes[token], claims=None)


def server_with(grants, **options):
    auth = peers.AuthSettings(issuer_url="https://id.example", resource_server_url=None)
    return peers.Server("lab", token_verifier=grants, auth=auth, **options)


@each_era
@each_make
async def test_two_callers_on_one_server(make, era):
    server, ran = lab(make("lab"))
    async with (
        serve(admins_destroy().wrap(server, caller=by_header)) as url,
        connect_http(url, era, headers={"x-user": "ann"}) as admin,
        connect_http(url, era, headers={"x-user": "bob"}) as writer,
        connect_http(url, era, headers={"x-user": "nobody"}) as stranger,
    ):
        for _ in range(2):
            assert set(await admin.tools()) == {"status", "destroy"}
            assert set(await writer.tools()) == {"status"}
            assert "destroy" not in await stranger.tools()
        assert await admin.code("destroy", vmid=1) == "ok"
        assert await writer.code("destroy", vmid=2) == "denied"
        assert await stranger.code("destroy", vmid=3) == "guard_error"
    assert ran == [("destroy", 1)]


@each_era
@pytest.mark.parametrize("form", ["wrap", "decorator"])
async def test_a_token_that_loses_a_scope_on_an_open_session(era, form):
    grants, guard = Grants(ann=["admin"]), Guard(default="deny")
    server = server_with(grants)

    @server.tool()
    @guard.when("caller.scopes", "contains", "admin").allow()
    async def destroy() -> str:
        return "gone"

    if form == "wrap":
        guard.wrap(server)
    async with serve(server) as url, connect_http(url, era, token="ann") as peer:
        assert set(await peer.tools()) == {"destroy"}
        assert peers.text(await peer.call("destroy")) == "gone"
        grants.scopes["ann"] = ["read"]
        assert "No such tool" in peers.text(await peer.call("destroy"))
        assert set(await peer.tools()) == (set() if form == "wrap" else {"destroy"})


@needs_mcp2
async def test_a_list_is_private_whatever_the_server_hints():
    from mcp.server.caching import CacheHint

    hints = {"tools/list": CacheHint(ttl_ms=60_000, scope="public")}
    server, _ = lab(server_with(Grants(ann=["admin"]), cache_hints=hints))
    async with serve(admins_destroy().wrap(server)) as url, connect_http(url, token="ann") as peer:
        listing = peers.wire(await peer.client.list_tools())
    assert (listing["cacheScope"], len(listing["tools"])) == ("private", 2)


@each_era
async def test_one_client_for_several_callers(era):
    server, ran = lab()
    guard = admins_destroy()
    async with peers.guarded(guard, server, "client", era, wrap={"caller": WRITER}) as peer:
        for _ in range(2):
            assert set(await peer.tools()) == {"status"}
            assert await peer.code("destroy", vmid=1) == "denied"
            with guard.as_caller(ADMIN):
                assert set(await peer.tools()) == {"status", "destroy"}
                assert await peer.code("destroy", vmid=2) == "ok"
    assert ran == [("destroy", 2)] * 2


@each_side
async def test_a_server_has_the_name_that_it_is_given_and_not_its_own(side):
    events = []
    section = {"when": [on("server", "eq", "prod")], "hide": ["destroy"]}
    guard = with_sections(section, default="allow", audit=events.append)
    for name, own, expected in ("prod", "lab", "denied"), ("lab", "prod", "ok"):
        server, _ = lab(peers.Server(own))
        async with peers.guarded(guard, server, side, wrap={"server": name}) as peer:
            assert ("destroy" in await peer.tools()) == (expected == "ok")
            assert await peer.code("destroy", vmid=1) == expected
    assert [event["server"] for event in events] == ["prod", "lab"]


@each_side
async def test_a_flag_is_offered_only_to_those_who_may_need_it(side):
    guard = Guard()
    guard.unless("caller.scopes", "contains", "admin").tools("reboot").require_confirm()
    for caller, needs_it in (ADMIN, False), (WRITER, True):
        async with peers.guarded(guard, lab()[0], side, wrap={"caller": caller}) as peer:
            assert ("confirm" in (await peer.tools())["reboot"]["properties"]) == needs_it
            assert (await peer.code("reboot", vmid=1) == "ok") != needs_it


@needs_mcp2
async def test_a_yes_is_no_good_once_the_scope_is_gone():
    grants, guard = Grants(ann=["admin"]), admins_destroy()
    guard.tools("destroy").require_approval()
    server, ran = lab(server_with(grants))
    options = {"token": "ann", "elicitation_callback": peers.person()}
    async with serve(guard.wrap(server)) as url, connect_http(url, **options) as peer:
        asked = await peer.round("destroy", {"vmid": 1})
        grants.scopes["ann"] = []
        yes = {"action": "accept", "content": {"approve": True}}
        answers = dict.fromkeys(asked["inputRequests"], yes)
        result = await peer.round("destroy", {"vmid": 1}, asked["requestState"], answers)
    assert (peers.code(result), ran) == ("denied", [])


@each_make
async def test_callers_at_the_same_time_keep_their_own_facts(make):
    async def slowly(context):
        await asyncio.sleep(0)
        return by_header(context)

    server, ran = lab(make("lab"))
    async with (
        serve(admins_destroy().wrap(server, caller=slowly)) as url,
        connect_http(url, headers={"x-user": "ann"}) as admin,
        connect_http(url, headers={"x-user": "bob"}) as writer,
    ):
        calls = [who.call("destroy", vmid=n) for n, who in [(1, admin), (2, writer)] * 10]
        await asyncio.gather(*calls)
    assert ran == [("destroy", 1)] * 10


@each_side
async def test_shadow_mode_lists_and_runs_everything(side):
    events = []
    guard = admins_destroy(shadow=True, audit=events.append)
    async with peers.guarded(guard, lab()[0], side, wrap={"caller": WRITER}) as peer:
        assert len(await peer.tools()) == 4
        assert await peer.code("destroy", vmid=1) == "ok"
    assert [event["code"] for event in events] == ["denied"]


@each_make
async def test_a_section_reads_what_the_server_makes_of_the_arguments(make):
    server, ran, guard = make("s"), [], Guard()

    @server.tool()
    @guard.when("args.force", "eq", True).deny()
    async def stop(force: bool = True) -> None:
        ran.append(force)

    async with opened(guard.wrap(server)) as peer:
        assert await peer.code("stop") == "denied"
        assert await peer.code("stop", force="yes") == "invalid_arguments"
        assert await peer.code("stop", force=False) == "ok"
    assert ran == [False]


@each_make
async def test_the_same_call_is_counted_once_by_all_its_arguments(make):
    server, guard = make("s"), Guard()

    @server.tool()
    @guard.quota(2, "hour", per="args")
    async def stop(vmid: int, force: bool = False) -> None: ...

    async with opened(guard.wrap(server)) as peer:
        verdicts = [await peer.code("stop", vmid=vmid) for vmid in (1, 1, 1, "1", 2)]
    assert verdicts == ["ok", "ok", "rate_limited", "rate_limited", "ok"]


@pytest.mark.parametrize(("caller", "expected"), [(ADMIN, "ok"), (WRITER, "denied")])
async def test_a_mounted_tool_and_a_tool_that_calls_it(caller, expected):
    parent, (child, ran) = fastmcp_server("parent"), lab(fastmcp_server("child"))
    parent.mount(child, namespace="pve")

    @child.tool()
    async def clean_up() -> None:
        await child.call_tool("destroy", {"vmid": 2})

    guard = Guard()
    others = guard.unless("caller.scopes", "contains", "admin").when("server", "eq", "prod")
    others.tools("pve_destroy").hide()
    async with opened(guard.wrap(parent, caller=caller, server="prod")) as peer:
        assert ("pve_destroy" in await peer.tools()) == (expected == "ok")
        assert await peer.code("pve_destroy", vmid=1) == expected
        await peer.call("pve_clean_up")
    assert ran == ([("destroy", 1), ("destroy", 2)] if expected == "ok" else [])


async def test_fastmcps_cache_serves_nobody_the_list_of_another():
    server, _ = lab(fastmcp_server("lab"))
    from fastmcp.server.middleware.caching import ResponseCachingMiddleware

    server.add_middleware(ResponseCachingMiddleware())
    callers = [ADMIN]
    async with opened(admins_destroy().wrap(server, caller=lambda _: callers[-1])) as peer:
        assert set(await peer.tools()) == {"status", "destroy"}
        assert await peer.code("destroy", vmid=1) == "ok"
        callers.append(WRITER)
        assert set(await peer.tools()) == {"status"}
        assert await peer.code("destroy", vmid=1) == "denied"


@pytest.mark.parametrize("caller", [ADMIN, WRITER])
async def test_fastmcps_search_finds_only_the_callers_tools(caller):
    server, ran = lab(fastmcp_server("lab"))
    from fastmcp.server.transforms.search import RegexSearchTransform

    server.add_transform(RegexSearchTransform())
    guard = admins_destroy()
    guard.tools("search_tools", "call_tool").allow()
    async with opened(guard.wrap(server, caller=lambda _: caller)) as peer:
        found = peers.text(await peer.call("search_tools", pattern="destroy|status"))
        await peer.call("call_tool", name="destroy", arguments={"vmid": 1})
    assert "status" in found
    assert ("destroy" in found) == bool(ran) == (caller is ADMIN)


async def deploy(region: Region) -> None: ...


async def assert_headers_tell_only_the_admin(url, admin, other, checked=True):
    for headers in {}, {"Mcp-Param-Region": "us"}, {"Mcp-Param-Region": "eu"}:
        assert await post(url, "deploy", other | headers) == await post(
            url, "absent", other | headers
        )
    if checked:
        assert (await post(url, "deploy", admin | {"Mcp-Param-Region": "us"}))[0] == 400


@needs_mcp2
async def test_the_check_of_headers_goes_by_the_token():
    server, guard = server_with(Grants(ann=["admin"], bob=[])), Guard(default="deny")
    server.tool()(deploy)
    guard.when("caller.scopes", "contains", "admin").tools("deploy").allow()
    async with serve(guard.wrap(server)) as url:
        tokens = [{"Authorization": f"Bearer {name}"} for name in CALLERS]
        await assert_headers_tell_only_the_admin(url, *tokens)


@needs_mcp2
@each_make
@pytest.mark.parametrize("late", [False, True])
async def test_the_check_of_headers_where_a_function_names_the_caller(make, late):
    def add_rule():
        guard.when("caller.claims.guest", "exists").tools("deploy").hide()

    def by_role(context):
        return Caller("eve", claims={context.request.headers["x-role"]: True})

    server, guard = make("s"), Guard(default="deny")
    server.tool()(deploy)
    guard.tools("deploy").allow()
    if not late:
        add_rule()
    guard.wrap(server, caller=by_role)
    if late:
        add_rule()
    async with serve(server) as url:
        roles = {"x-role": "admin"}, {"x-role": "guest"}
        await assert_headers_tell_only_the_admin(url, *roles, checked=not late)


@peers.each_side
async def test_a_list_takes_work_in_proportion_to_the_tools_and_sections(side):
    async def functions_called(size):
        guard, count = Guard(), itertools.count()
        for number in range(size):
            section = guard.when("caller.name", "eq", f"user{number}")
            section.all_tools.quota(number + 1, "day").require_confirm()
        server = peers.lowlevel_server([[f"tool{number}" for number in range(size)]], None)
        async with peers.guarded(guard, server, side, wrap={"caller": "user1"}) as peer:
            sys.setprofile(lambda *_: next(count))
            try:
                assert len(await peer.tools()) == size
            finally:
                sys.setprofile(None)
        return next(count)

    await functions_called(2)  # what is done once in a process
    assert await functions_called(200) < 12 * await functions_called(20)
