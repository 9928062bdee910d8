"""A private name of another library may move. Then `wrap` must fail, and not some later call."""

import ast
import importlib
import re

import pytest

import peers
from adapters.server_kinds import fastmcp_server
from mcpguard import Guard
from peers import connect
from support import MCP2, ROOT, needs_mcp2

SOURCES = sorted((ROOT / "src/mcpguard/_adapters").rglob("*.py"))
PRIVATE = re.compile(r"_[a-z]\w*")
PROVIDERS = "fastmcp.server.providers"
NOT_PRIVATE = {
    "_getframe",
    "_replace",
    "_meta",
    "_make",
}  # a key of the protocol, and a documented method of named tuples


def rename(monkeypatch, kind, name):
    """As a later version of the class would, if it called the attribute something else."""
    for base in kind.__mro__[:-1]:
        if name in vars(base):
            monkeypatch.delattr(base, name)
        if name in getattr(base, "__annotations__", ()):
            monkeypatch.delitem(base.__annotations__, name)
        init = vars(base).get("__init__")
        if hasattr(init, "__code__"):
            names = tuple("renamed" if old == name else old for old in init.__code__.co_names)
            monkeypatch.setattr(init, "__code__", init.__code__.replace(co_names=names))


@pytest.mark.parametrize("name", ["_tool_manager", "_lowlevel_server" if MCP2 else "_mcp_server"])
def test_one_of_a_server(name):
    delattr(server := peers.Server("s"), name)
    with pytest.raises(TypeError, match=f"has no '{name}"):
        Guard().wrap(server)


@pytest.mark.parametrize("name", ["_message_handler", *(["_dispatcher"] if MCP2 else [])])
async def test_one_of_a_session(name, monkeypatch):
    async with connect(peers.Server("s")) as peer:
        with monkeypatch.context() as patch, pytest.raises(TypeError, match=f"has no '{name}"):
            patch.delattr(peer.session, name)
            Guard().wrap(peer.session)


@pytest.mark.parametrize(
    ("make", "home", "name"),
    [
        (peers.Server, "peers:Context", "_request_context"),
        pytest.param(
            peers.Server, "mcp.server.session:ServerSession", "_connection", marks=needs_mcp2
        ),
        (fastmcp_server, "fastmcp.server.dependencies:FastMCPRequestContext", "_srctx"),
        (fastmcp_server, f"{PROVIDERS}.wrapped_provider:_WrappedProvider", "_inner"),
        (
            fastmcp_server,
            f"{PROVIDERS}.fastmcp_provider:FastMCPProviderTool",
            "_server",
        ),
    ],
)
def test_one_of_an_object_that_only_a_call_will_bring(make, home, name, monkeypatch):
    server, (module, kind) = make("s"), home.split(":")
    rename(monkeypatch, getattr(importlib.import_module(module), kind), name)
    with pytest.raises(TypeError, match=f"has no '{name}'"):
        Guard().wrap(server)


def texts(node):
    constants = (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))
    return [text for text in constants if isinstance(text, str)]


def test_every_private_name_that_an_adapter_uses_is_checked_at_wrap():
    used, checked = {}, set(NOT_PRIVATE)
    for source in SOURCES:
        tree = ast.parse(source.read_text())
        names = texts(tree)  # for getattr and vars
        for node in ast.walk(tree):
            if isinstance(node, ast.Attribute) and ast.unparse(node.value) not in ("self", "cls"):
                names.append(node.attr)
            elif isinstance(node, ast.Call) and ast.unparse(node.func) in ("need", "need_later"):
                checked.update(step for path in texts(node.args[1]) for step in path.split("."))
            elif isinstance(node, ast.Call) and ast.unparse(node.func) == "extend":
                checked.update(keyword.arg for keyword in node.keywords)
        used |= {name: source.name for name in names if PRIVATE.fullmatch(name)}
    assert {"_connection", "_tool_manager", "_inner"} <= used.keys()
    assert {name: file for name, file in used.items() if name not in checked} == {}
