"""The tools that `scan` and `lint` look at: a server's, saved ones, or those of a whole host."""

import asyncio
import functools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click

from .._advisor.items import Offered, OfferedByServer
from .._files.tool_lists import WireTool, wire_tools
from .._gateway.target import GatewayError, Target, describe
from .._text import printable
from .output import echo
from .saved import read_saved, tools_option
from .source import with_source


@dataclass
class Listing:
    by_server: dict[str | None, list[WireTool]] = field(default_factory=dict)
    """Only the servers of a host have names."""
    is_whole: bool = True
    """False if an enabled server of the host could not be asked."""
    offered: OfferedByServer = field(default_factory=dict)
    """The resources and prompts of each server. A saved list does not have them."""

    @property
    def tools(self) -> list[WireTool]:
        return [tool for tools in self.by_server.values() for tool in tools]

    def add(self, server: str | None, tools: Iterable[WireTool], offered: Offered) -> None:
        """Two projects in one file may each have an entry of this name, often for one server."""
        known = self.by_server.setdefault(server, [])
        known += [tool for tool in tools if tool not in known]
        self.offered[server] = self.offered.get(server, Offered()) | offered


@dataclass(frozen=True)
class Servers:
    """What the command line names. It has at most one of a target, saved lists and a host."""

    target: Target
    saved: tuple[Path, ...]
    host: Path | None

    @property
    def is_one_server(self) -> bool:
        return bool(self.target.url or self.target.command)

    def __bool__(self) -> bool:
        return self.is_one_server or bool(self.saved or self.host)

    def list_tools(self) -> Listing:
        if self.host:
            return _of_host(self.host, self.target.timeout)
        if self.saved:
            return Listing({None: read_saved(self.saved)})
        tools, offered = _fetch(self.target)
        return Listing({None: tools}, offered={None: offered})


def with_servers(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that name a SOURCE, and pass it `servers`."""

    @tools_option
    @click.option("--host", type=Path, metavar="FILE", help="Each server in a host's file.")
    @with_source
    @functools.wraps(function)
    def parse(source: Target, lists: tuple[Path, ...], host: Path | None, **options: Any) -> None:
        if source.command and (word := source.command[0]).lower().endswith((".json", ".toml")):
            cure = f"for a saved tool list, write --tools {word}; for a host's file, --host {word}"
            raise click.UsageError(printable(cure))
        servers = Servers(source, lists, host)
        if servers.is_one_server + bool(lists) + bool(host) > 1:
            raise click.UsageError("give only one of --tools, --host, --url and -- COMMAND")
        function(servers=servers, **options)

    return parse


def _fetch(target: Target) -> tuple[list[WireTool], Offered]:
    """Raises GatewayError."""
    try:
        tools, others = asyncio.run(target.fetch())
        return wire_tools(tools), Offered(*others)
    except (OSError, ValueError, RecursionError) as error:
        raise GatewayError(target.safe(f"the server: {describe(error)}")) from None


def _of_host(path: Path, timeout: float) -> Listing:
    from .._gateway.hosts.entry import EntryError
    from .._gateway.hosts.file import HostFile
    from .._gateway.hosts.launch import target_of
    from .._gateway.hosts.wrapping import server_name

    file, listing = HostFile(path), Listing()
    for entry in file.entries:
        if not entry.is_enabled:
            echo(f"Not scanned: {entry}: it is disabled.", err=True)
            continue
        try:
            listing.add(server_name(entry), *_fetch(target_of(entry, file, timeout)))
        except (EntryError, GatewayError) as error:
            echo(f"Not scanned: {entry}: {str(error).rstrip('.')}.", err=True)
            listing.is_whole = False
    return listing
