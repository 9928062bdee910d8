"""Reads the saved lists of tools that `--tools` names, and writes one for `scan --save`."""

from collections.abc import Iterable
from pathlib import Path

import click

from .._files.tool_lists import WireTool, load_tools, parse_tools, saved_form, wire_tools
from .._gateway.target import describe
from .._text import printable
from .._values import PolicyError
from .output import Failure, echo

tools_option = click.option(
    "--tools",
    "lists",
    type=Path,
    multiple=True,
    metavar="FILE",
    help="A saved tools/list result. May be repeated.",
)


def read_saved(paths: Iterable[Path]) -> list[WireTool]:
    """The tools of all these files. One that is the same in two of them is given once."""
    tools: list[WireTool] = []
    for path in paths:
        try:
            tools += [tool for tool in wire_tools(load_tools(path)) if tool not in tools]
        except (OSError, ValueError, RecursionError) as error:
            raise Failure(printable(f"{path}: {describe(error)}", 1_000)) from None
    return tools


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
