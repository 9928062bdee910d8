"""Sign-in to a real OAuth server on loopback."""

import concurrent.futures
import json
import socket
import stat
import threading
import webbrowser
from pathlib import Path

import httpx2
import pytest
import uvicorn
from mcp.server.auth.provider import AccessToken, AuthorizationCode, RefreshToken
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.shared.auth import OAuthToken
from starlette.responses import JSONResponse

import peers
from gateway import upstream
from gateway.hosts import HttpHost, call, eventually, gateway, verdict
from support import MCP2

pytestmark = pytest.mark.filterwarnings("ignore:`AuthSettings.validate_token_resource`")


class Authority:
    """The records behind the SDK's authorization server. Each refresh token works once."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.issued, self.declines, self.is_down, self.asks_late = 0, False, False, False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        fields = params.model_dump(exclude={"state", "scopes"})
        self.codes["c"] = AuthorizationCode(
            code="c", client_id=client.client_id, scopes=[], expires_at=2**40, **fields
        )
        answer = "error=access_denied" if self.declines else "code=c"
        return f"{params.redirect_uri}?{answer}&state={params.state}"

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def load_refresh_token(self, client, token):
        assert not self.is_down
        return self.refresh.pop(token, None)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def exchange_authorization_code(self, client, *_):
        self.issued += 1
        access, refresh = f"SECRET-access-{self.issued}", f"SECRET-refresh-{self.issued}"
        self.access = {access: AccessToken(token=access, client_id=client.client_id, scopes=[])}
        self.refresh = {refresh: RefreshToken(token=refresh, client_id=client.client_id, scopes=[])}
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3_600)

    exchange_refresh_token = exchange_authorization_code


@pytest.fixture
def authority(monkeypatch, tmp_path):
    """It has the `url` of the server that it protects. The user agrees to whatever is opened."""
    for variable in "HOME", "USERPROFILE":
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr(webbrowser, "open", browse)
    authority = Authority()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
        authority.url = f"{origin}/mcp"
        settings = AuthSettings(
            issuer_url=origin,
            resource_server_url=authority.url,
            client_registration_options=ClientRegistrationOptions(enabled=True),
        )
        options = {} if MCP2 else {"json_response": True}
        server = peers.Server("lab", auth_server_provider=authority, auth=settings, **options)

        @server.tool()
        def get_a() -> str:
            return f"your token is {next(iter(authority.access))}"

        protected = server.streamable_http_app()

        async def app(scope, receive, send):
            is_open = authority.asks_late and scope.get("path") == "/mcp"
            await (JSONResponse({}) if is_open else protected)(scope, receive, send)

        config = uvicorn.Config(app, log_config=None, ws="none")
        web_server = uvicorn.Server(config)
        thread = threading.Thread(target=web_server.run, args=[[listener]])
        thread.start()
        eventually(lambda: web_server.started)
        yield authority
        web_server.should_exit = True
        thread.join()


def browse(address):
    with httpx2.Client(trust_env=False) as browser:
        callback = browser.get(address).next_request.url
        assert browser.get(callback.copy_set_param("state", "forged")).status_code == 404
        browser.get(callback)


def token_file():
    (path,) = (Path.home() / ".mcpguard/tokens").glob("*.json")
    return path


def test_a_sign_in_serves_that_server_and_no_other(run, authority, policy, caplog):
    refused = run("scan", "--url", authority.url)
    assert refused.exit_code == 2 and f"mcpguard login {authority.url}" in refused.stderr
    assert not (Path.home() / ".mcpguard").exists()

    signed_in = run("login", authority.url)
    assert signed_in.exit_code == 0 and "/authorize?" in signed_in.stderr
    assert json.loads(token_file().read_text())["version"] == 1
    private = token_file(), *token_file().parents[:2]
    assert [stat.S_IMODE(path.stat().st_mode) for path in private] == [0o600, 0o700, 0o700]

    scanned = run("scan", "--url", authority.url)
    assert "get_a" in scanned.stdout
    assert run("lint", policy({"get_a": {}}), "--url", authority.url).exit_code == 0
    assert "mcpguard login" in run("scan", "--url", f"{authority.url}?tenant=other").stderr
    with upstream.over_http() as (other, seen):
        assert run("scan", "--url", other).exit_code == 0
    assert set(seen) == {None}
    assert "SECRET" not in signed_in.output + scanned.output + caplog.text


@pytest.mark.parametrize("known", [False, True], ids=["refused", "expired"])
def test_a_token_is_refreshed(run, authority, known):
    run("login", authority.url)
    for issued in 2, 3:
        if known:
            saved = json.loads(token_file().read_text())
            token_file().write_text(json.dumps({**saved, "expires_at": 1}))
        else:
            authority.access.clear()
        assert run("scan", "--url", authority.url).exit_code == 0
        assert authority.issued == issued


def test_an_outage_of_the_authority_does_not_end_the_sign_in(run, authority):
    run("login", authority.url)
    authority.access, authority.is_down = {}, True
    assert "could not be refreshed: HTTP 500" in run("scan", "--url", authority.url).stderr
    authority.is_down = False
    assert run("scan", "--url", authority.url).exit_code == 0


@pytest.mark.slow
def test_two_gateways_refresh_once(run, authority, policy):
    run("login", authority.url)
    flags = policy({"get_a": {}}), "--url", authority.url
    with gateway(*flags) as first, gateway(*flags) as second:
        first.open(), second.open()
        authority.access.clear()
        with concurrent.futures.ThreadPoolExecutor() as pool:
            answers = list(pool.map(lambda host: host.ask(call(1)), (first, second)))
        assert [verdict(answer) for answer in answers] == ["ran", "ran"]
        assert authority.issued == 2
        assert "SECRET" not in f"{answers}{first.said()}{second.said()}"


def test_a_revoked_sign_in_asks_for_another_which_a_running_gateway_takes_up(
    run, authority, policy, port
):
    run("login", authority.url)
    said = []
    host = HttpHost(port(policy({"get_a": {}}), url=authority.url, said=said))
    host.open()
    authority.access, authority.refresh = {}, {}
    refused = host.ask(call(1))
    assert f"mcpguard login {authority.url}" in refused["error"]["message"]
    assert "SECRET" not in token_file().read_text()
    run("login", authority.url)
    answer = host.ask(call(2))
    assert answer["result"]["content"][0]["text"] == "your token is [masked]"
    assert "SECRET" not in f"{refused}{answer}{said}"


def test_a_server_that_asks_only_when_a_tool_is_called(run, authority):
    authority.asks_late = True
    assert "Signed in" in run("login", authority.url).stderr and authority.issued == 1


def test_a_user_who_declines(run, authority):
    authority.declines = True
    declined = run("login", authority.url)
    assert declined.exit_code == 2 and "access_denied" in declined.stderr
    assert not (Path.home() / ".mcpguard").exists()


@pytest.mark.parametrize("text", ['{"version": 2}', "{", "[]"])
def test_a_token_file_that_cannot_be_read(run, authority, text):
    run("login", authority.url)
    token_file().write_text(text)
    refused = run("scan", "--url", authority.url)
    assert refused.exit_code == 2 and "mcpguard login" in refused.stderr
    assert (
        run("login", authority.url).exit_code == run("scan", "--url", authority.url).exit_code == 0
    )


def test_servers_that_cannot_be_signed_in_to(run):
    with upstream.over_http() as (url, _):
        assert "asks for no sign-in" in run("login", url).stderr
    with upstream.over_http("locked") as (url, _):
        assert run("login", url).exit_code == 2
    assert "needs https" in run("login", "http://lab.invalid/mcp").stderr
