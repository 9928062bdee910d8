"""`--storage`, and its default: one SQLite file for each policy file.

A gateway makes that file. Every other command only looks for it, since counts that start empty
would pass for counts that nobody has used.
"""

import contextlib
import hashlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from .._gateway.home import private_folder
from .._gateway.target import describe
from .._text import printable
from .loading import PolicyName
from .output import Failure, echo

if TYPE_CHECKING:
    from .._guard import Guard

storage_option = click.option(
    "--storage", metavar="URI", help="Where counts live (a SQLite file for each policy)."
)


def storage_for_gateway(policy: PolicyName, given: str | None) -> str | None:
    """The storage that a gateway uses. A Guard in Python has its own, and gets None."""
    if given is not None or policy.variable:
        return given
    try:
        private_folder(create=True)
        path = default_file(policy)
        # Never open a file that exists: closing it would drop this process's locks on it.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
    except OSError as error:
        cure = "give --storage sqlite:///FILE, or --storage memory://"
        raise Failure(f"cannot keep counts in ~/.mcpguard: {describe(error)}; {cure}") from None
    return f"sqlite:///{path}"


def storage_of_gateways(policy: PolicyName, given: str | None) -> str | None:
    """The storage that the policy's gateways have used, for a command that reads or changes it."""
    if given is not None or policy.variable:
        return given
    try:
        path = default_file(policy)
    except OSError as error:
        raise Failure(f"{describe(error)}, or give --storage") from None
    if not os.path.exists(path):
        problem = f"no gateway has run {os.path.abspath(policy.path)} with its default storage"
        cure = "name the policy by the path that the gateway has, or give its --storage"
        raise Failure(printable(f"{problem}, so {path} does not exist; {cure}"))
    echo(printable(f"Using the storage sqlite:///{path}"), err=True)
    return f"sqlite:///{path}"


def check_storage(guard: "Guard") -> None:
    """Fail unless other processes use the guard's storage. One that starts empty here would pass
    for one that nobody has used."""
    from .._stores.sqlite.store import SqliteStore  # a gateway on Redis needs no sqlite3

    store = guard._store
    if not store.shared:
        raise Failure("counts in memory belong to their process; name a file or Redis in --storage")
    if isinstance(store, SqliteStore) and not store.path.exists():
        raise Failure(printable(f"{store.path} does not exist; nothing has been counted there"))


def default_file(policy: PolicyName) -> Path:
    """Users' counts depend on this name. Links are not resolved, so that a link which is pointed
    at each new version of a policy keeps its counts."""
    path = os.path.normcase(os.path.abspath(policy.path))
    label = re.sub(r"[^\w-]", "_", Path(path).stem, flags=re.ASCII)[:40]
    digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:16]
    return private_folder(create=False) / f"{label}-{digest}.db"
