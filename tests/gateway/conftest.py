import contextlib

import pytest

from gateway import scripted_server
from gateway.hosts import HttpHost, gateway, gateway_on_port


@pytest.fixture
def server_log(tmp_path):
    """Where the scripted server writes down what it gets."""
    return tmp_path / "server_log"


@pytest.fixture
def through(server_log):
    """Connects a raw host to the scripted server through a gateway, by one of `WAYS`."""
    with contextlib.ExitStack() as stack:

        def connect(way, *args, behaviour="both", **http_options):
            if way == "stdio":
                command = scripted_server.command(server_log, behaviour)
                return stack.enter_context(gateway(*args, "--", *command))
            server = stack.enter_context(
                scripted_server.over_http(server_log, behaviour, **http_options)
            )
            if way == "url":
                host = stack.enter_context(gateway(*args, "--url", server.url))
            else:
                host = HttpHost(stack.enter_context(gateway_on_port(*args, "--url", server.url)))
                server_log.unlink()  # it has asked whether the server is there
            host.server = server
            return host

        yield connect
