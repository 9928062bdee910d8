"""One server in a host's file, as it is written there: no variable is expanded."""

import shutil
from dataclasses import dataclass
from itertools import pairwise
from pathlib import PureWindowsPath
from typing import Any, NamedTuple

from ..._text import printable

URL_KEYS = ("httpUrl", "serverUrl", "url")
_URL_TYPES = ("http", "streamable-http", "sse")
_URL_OPTIONS = ("--url", "--header", "--header-env")


class EntryError(Exception):
    """This entry cannot be used. The text says why, and holds no secret."""


class Gateway(NamedTuple):
    """The arguments of a gateway that an entry starts. It has a `command` or `url_options`."""

    command: list[str]
    url_options: list[tuple[str, str]]

    @property
    def source(self) -> list[str]:
        """The arguments that name its server."""
        if self.command:
            return ["--", *self.command]
        return [word for option in self.url_options for word in option]


@dataclass(frozen=True, eq=False, repr=False)
class Entry:
    keys: tuple[str, ...]
    """The way to it from the top of the file."""
    fields: Any
    is_enabled: bool

    @property
    def name(self) -> str:
        return self.keys[-1]

    @property
    def project(self) -> str | None:
        """The folder that the entry is for, if Claude Code keeps it for one alone."""
        return self.keys[1] if self.keys[0] == "projects" else None

    def __str__(self) -> str:
        name = f"'{printable(self.name, 80)}'"
        return name if self.project is None else f"{name} of {printable(self.project, 200)}"

    def command(self) -> list[str]:
        """Its program and arguments, or none if it has a URL. Raises EntryError."""
        if not isinstance(self.fields, dict):
            raise EntryError("it is not an object")
        has_command = "command" in self.fields
        if has_command == any(key in self.fields for key in URL_KEYS):
            raise EntryError("it must have either a command or a URL")
        known = ("stdio",) if has_command else _URL_TYPES
        if (kind := self.fields.get("type", known[0])) not in known:
            having = "a command" if has_command else "a URL"
            raise EntryError(f"the type '{printable(str(kind), 40)}' is not known with {having}")
        if not has_command:
            return []
        program, arguments = self.text("command"), self.fields.get("args", [])
        if not isinstance(arguments, list) or not all(isinstance(a, str) for a in arguments):
            raise EntryError("its 'args' must be a list of strings")
        if not arguments and _is_a_whole_line(program):
            raise EntryError("its 'command' holds arguments too; move them to 'args'")
        return [program, *arguments]

    def gateway(self) -> Gateway | None:
        """The gateway that it starts, if it starts one. Raises EntryError."""
        words = self.command()
        starts = [_is_mcpguard(word) and after == "gateway" for word, after in pairwise(words)]
        if not any(starts):
            return None
        if not starts[0]:
            raise EntryError("it starts a gateway through another program")
        if "--" in words[:-1]:
            return Gateway(words[words.index("--") + 1 :], [])
        parts = [p for w in words for p in (w.split("=", 1) if w.startswith("--") else [w])]
        options = [pair for pair in pairwise(parts) if pair[0] in _URL_OPTIONS]
        if "--url" not in dict(options):
            raise EntryError("its gateway has neither --url nor '--' before a server's command")
        return Gateway([], options)

    def url(self) -> str:
        return self.text(next(key for key in URL_KEYS if key in self.fields))

    def text(self, key: str) -> str:
        value = self.fields[key]
        if not isinstance(value, str) or not value.strip():
            raise EntryError(f"its '{key}' must be a string that is not empty")
        return value

    def table(self, key: str) -> dict[str, Any]:
        """The object under a key such as `env`, which may be absent."""
        value = self.fields.get(key) or {}
        if not isinstance(value, dict):
            raise EntryError(f"its '{key}' must be an object")
        return value

    def headers(self) -> dict[str, str]:
        written = self.table("headers") | self.table("http_headers")
        return {name: str(value) for name, value in written.items()}


def _is_mcpguard(program: str) -> bool:
    # This class takes both kinds of slash, so a file from another system is read alike.
    return PureWindowsPath(program).name.lower() in ("mcpguard", "mcpguard.exe")


def _is_a_whole_line(program: str) -> bool:
    """Some hosts split `npx -y server` into words. Behind a gateway it would stay one word."""
    first, *rest = program.split()
    return bool(rest) and shutil.which(program) is None and shutil.which(first) is not None
