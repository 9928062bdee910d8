"""`mcpguard login`: signs in to a server that wants OAuth."""

import asyncio
import warnings

import click

from .._gateway.target import Target
from .._gateway.transports.interfaces import Unreachable
from .._text import printable
from .output import Failure
from .source import http_url


@click.command()
@click.argument("url", type=http_url)
def login(url: str) -> None:
    """Sign in to a server, for scan, lint and gateway to use."""
    from .._gateway.signin import browser  # it imports the MCP SDK, which takes a second

    target = Target(url)
    try:
        with warnings.catch_warnings(action="ignore"):  # the SDK's are meant for programmers
            signed_in = asyncio.run(browser.login(url, _say))
    except Unreachable as error:
        raise Failure(target.safe(f"cannot sign in to {url}: {error}")) from None
    _say(target.safe(f"Signed in to {url}." if signed_in else f"{url} asks for no sign-in."))


def _say(text: str) -> None:
    click.echo(printable(text, None), err=True)
