"""The server that a command names: a saved list, a URL or a command. A failure is one line."""

import asyncio
import contextlib
import functools
import ipaddress
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from .._advisor.catalog import read_tools
from .._files.tool_lists import load_tools
from .._text import MASK, printable
from .output import Failure
from .transports.messages import Listener, RpcError, Say, SchemaFor, Server, Unreachable
from .transports.process import Process
from .transports.visit import visiting

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*?) *", re.ASCII)


def _quiet(text: str) -> None:
    """For a session whose failure is reported in one line."""


@dataclass(frozen=True, repr=False)
class Source:
    file: Path | None = None
    url: str | None = None
    command: tuple[str, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = 30

    def __bool__(self) -> bool:
        return bool(self.file or self.url or self.command)

    @property
    def is_local(self) -> bool:
        return self.url is None or is_loopback(self.url)

    def tools(self) -> Any:
        """The whole tool list, in a form that `read_tools` is known to accept."""
        try:
            listing = load_tools(self.file) if self.file else asyncio.run(self.fetch())
            read_tools(listing)
        except (OSError, ValueError, RecursionError) as error:
            raise Failure(self.safe(f"{self.file or 'the server'}: {describe(error)}")) from None
        return listing

    async def fetch(self) -> list[object]:
        try:
            async with visiting(self.connect) as visit, asyncio.timeout(self.timeout):
                return await visit.tools()
        except (Unreachable, RpcError, TimeoutError) as error:
            raise self.unreachable(describe(error)) from None

    def connect(
        self, listener: Listener, say: Say = _quiet, schema_for: SchemaFor | None = None
    ) -> Server:
        if self.url is None:
            return Process(self.command, listener, say, self.timeout)
        # Here, so that a stdio server does not wait for the HTTP client to be imported.
        from .transports.endpoint import Endpoint
        from .transports.remote import Remote

        return Remote(Endpoint(self.url, self.headers, self.timeout), listener, say, schema_for)

    def unreachable(self, cause: str) -> Failure:
        """Without a cause, the time has run out."""
        where = self.command[0] if self.command else urlsplit(self.url or "").hostname
        cause = cause or f"no valid answer in {self.timeout:g} s"
        return Failure(self.safe(f"cannot list the tools of {where}: {cause}"))

    def safe(self, text: str, limit: int | None = 1_000) -> str:
        """One printable line, without the credentials that headers and URLs carry."""
        secrets = [part for value in self.headers.values() for part in (value, *value.split()[1:])]
        url = urlsplit(self.url or "")
        secrets += [url.query, url.password or "", url.path if len(url.path) > 16 else ""]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            # A short value, such as "1", is masked only where it stands alone.
            pattern = r"(?<![\w.]){}(?!\w)" if len(secret) < 6 else "{}"
            text = re.sub(pattern.format(re.escape(secret)), MASK, text)
        return printable(text, limit)


def describe(error: BaseException) -> str:
    """The first line of the first cause. Empty for a time-out."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return ""
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.partition("\n")[0]


def is_loopback(url: str) -> bool:
    try:
        host = urlsplit(url).hostname or ""
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _url(text: str) -> str:
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(text)).scheme in ("http", "https") and parts.hostname:
            return text
    raise click.BadParameter("expected an http:// or https:// URL")


def with_source(function: Callable[..., None], *, live: bool = False) -> Callable[..., None]:
    """Give a command the options that name a SOURCE, and pass it one `source`. A command that
    needs a `live` server does not offer --tools."""

    @click.option(
        "--tools", "file", type=Path, metavar="FILE", hidden=live, help="A saved tools/list result."
    )
    @click.option("--url", type=_url, metavar="URL", help="A server's Streamable HTTP endpoint.")
    @click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="Sent to --url.")
    @click.option(
        "--timeout",
        type=click.FloatRange(0, min_open=True),
        default=30,
        metavar="SECONDS",
        help="How long to wait for the server at the start (30).",
    )
    @click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
    @functools.wraps(function)
    def parse(
        file: Path | None,
        url: str | None,
        header: tuple[str, ...],
        timeout: float,
        command: tuple[str, ...],
        **options: Any,
    ) -> None:
        if live and not url and not command:
            raise click.UsageError("name a server with --url URL or -- COMMAND")
        if not live and command and command[0].lower().endswith(".json"):
            raise click.UsageError(printable(f"for a saved tool list, write --tools {command[0]}"))
        if sum(map(bool, (file, url, command))) > 1:
            raise click.UsageError("give only one of --tools, --url and -- COMMAND")
        matches = [match for text in header if (match := _HEADER.fullmatch(text))]
        if len(matches) < len(header) or (header and not url):
            raise click.UsageError("--header takes 'Name: value' in ASCII, and goes with --url")
        headers = {match[1]: match[2] for match in matches}
        function(source=Source(file, url, command, headers, timeout), **options)

    return parse
