"""The SDK's server and FastMCP's, for tests that hold for both."""

import pytest

import peers


def fastmcp_server(name):
    return pytest.importorskip("fastmcp").FastMCP(name)


each_make = pytest.mark.parametrize("make", [peers.Server, fastmcp_server])


def opened(server, *args, **options):
    """The SDK's client, connected to either."""
    is_fastmcp = type(server).__module__.startswith("fastmcp")
    return peers.connect(server._mcp_server if is_fastmcp else server, *args, **options)
