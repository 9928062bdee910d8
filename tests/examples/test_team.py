"""The team's policy, behind real bearer tokens, on the SDK's server and on FastMCP."""

import contextlib
import runpy
import subprocess
import sys
from datetime import datetime

import pytest

import peers
from mcpguard import Guard
from peers import connect_http, each_era, serve
from support import ROOT, needs_mcp2
from team import machines, tokens

TEAM = ROOT / "examples/team"
SECRET = "0123456789abcdef" * 2
MONDAY_NOON, SUNDAY_NOON = "2026-07-06T12:00+02:00", "2026-07-05T12:00+02:00"
READS = {"list_vms", "get_vm"}


def on_the_sdk():
    auth = peers.AuthSettings(issuer_url=tokens.ISSUER, resource_server_url=None)
    return peers.Server("team", token_verifier=tokens.Verifier(SECRET), auth=auth)


def on_fastmcp():
    fastmcp = pytest.importorskip("fastmcp")
    from fastmcp.server.auth.providers.jwt import JWTVerifier

    auth = JWTVerifier(
        public_key=SECRET, algorithm="HS256", issuer=tokens.ISSUER, audience=tokens.AUDIENCE
    )
    return fastmcp.FastMCP("team", auth=auth)


each_make = pytest.mark.parametrize("make", [on_the_sdk, on_fastmcp])


@contextlib.asynccontextmanager
async def team(make, era, moment=MONDAY_NOON):
    """Gives a function that connects one more person."""
    server = make()
    for tool in machines.TOOLS:
        server.tool()(tool)
    guard = Guard.from_file(TEAM / "policy.yaml", now=lambda: datetime.fromisoformat(moment))
    async with serve(guard.wrap(server)) as url, contextlib.AsyncExitStack() as stack:
        yield lambda *who: stack.enter_async_context(
            connect_http(url, era, token=tokens.issue(SECRET, *who))
        )


@each_era
@each_make
async def test_each_role_gets_its_own_list_and_only_its_own_tenant(make, era):
    async with team(make, era) as join:
        viewer, operator = await join("vi", "viewer", "acme"), await join("op", "operator", "acme")
        admin = await join("ad", "admin", "globex")
        assert set(await admin.tools()) == READS | {"reboot_vm", "delete_vm"}
        assert set(await operator.tools()) == READS | {"reboot_vm"}
        assert set(await viewer.tools()) == READS

        assert peers.text(await viewer.call("get_vm", tenant="acme", vmid=101)) == "web is running"
        assert await viewer.code("reboot_vm", tenant="acme", vmid=101) == "denied"
        assert await operator.code("delete_vm", tenant="acme", vmid=101) == "denied"
        assert await viewer.code("list_vms", tenant="globex") == "invalid_arguments"
        assert await admin.code("delete_vm", tenant="acme", vmid=101) == "invalid_arguments"
        assert await admin.code("delete_vm", tenant="globex", vmid=101) == "error"


@each_era
@each_make
async def test_each_caller_has_its_own_quota_and_each_tenant_its_own_budget(make, era):
    async with team(make, era) as join:
        ann, bob = await join("ann", "admin", "acme"), await join("bob", "admin", "acme")
        cy = await join("cy", "admin", "globex")
        reboots = [
            await who.code("reboot_vm", tenant="acme", vmid=101) for who in [ann] * 4 + [bob]
        ]
        assert reboots == ["ok", "ok", "ok", "rate_limited", "ok"]

        assert await ann.code("delete_vm", tenant="acme", vmid=101) == "ok"
        assert await bob.code("delete_vm", tenant="acme", vmid=102) == "rate_limited"
        assert await cy.code("delete_vm", tenant="globex", vmid=201) == "ok"


@each_make
async def test_on_a_sunday_only_admins_change_anything(make):
    async with team(make, peers.ERAS[0], SUNDAY_NOON) as join:
        operator, admin = await join("op", "operator", "acme"), await join("ad", "admin", "acme")
        assert "reboot_vm" in await operator.tools()
        refusal = await operator.call("reboot_vm", tenant="acme", vmid=101)
        assert "Monday to Friday" in peers.text(refusal)
        assert await admin.code("reboot_vm", tenant="acme", vmid=101) == "ok"


@pytest.mark.slow
@needs_mcp2
async def test_the_two_scripts_together(monkeypatch):
    monkeypatch.setenv("TEAM_SECRET", SECRET)
    monkeypatch.syspath_prepend(TEAM)
    command = [sys.executable, TEAM / "tokens.py", "ann", "viewer", "acme"]
    token = subprocess.check_output(command, text=True).strip()
    async with serve(runpy.run_path(TEAM / "server.py")["server"]) as url:
        async with connect_http(url, token=token) as viewer:
            assert set(await viewer.tools()) == READS
            assert (await viewer.call("list_vms", tenant="acme"))["isError"] is False

        forged = tokens.issue(SECRET[::-1], "ann", "admin", "acme")
        async with peers.httpx.AsyncClient(trust_env=False) as http:
            response = await http.post(url, headers={"Authorization": f"Bearer {forged}"})
        assert response.status_code == 401


async def test_lint_finds_nothing():
    server = peers.Server("team")
    for tool in machines.TOOLS:
        server.tool()(tool)
    assert Guard.from_file(TEAM / "policy.yaml").lint(await server.list_tools()) == []
