"""The options that name a server: a saved list of its tools, a URL or a command line."""

import asyncio
import contextlib
import functools
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import click

from .._advisor.catalog import read_tools
from .._files.tool_lists import load_tools
from .._gateway.target import GatewayError, Target, describe
from .._text import printable
from .output import Failure

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*?) *", re.ASCII)


@dataclass(frozen=True, repr=False)
class Source(Target):
    """A server, or a saved list of tools in its place."""

    file: Path | None = None
    header_variables: dict[str, str] = field(default_factory=dict)
    """For each header that `--header-env` gave, the variable that holds its value."""

    def __bool__(self) -> bool:
        return bool(self.file or self.url or self.command)

    def tools(self) -> Any:
        """The whole tool list, in a form that `read_tools` is known to accept."""
        try:
            listing = load_tools(self.file) if self.file else asyncio.run(self.fetch())
            read_tools(listing)
        except GatewayError as error:
            raise Failure(str(error)) from None
        except (OSError, ValueError, RecursionError) as error:
            raise Failure(self.safe(f"{self.file or 'the server'}: {describe(error)}")) from None
        return listing


def http_url(text: str) -> str:
    with contextlib.suppress(ValueError):
        if (parts := urlsplit(text)).scheme in ("http", "https") and parts.hostname:
            return text
    raise click.BadParameter("expected an http:// or https:// URL")


def _from_environment(header: str, variable: str) -> str:
    """No message names the variable, since that may be the secret itself, given by mistake."""
    if not variable or not _HEADER.fullmatch(f"{header}:") or ":" in header:
        raise click.UsageError("--header-env takes Name=VARIABLE, without a $")
    value = os.environ.get(variable, "").strip()
    if not value or not _HEADER.fullmatch(f"{header}: {value}"):
        fault = "does not hold one line of ASCII" if value else "is not set"
        raise click.UsageError(f"--header-env: the variable for {header} {fault}")
    return value


def with_source(function: Callable[..., None], *, live: bool = False) -> Callable[..., None]:
    """Give a command the options that name a SOURCE, and pass it one `source`. A command that
    needs a `live` server does not offer --tools."""

    @click.option(
        "--tools", "file", type=Path, metavar="FILE", hidden=live, help="A saved tools/list result."
    )
    @click.option(
        "--url", type=http_url, metavar="URL", help="A server's Streamable HTTP endpoint."
    )
    @click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="Sent to --url.")
    @click.option(
        "--header-env",
        multiple=True,
        metavar="NAME=VARIABLE",
        help="A header whose value is in the environment.",
    )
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
        header_env: tuple[str, ...],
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
        variables = dict(text.partition("=")[::2] for text in header_env)
        if variables and not url:
            raise click.UsageError("--header-env goes with --url")
        headers |= {name: _from_environment(name, variables[name]) for name in variables}
        try:
            function(source=Source(url, command, headers, timeout, file, variables), **options)
        except GatewayError as error:
            raise Failure(str(error)) from None

    return parse
