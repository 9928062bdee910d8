"""Follows the symbolic links in a path on this machine, with work in proportion to the path."""

import errno
import os

_MAX_LINKS = 40  # as many as Linux follows
_MAX_NAME_BYTES = 255


class Links:
    """One look at the file system, in which each name is asked about once."""

    def __init__(self) -> None:
        self._targets: dict[str, str | None] = {}

    def readings(self, path: str) -> set[str]:
        """Where a tool may take this absolute path to lead. Raises OSError if that is unknown.

        A tool may act on a link or on its target, and resolve ".." before or after links.
        """
        folder, name = os.path.split(path)
        real_folder = self._follow(folder)
        entry = os.path.join(real_folder, name)
        return {entry, self._follow(entry), self._follow(os.path.normpath(path))}

    def _follow(self, path: str) -> str:
        """As `os.path.realpath`, which also asks about every name below one that is missing."""
        if os.name == "nt":
            return os.path.realpath(path)
        ahead = path.split("/")[::-1]
        real = ""  # exists, and holds no link
        missing: list[str] = []
        followed = 0
        while ahead:
            name = ahead.pop()
            if name in ("", "."):
                continue
            if name == "..":
                if missing:
                    missing.pop()
                else:
                    real = real.rpartition("/")[0]
            elif missing or (target := self._target(real, name)) is None:
                missing.append(name)
            elif not target:
                real = f"{real}/{name}"
            else:
                followed += 1
                if followed > _MAX_LINKS:
                    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                if target.startswith("/"):
                    real = ""
                ahead += reversed(target.split("/"))
        return "/".join([real, *missing]) or "/"

    def _target(self, folder: str, name: str) -> str | None:
        """What a link points to; "" for anything else that exists; None for what does not."""
        path = f"{folder}/{name}"
        if path not in self._targets:
            try:
                self._targets[path] = os.readlink(path)
            except OSError as error:
                # Links can lead to a place too deep to ask about, which a tool can still reach.
                if error.errno == errno.ENAMETOOLONG and len(os.fsencode(name)) <= _MAX_NAME_BYTES:
                    raise
                self._targets[path] = "" if error.errno == errno.EINVAL else None
        return self._targets[path]
