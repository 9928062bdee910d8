"""The server that the gateway or a command is to reach: a URL or a command line."""

import asyncio
import contextlib
import ipaddress
import os
import re
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import urlsplit

from .._masking import MASK
from .._text import digest, printable
from .probe import Probe
from .transports.child import Child
from .transports.interfaces import Connect, Say, Unreachable
from .transports.messages import RpcError
from .transports.process import Process

_URL = re.compile(
    r"(?P<web>https?|wss?)?://"
    r"(?:(?P<user>[^/?#:]*)(?::(?!\d*[?#])(?P<password>[^/@]*+(?:@[^/?#]*)?))?@)?[^/?#]*"
    r"(?P<path>[^?#]*)(?:\?(?P<query>[^#]*))?(?:#(?P<fragment>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_LONGEST_PLAIN_PATH = 16  # some services put a key in the path


class GatewayError(Exception):
    """The gateway or a command cannot go on. The text is one line, and holds no credentials."""


def _quiet(text: str) -> None:
    """For a session whose failure is reported in one line."""


@dataclass(frozen=True, repr=False)
class Target:
    url: str | None = None
    command: tuple[str, ...] = ()
    headers: dict[str, str] = field(default_factory=dict)
    timeout: float = 30
    env: dict[str, str | None] = field(default_factory=dict)
    """Changes to our own variables, for the command. None removes one."""
    cwd: Path | None = None
    secrets: tuple[str, ...] = ()
    """What messages must not show, besides the credentials in headers and URLs."""
    _early: list[Child] = field(default_factory=list, init=False, compare=False)

    @property
    def is_local(self) -> bool:
        return self.url is None or is_loopback(self.url)

    @property
    def label(self) -> str:
        """Stands for a server that has no name, in the storage and before an operator. A URL or a
        command may hold a secret, so only the host or the program is shown, with a digest."""
        shown = os.path.basename(self.command[0]) if self.command else urlsplit(self.url).hostname
        return f"{shown!s:.80}#{digest(self.url, list(self.command))[:12]}"

    @contextlib.asynccontextmanager
    async def reach(self, say: Say = _quiet, *, shared: bool = False) -> AsyncIterator[Connect]:
        """Yields the function that makes a session with the server. `shared` says that several
        clients will use it. Raises GatewayError."""
        if self.url is None:
            yield lambda listener: Process(self._start, listener, say, self.timeout)
            return
        # Here, so that a stdio server does not wait for the HTTP client to be imported.
        from .transports.endpoint import Endpoint
        from .transports.remote import Remote

        try:
            endpoint = Endpoint(self.url, self.headers, self.timeout, shared=shared)
        except Unreachable as error:
            raise self.unreachable(str(error)) from None
        try:
            yield lambda listener: Remote(endpoint, listener, say)
        finally:
            await endpoint.close()

    @contextlib.asynccontextmanager
    async def started_early(self) -> AsyncIterator[None]:
        """Start the command now, for the first session to take over. If it cannot be started, that
        session tries again, and reports why."""
        if self.command:
            with contextlib.suppress(OSError, ValueError):
                self._early.append(await self._start())
        try:
            yield
        finally:
            if self._early:
                await self._early.pop().end(patience=0)

    async def _start(self) -> Child:
        if self._early:
            return self._early.pop()
        return await Child.start(self.command, env=self.env, cwd=self.cwd)

    @contextlib.asynccontextmanager
    async def probe(self) -> AsyncIterator[Probe]:
        """An open session of our own, which may last for `timeout`. Raises GatewayError."""
        async with self.reach() as connect:
            probe, patience = Probe(connect), 0
            try:
                async with asyncio.timeout(self.timeout):
                    await probe.open()
                    yield probe
                patience = 2
            except (Unreachable, RpcError, TimeoutError) as error:
                raise self.unreachable(describe(error)) from None
            finally:
                await probe.server.close(patience)

    async def fetch(self) -> tuple[list[object], list[list[str]]]:
        """All of the server's tools, and the names of its resources, its templates and its prompts.
        Raises GatewayError."""
        methods = "resources/list", "resources/templates/list", "prompts/list"
        async with self.probe() as probe:
            return await probe.tools(), [await probe.names(method) for method in methods]

    def unreachable(self, cause: str) -> GatewayError:
        """Without a cause, the time has run out."""
        where = self.command[0] if self.command else urlsplit(self.url or "").hostname
        cause = cause or f"no valid answer in {self.timeout:g} s"
        return GatewayError(self.safe(f"cannot list the tools of {where}: {cause}"))

    def safe(self, text: str, limit: int | None = 1_000) -> str:
        """One printable line, without the credentials that headers and URLs carry."""
        secrets = [part for value in self.headers.values() for part in (value, *value.split()[1:])]
        url = self.url or ""
        secrets += [*self.secrets, *(url[part] for part in secret_parts(url))]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            # A short value, such as "1", is masked only where it stands alone.
            pattern = r"(?<![\w.]){}(?!\w)" if len(secret) < 6 else "{}"
            text = re.sub(pattern.format(re.escape(secret)), MASK, text)
        return printable(text, limit)


def secret_parts(url: str) -> list[slice]:
    """Where a configured URL may hold a credential, under whatever name, from left to right."""
    found = _URL.search(url)
    if found is None:
        return []
    path = ["path"] if found["web"] and len(found["path"]) > _LONGEST_PLAIN_PATH else []
    names = "user", "password", *path, "query", "fragment"
    return [slice(*found.span(name)) for name in names if found[name]]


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
