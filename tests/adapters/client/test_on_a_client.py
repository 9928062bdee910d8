"""What rules mean only on a connection: the list of tools, sessions, and remote paths."""

import contextlib
import sys

import pytest
from mcp import ClientSession, StdioServerParameters
from mcp.client.stdio import stdio_client

import peers
from mcpguard import Guard
from policies import guarded
from support import ROOT, needs_mcp2

pytestmark = needs_mcp2


@contextlib.asynccontextmanager
async def connected(guard):
    from mcp import Client
    from mcp.server import MCPServer

    server = MCPServer("test")

    @server.tool()
    async def t(a: str = "") -> str:
        return "ran"

    async with Client(server) as client:
        yield guard.wrap(client)


async def runs(client, **arguments):
    return not (await client.call_tool("t", arguments)).is_error


@pytest.mark.parametrize(
    ("rule", "listed"),
    [
        (("hide",), []),
        (("deny",), [["a"]]),
        (("require", "args.a", "eq", "x"), [["a"]]),
        (("require_confirm",), [["a", "confirm"]]),
    ],
)
async def test_what_stays_listed(rule, listed):
    async with connected(guarded(*rule)) as client:
        tools = (await client.list_tools()).tools
        assert [list(tool.input_schema["properties"]) for tool in tools] == listed
        assert not await runs(client)


@pytest.mark.parametrize("per", [None, "args.a"])
async def test_each_session_has_its_own_count(per):
    guard = guarded("quota", 1, "day", scope="session", per=per)
    async with connected(guard) as one, connected(guard) as two:
        assert [await runs(client, a="x") for client in (one, one, two)] == [True, False, True]


async def test_within_reads_the_path_as_the_server_would_and_follows_links(tmp_path):
    (tmp_path / "link").symlink_to("/")
    guard = Guard()
    guard.all_tools.require("args.a", "within", ["C:\\Data", tmp_path])
    inside = ["c:/data/x", "C:\\Data\\a\\..\\b", f"{tmp_path}/x"]
    outside = ["C:\\Data\\..\\x", "C:\\Database", "D:\\Data", "C:Data", "\\\\host\\Data"]
    outside.append(f"{tmp_path}/link/x")
    async with connected(guard) as client:
        assert [path for path in inside + outside if await runs(client, a=path)] == inside


FILE_SERVER = """
import pathlib, peers
server = peers.Server("files")
server.add_tool(lambda path: pathlib.Path(path).read_text(), name="read")
server.run()
"""


@pytest.mark.slow
async def test_a_link_leads_nowhere_through_a_server_on_stdio(tmp_path):
    for folder in "public", "keys":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "file").write_text(folder)
    (tmp_path / "public/link").symlink_to(tmp_path / "keys")
    confined, denying = Guard(), Guard()
    confined.tools("read").require("args.path", "within", str(tmp_path / "public"))
    denying.tools("read").deny_if("args.path", "within", str(tmp_path / "keys"))
    server = StdioServerParameters(
        command=sys.executable, args=["-c", FILE_SERVER], cwd=ROOT / "tests"
    )
    async with stdio_client(server) as streams, ClientSession(*streams) as session:
        await session.initialize()
        peer = peers.Peer(session)
        for guard, refused in (confined, "invalid_arguments"), (denying, "denied"):
            guard.wrap(session)
            assert peers.text(await peer.call("read", path=f"{tmp_path}/public/file")) == "public"
            assert await peer.code("read", path=f"{tmp_path}/public/link/file") == refused
