"""Writes the list of tools for `scan --save`."""

from pathlib import Path

from .._files.tool_lists import load_tools, parse_tools, saved_form, wire_tools
from .._gateway.target import describe
from .._text import printable
from .._values import PolicyError
from .output import Failure, echo


def save(listing: object, path: Path, force: bool) -> None:
    """A list is replaced without asking, since that is how a change is accepted."""
    text = saved_form(listing)
    try:
        parse_tools(text.encode(), path.name)
    except PolicyError as error:
        raise Failure(printable(f"not saved, as a pin could not read it: {error}")) from None
    if path.exists() and not force and not _holds_tools(path):
        raise Failure(printable(f"{path} holds no list of tools; --force replaces it"))
    try:
        path.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise Failure(printable(f"{path}: {describe(error)}")) from None
    echo(printable(f"Saved the list of tools to {path}."), err=True)


def _holds_tools(path: Path) -> bool:
    try:
        wire_tools(load_tools(path))
    except (OSError, ValueError):
        return False
    return True
