"""What the gateway adds to a call and to a start, beside a direct connection to the same server."""

import contextlib
import functools
import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from unittest import mock

from mcp import Client, StdioServerParameters, stdio_client

from .results import Table
from .timing import PLENTY, Contender, alone, check, interleave, verify

_SERVER = [sys.executable, str(Path(__file__).with_name("gateway_server.py"))]
_GATEWAY = [sys.executable, "-c", "from mcpguard._cli import main; main()", "gateway"]
_DIRECT, _STDIO, _PORT = "Direct", "Through the gateway", "Through the gateway, with `--port`"
_STARTS = 7

Target = str | list[str]
"""A URL, or a command."""


async def gateway() -> list[Table]:
    """A call and a start through the gateway, beside a direct connection."""
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.dict(os.environ, HOME=folder),  # where the gateway keeps its counts
        _serving(_SERVER) as url,
    ):
        guarded = functools.partial(_command, Path(folder))
        for source in ["--name", "stdio", "--", *_SERVER], ["--name", "url", "--url", url]:
            async with _connected([*guarded(3), *source]) as contender:
                await verify(_STDIO, contender)
        on_stdio = {_DIRECT: _SERVER, _STDIO: [*guarded(PLENTY), "--", *_SERVER]}
        to_url = [*guarded(PLENTY), "--url", url]
        with _serving([*to_url, "--port"]) as port:
            return [
                await _calls("A call to a stdio server: wall clock", on_stdio),
                await _calls(
                    "A call to an HTTP server: wall clock",
                    {_DIRECT: url, _STDIO: to_url, _PORT: port},
                ),
                await _starts("From start to the first list: wall clock", on_stdio),
            ]


def _command(folder: Path, amount: int) -> list[str]:
    at_least_100 = {"conditions": [{"path": "args.vmid", "op": "gte", "value": 100}]}
    rules = {"require": [at_least_100], "confirm": True, "rate_limit": f"{amount}/minute"}
    path = folder / f"{amount}.json"
    path.write_text(json.dumps({"version": "1", "default": "deny", "tools": {"snapshot": rules}}))
    return [*_GATEWAY, str(path)]


async def _calls(title: str, targets: dict[str, Target]) -> Table:
    async with contextlib.AsyncExitStack() as stack:
        batches = {}
        for name, target in targets.items():
            contender = await stack.enter_async_context(_connected(target))
            batches[name] = alone(contender, time.perf_counter)
            await batches[name](20)
        return Table(title, await interleave(batches, calls=20))


async def _starts(title: str, targets: dict[str, Target]) -> Table:
    samples: dict[str, list[float]] = {name: [] for name in targets}
    for _ in range(_STARTS):
        for name, target in targets.items():
            started = time.perf_counter()
            async with _client(target) as client:
                check((await client.list_tools()).tools, "no tool was listed")
                samples[name].append((time.perf_counter() - started) * 1e6)
    return Table(title, {name: statistics.median(costs) for name, costs in samples.items()})


@contextlib.asynccontextmanager
async def _client(target: Target) -> AsyncIterator[Client]:
    with open(os.devnull, "w") as quiet:
        transport = target
        if isinstance(target, list):
            server = StdioServerParameters(command=target[0], args=target[1:], env=dict(os.environ))
            transport = stdio_client(server, quiet)
        async with Client(transport) as client:
            yield client


@contextlib.asynccontextmanager
async def _connected(target: Target) -> AsyncIterator[Contender]:
    async with _client(target) as client:
        arguments = {"vmid": 200, "confirm": True}
        yield Contender(lambda _: client.call_tool("snapshot", arguments), lambda r: not r.is_error)


@contextlib.contextmanager
def _serving(command: list[str]) -> Iterator[str]:
    """Runs a command that takes a port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = free.getsockname()
    with subprocess.Popen([*command, str(address[1])], stderr=subprocess.DEVNULL) as process:
        try:
            while not _is_listening(address):
                check(process.poll() is None, "a server did not start")
                time.sleep(0.05)
            yield f"http://127.0.0.1:{address[1]}/mcp"
        finally:
            process.terminate()


def _is_listening(address: tuple[str, int]) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(address) == 0
