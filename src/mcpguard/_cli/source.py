"""The options that name a server: a URL or a command line."""

import contextlib
import functools
import os
import re
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

import click

from .._gateway.target import Target

_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):[ \t]*([ -~]*?) *", re.ASCII)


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


def with_source(function: Callable[..., None]) -> Callable[..., None]:
    """Give a command the options that name a server, and pass it one `source`."""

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
        url: str | None,
        header: tuple[str, ...],
        header_env: tuple[str, ...],
        timeout: float,
        command: tuple[str, ...],
        **options: Any,
    ) -> None:
        if url and command:
            raise click.UsageError("give only one of --url and -- COMMAND")
        matches = [match for text in header if (match := _HEADER.fullmatch(text))]
        if len(matches) < len(header) or (header and not url):
            raise click.UsageError("--header takes 'Name: value' in ASCII, and goes with --url")
        headers = {match[1]: match[2] for match in matches}
        variables = dict(text.partition("=")[::2] for text in header_env)
        if variables and not url:
            raise click.UsageError("--header-env goes with --url")
        headers |= {name: _from_environment(name, variables[name]) for name in variables}
        function(source=Target(url, command, headers, timeout), **options)

    return parse
