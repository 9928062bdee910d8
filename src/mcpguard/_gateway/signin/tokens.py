"""The tokens for one server, in a file that `mcpguard login` and any number of gateways share."""

import asyncio
import contextlib
import hashlib
import json
import math
import os
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import httpx2

from ..home import private_folder
from ..transports.interfaces import Unreachable
from ..transports.messages import Json, part

VERSION = 1

_LOCK_SECONDS = 60


class Tokens:
    """Its methods raise Unreachable. The file holds `version`, and what `oauth` has returned."""

    def __init__(self, url: str) -> None:
        self._url = url
        parts = httpx2.URL(url)
        server = [parts.scheme, parts.host, parts.port, parts.path.rstrip("/"), parts.query.hex()]
        self._name = hashlib.sha256(json.dumps(server).encode()).hexdigest()[:32]
        self._saved: Json | None = None
        self._renewing = asyncio.Lock()

    async def current(self) -> str | None:
        """The access token to send, if the user has signed in."""
        if self._saved is None:
            self._saved = self._read()
        token = _access_token(self._saved)
        if token is not None and _has_expired(self._saved):
            return await self.replace(token)
        return token

    async def replace(self, stale: str | None) -> str:
        """Another token in place of one that has expired or was refused."""
        async with self._renewing:
            if _access_token(self._saved or {}) == stale:
                # A refresh token may work only once. In a thread, the new one is saved even if the
                # call is cancelled or the gateway is told to stop.
                self._saved = await asyncio.to_thread(self._renew, stale)
        token = _access_token(self._saved or {})
        if token is None:
            raise self.refused()
        return token

    def refused(self) -> Unreachable:
        command = f"mcpguard login {self._url}"
        return Unreachable(f"HTTP 401 Unauthorized; to sign in, run: {command}")

    def save(self, signed_in: Json) -> None:
        with self._locked():
            self._write(signed_in)

    def _renew(self, stale: str | None) -> Json:
        if not self._read():
            return {}
        with self._locked():
            saved = self._read()
            if _access_token(saved) != stale and not _has_expired(saved):
                return saved  # another gateway has refreshed it, or the user has signed in again
            if not part(saved, "tokens").get("refresh_token"):
                return {}
            from . import oauth  # the MCP SDK takes a second to import

            saved = asyncio.run(oauth.refresh(self._url, saved))
            self._write(saved)
            return saved

    def _path(self) -> Path:
        return private_folder(create=False) / "tokens" / f"{self._name}.json"

    def _read(self) -> Json:
        try:
            path = self._path()
            saved = part(json.loads(path.read_bytes()))
        except OSError:  # most servers need no sign-in, and must work without a home folder
            return {}
        except ValueError:
            saved = {}
        if saved.get("version") != VERSION or not isinstance(saved.get("expires_at", 0), int):
            cause = f"{path} cannot be read, or is from a later version of mcpguard"
            raise Unreachable(f"{cause}; to sign in again, run: mcpguard login {self._url}")
        return saved

    def _write(self, saved: Json) -> None:
        path = self._path()
        descriptor, temporary = tempfile.mkstemp(dir=path.parent)  # open to its owner alone
        with open(descriptor, "w", encoding="utf-8") as file:
            json.dump({**saved, "version": VERSION}, file, indent=2)
            file.flush()
            os.fsync(descriptor)
        os.replace(temporary, path)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """SQLite's lock works on every system, and ends with the process that holds it."""
        try:
            (private_folder() / "tokens").mkdir(mode=0o700, exist_ok=True)
            path = self._path().with_suffix(".lock")
            with contextlib.closing(sqlite3.connect(path, timeout=_LOCK_SECONDS)) as lock:
                lock.execute("BEGIN EXCLUSIVE")
                yield
        except (OSError, sqlite3.Error) as error:
            raise Unreachable(f"the sign-in cannot be saved: {error}") from None


def _access_token(saved: Json) -> str | None:
    token = part(saved, "tokens").get("access_token")
    return token if isinstance(token, str) and token and token.isascii() else None


def _has_expired(saved: Json) -> bool:
    return bool(time.time() >= saved.get("expires_at", math.inf))
