"""A host's configuration file: finding its servers, and replacing it without losing anything."""

import codecs
import copy
import hashlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..._text import printable
from ..home import private_folder
from ..target import GatewayError, describe
from . import jsonc, toml
from .entry import Entry

_CONTAINERS = ("mcpServers", "servers", "mcp_servers")


class HostFile:
    """The file as it was when it was read. Each method raises GatewayError if it fails."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.is_toml = path.suffix.lower() == ".toml"
        self._syntax = toml if self.is_toml else jsonc
        try:
            self._bytes = path.read_bytes()
            text = self._bytes.decode("utf-8-sig")
            # A file with both kinds of line ending keeps each as it is.
            self._newline = "\r\n" if text.count("\r\n") == text.count("\n") > 0 else "\n"
            self._text = text.replace(self._newline, "\n")
            self._data = self._syntax.parse(self._text)
        except OSError as error:
            raise self._error(describe(error)) from None
        except UnicodeDecodeError:
            raise self._error("it is not UTF-8, which hosts expect; save it as UTF-8") from None
        except (ValueError, RecursionError) as error:
            kind = "TOML" if self.is_toml else "JSON"
            raise self._error(f"it is not valid {kind}: {describe(error)}") from None
        self.entries = list(self._entries())
        if not self.entries:
            raise self._error(f"it has no servers under any of: {', '.join(_CONTAINERS)}")

    def dump(self, entry: Entry, fields: Mapping[str, Any]) -> str:
        """The text of an entry with these fields, as this file would spell it."""
        return str(self._syntax.dump({entry.keys[-2]: {entry.name: fields}}))

    def write(self, commands: Mapping[Entry, Sequence[str]]) -> Path:
        """Give these entries new commands, and return the path of the backup."""
        content = self._edited(commands)
        real = Path(os.path.realpath(self.path))  # so that a link stays a link
        try:
            status = real.stat()
            # The mode is read too, because the superuser has access to everything.
            if not status.st_mode & stat.S_IWUSR or not os.access(real, os.W_OK):
                raise self._error("it is read-only, so nothing was changed")
            backup = self._back_up()
            self._replace(real, status, content)
        except OSError as error:
            where = f" ({error.filename})" if error.filename else ""
            raise self._error(f"nothing was changed: {describe(error)}{where}") from None
        return backup

    def _entries(self) -> Iterator[Entry]:
        top = _object(self._data)
        holders: dict[tuple[str, ...], object] = {(): top}
        holders |= {("projects", name): data for name, data in _object(top.get("projects")).items()}
        for keys, holder in holders.items():
            for container in _CONTAINERS:
                servers = _object(holder).get(container) or {}
                if not isinstance(servers, dict):
                    raise self._error(f"its '{container}' must be an object")
                for name, fields in servers.items():
                    yield Entry((*keys, container, name), fields, self._is_enabled(name, fields))

    def _is_enabled(self, name: str, fields: object) -> bool:
        """Codex and Windsurf have a switch in the entry, and Gemini CLI has two lists of names."""
        if _object(fields).get("enabled") is False or _object(fields).get("disabled") is True:
            return False
        lists = {k: v for k, v in _object(self._data.get("mcp")).items() if isinstance(v, list)}
        return name in (lists.get("allowed") or [name]) and name not in lists.get("excluded", [])

    def _edited(self, commands: Mapping[Entry, Sequence[str]]) -> bytes:
        """The new content. It is read back, to be sure that it means what was intended."""
        by_keys = {entry.keys: words for entry, words in commands.items()}
        mark = codecs.BOM_UTF8 if self._bytes.startswith(codecs.BOM_UTF8) else b""
        try:
            text: str = self._syntax.with_commands(self._text, by_keys)
            intended = list(map(list, by_keys.values())), _apart(self._data, by_keys)[1]
            if _apart(self._syntax.parse(text), by_keys) == intended:
                return mark + text.replace("\n", self._newline).encode()
        except (ValueError, LookupError):
            pass
        raise self._error("its layout cannot be edited safely, so nothing was changed")

    def _back_up(self) -> Path:
        """Not beside the file, where a copy of its secrets could be committed with a project."""
        folder = private_folder() / "backups"
        folder.mkdir(mode=0o700, exist_ok=True)
        backup = folder / f"{hashlib.sha256(self._bytes).hexdigest()[:12]}-{self.path.name}"
        backup.touch(mode=0o600)
        backup.write_bytes(self._bytes)
        return backup

    def _replace(self, real: Path, status: os.stat_result, content: bytes) -> None:
        descriptor, name = tempfile.mkstemp(dir=real.parent, prefix=f".{real.name}.")
        try:
            with open(descriptor, "wb") as file:
                file.write(content)
                file.flush()
                os.fsync(descriptor)
            if sys.platform != "win32":
                os.chown(name, status.st_uid, status.st_gid)
            shutil.copymode(real, name)
            if self.path.read_bytes() != self._bytes:
                raise self._error("another program changed it meanwhile; run the command again")
            os.replace(name, real)
        finally:
            Path(name).unlink(missing_ok=True)

    def _error(self, problem: str) -> GatewayError:
        return GatewayError(printable(f"{self.path}: {problem}"))


def _object(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _apart(data: Any, entries: Mapping[tuple[str, ...], object]) -> tuple[list[list[str]], Any]:
    """The commands of these entries, and a copy of the file's data without them."""
    commands, rest = [], copy.deepcopy(data)
    for keys in entries:
        fields = rest
        for key in keys:
            fields = fields[key]
        commands.append([fields.pop("command"), *fields.pop("args", [])])
    return commands, rest
