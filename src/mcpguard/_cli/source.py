"""Gets a server's tools, from a file, a URL or a command. Every failure becomes one line."""

import contextlib
import functools
import importlib
import json
import logging
import os
import re
import tempfile
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO
from urllib.parse import urlsplit

import anyio
import click
import pydantic

from .._advisor.catalog import read_tools
from .._text import MASK, printable
from .output import Failure

MAX_PAGES = 1_000

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*?) *", re.ASCII)
_WORDINGS = {
    TimeoutError: "",
    anyio.BrokenResourceError: "Connection closed",
    pydantic.ValidationError: "its answer is not a valid MCP message",
}


@dataclass(frozen=True, repr=False)
class Source:
    file: Path | None = None
    url: str | None = None
    command: tuple[str, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = 30

    def __bool__(self) -> bool:
        return bool(self.file or self.url or self.command)

    def tools(self) -> Any:
        """The whole tool list, in a form that `read_tools` is known to accept."""
        try:
            listing = self._load(self.file) if self.file else self._fetch()
            read_tools(listing)
        except (OSError, ValueError, RecursionError) as error:
            raise Failure(self.safe(f"{self.file or 'the server'}: {describe(error)}")) from None
        return listing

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

    @staticmethod
    def _load(file: Path) -> Any:
        saved = json.loads(file.read_bytes())
        return saved.get("result", saved) if isinstance(saved, dict) else saved

    def _fetch(self) -> list[Any]:
        # The SDK logs tracebacks for what we report in a line.
        logging.basicConfig(handlers=[logging.NullHandler()])
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as stderr:
            try:
                return anyio.run(self._pages, stderr)
            except Exception as error:
                cause = describe(error) or f"no valid answer in {self.timeout:g} s"
                stderr.seek(max(0, os.fstat(stderr.fileno()).st_size - 4_096))
                said = [f"; it last said: {x}" for x in stderr.read().strip().splitlines()[-1:]]
        where = self.command[0] if self.command else urlsplit(self.url or "").hostname
        raise Failure(self.safe(f"cannot list the tools of {where}: {cause}{''.join(said)}"))

    async def _pages(self, stderr: TextIO) -> list[Any]:
        from mcp.types import PaginatedRequestParams

        tools: list[Any] = []
        with anyio.fail_after(self.timeout):
            async with self._session(stderr) as session:
                params = None
                for _ in range(MAX_PAGES):
                    page = (await session.list_tools(params=params)).model_dump(by_alias=True)
                    tools += page["tools"]
                    if not page["nextCursor"]:
                        return tools
                    params = PaginatedRequestParams(cursor=page["nextCursor"])
        raise ValueError(f"the list goes on past {MAX_PAGES:,} pages")

    @contextlib.asynccontextmanager
    async def _session(self, stderr: TextIO) -> AsyncIterator[Any]:
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        modern = hasattr(mcp, "Client")  # mcp 2, which speaks both protocol eras
        async with contextlib.AsyncExitStack() as stack:
            enter = stack.enter_async_context
            if self.url:
                http = importlib.import_module("httpx2" if modern else "httpx")
                options = {"timeout": None, "event_hooks": {"response": [_check_status]}}
                client = await enter(http.AsyncClient(headers=self.headers, **options))
                transport = streamable_http_client(self.url, http_client=client)
            else:
                name, *args = self.command
                server = mcp.StdioServerParameters(command=name, args=args, env=dict(os.environ))
                transport = mcp.stdio_client(server, stderr)
            if modern:
                yield (await enter(mcp.Client(transport))).session
            else:
                session = await enter(mcp.ClientSession(*(await enter(transport))[:2]))
                await session.initialize()
                yield session


async def _check_status(response: Any) -> None:
    """mcp 2 would report these without their number."""
    status = response.status_code
    if response.request.method == "POST" and (status in (401, 403) or status > 500):
        raise ValueError(f"HTTP {status} {response.reason_phrase}")


def describe(error: BaseException) -> str:
    """The first line of the first cause. Empty for a time-out."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    for kind, text in _WORDINGS.items():
        if isinstance(error, kind):
            return text
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.partition("\n")[0]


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
        help="How long to wait for the tool list (30).",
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
