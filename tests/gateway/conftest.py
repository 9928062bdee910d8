import asyncio
import contextlib
import threading

import pytest

from gateway import scripted_server
from gateway.hosts import HttpHost, eventually, gateway, gateway_on_port
from mcpguard import Guard
from mcpguard._gateway.judge import Judge
from mcpguard._gateway.port import PortFront
from mcpguard._gateway.relay import Setup
from mcpguard._gateway.target import Target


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


@pytest.fixture
def port():
    """Serves a policy on a port from a thread of this process, which is quicker than a command.
    Gives the URL."""
    with contextlib.ExitStack() as stack:

        def serve(path, *, url=None, command=(), said=None):
            said = [] if said is None else said
            target = Target(url, tuple(command))
            judge = Judge(Guard.from_file(path), None, None, target)
            front = PortFront(Setup(judge, target, said.append), list, 0)
            loop = asyncio.new_event_loop()
            serving = loop.create_task(front.serve())

            def run():
                with contextlib.closing(loop), contextlib.suppress(asyncio.CancelledError):
                    try:
                        loop.run_until_complete(serving)
                    finally:
                        loop.run_until_complete(loop.shutdown_asyncgens())

            thread = threading.Thread(target=run)
            thread.start()
            stack.callback(thread.join)
            stack.callback(loop.call_soon_threadsafe, serving.cancel)
            eventually(lambda: said or serving.done())
            return said[0].split()[-1]

        yield serve
