"""Reaches an entry's server as its host would: with its variables expanded, in its folder."""

import os
import re
from pathlib import Path
from urllib.parse import urlsplit

from dotenv import dotenv_values

from ..._masking import holds_secret
from ..._text import printable
from ..target import Target, describe
from .command_lines import secrets_in
from .entry import Entry, EntryError, Gateway
from .file import HostFile

_VARIABLE = r"\$\{([^{}]+)\}"
_VARIABLE_OR_BARE = _VARIABLE + r"|\$([A-Za-z_]\w*)"
_HOST_FOLDERS = (".vscode", ".cursor", ".gemini", ".codex")


def target_of(entry: Entry, file: HostFile, timeout: float) -> Target:
    """The server itself, without any gateway that stands before it. Raises EntryError."""
    host = _Host(entry, file)
    gateway = entry.gateway()
    if gateway and gateway.url_options:
        return host.behind(gateway, timeout)
    if command := gateway.command if gateway else entry.command():
        return host.with_command(command, timeout)
    return host.at_url(entry.url(), host.headers(), timeout)


class _Host:
    """What a host does with one entry. Hosts are told apart by the name of their file."""

    def __init__(self, entry: Entry, file: HostFile) -> None:
        self._entry = entry
        self._expanded: dict[str, str] = {}
        path = file.path.absolute()
        self._pattern: str | None = _VARIABLE
        if file.is_toml or path.name == "claude_desktop_config.json":
            self._pattern = None
        elif path.name == "settings.json":  # Gemini CLI
            self._pattern = _VARIABLE_OR_BARE

        self._workspace = Path.cwd()
        if entry.project is not None:
            self._workspace = Path(entry.project)
        elif path.name == ".mcp.json":
            self._workspace = path.parent
        elif path.parent.name in _HOST_FOLDERS and path.parent.parent != Path.home():
            self._workspace = path.parent.parent

    def expand(self, text: str) -> str:
        return text if self._pattern is None else re.sub(self._pattern, self._value, text)

    def with_command(self, written: list[str], timeout: float) -> Target:
        command, env = tuple(map(self.expand, written)), self.environment()
        # A server that cannot start may well print the value that it could not use.
        values = [*env.items(), *self._expanded.items()]
        secrets = [
            *secrets_in(command),
            *(v for name, v in values if v and _may_be_secret(name, v)),
        ]
        return Target(
            command=command, timeout=timeout, env=env, cwd=self.folder(), secrets=tuple(secrets)
        )

    def environment(self) -> dict[str, str | None]:
        """The variables that the entry sets. None removes one."""
        variables: dict[str, str | None] = {}
        if "envFile" in self._entry.fields:
            path = self._path("envFile")
            try:
                with path.open(encoding="utf-8-sig") as stream:
                    variables |= dotenv_values(stream=stream, interpolate=False)
            except (OSError, ValueError) as error:
                raise EntryError(printable(f"its envFile {path}: {describe(error)}")) from None
        for name, value in self._entry.table("env").items():
            variables[name] = None if value is None else self.expand(str(value))
        return variables

    def folder(self) -> Path:
        folder = self._path("cwd") if "cwd" in self._entry.fields else self._workspace
        if not os.path.isdir(folder):
            raise EntryError(printable(f"its folder {folder} does not exist"))
        return folder

    def headers(self) -> dict[str, str]:
        headers = {name: self.expand(value) for name, value in self._entry.headers().items()}
        for name, variable in self._entry.table("env_http_headers").items():
            if str(variable) in os.environ:  # Codex leaves out a header whose variable is not set
                headers[name] = os.environ[str(variable)]
        if "bearer_token_env_var" in self._entry.fields:
            token = _required(self._entry.text("bearer_token_env_var"))
            headers["Authorization"] = f"Bearer {token}"
        return headers

    def behind(self, gateway: Gateway, timeout: float) -> Target:
        """The server that a gateway reaches by its URL."""
        headers = {}
        for option, value in gateway.url_options:
            if option == "--header":
                name, _, text = self.expand(value).partition(":")
                headers[name] = text.strip()
            elif option == "--header-env":
                name, _, variable = value.partition("=")
                headers[name] = self.environment().get(variable) or _required(variable)
        return self.at_url(dict(gateway.url_options)["--url"], headers, timeout)

    def at_url(self, written: str, headers: dict[str, str], timeout: float) -> Target:
        url = self.expand(written)
        if not all(text.isascii() and text.isprintable() for text in (*headers, *headers.values())):
            raise EntryError("its headers must be printable ASCII")
        try:
            if (parts := urlsplit(url)).scheme in ("http", "https") and parts.hostname:
                return Target(url=url, headers=headers, timeout=timeout)
        except ValueError:
            pass
        raise EntryError("its URL is not an http:// or https:// URL")

    def _path(self, key: str) -> Path:
        return self._workspace / os.path.expanduser(self.expand(self._entry.text(key)))

    def _value(self, match: re.Match[str]) -> str:
        name, has_default, default = (match[1] or match[2]).partition(":-")
        known = {
            "userHome": str(Path.home()),
            "workspaceFolder": str(self._workspace),
            "workspaceFolderBasename": self._workspace.name,
            "pathSeparator": os.sep,
            "/": os.sep,
        }
        if name in known:
            return known[name]
        name = name.removeprefix("env:")
        if ":" in name:
            raise EntryError(printable(f"only its host knows the value of ${{{name}}}", 200))
        self._expanded[name] = os.environ.get(name, "")
        if has_default:
            return os.environ.get(name) or default
        # A bare `$` may be part of a password. The host leaves it too, if nothing has that name.
        return _required(name) if match[1] else os.environ.get(name, match[0])


def _may_be_secret(name: str, value: str) -> bool:
    return holds_secret({}, name) or (len(value) >= 8 and not os.path.exists(value))


def _required(variable: str) -> str:
    if variable not in os.environ:
        raise EntryError(f"it needs the variable {printable(variable, 80)}, which is not set here")
    return os.environ[variable]
