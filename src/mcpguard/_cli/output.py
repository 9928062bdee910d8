"""Writes lines for a person or for a pipe. Callers have made the text printable."""

import json
import sys
import textwrap
from shutil import get_terminal_size
from typing import IO, Any

import click

from .._text import printable


class Failure(click.ClickException):
    exit_code = 2

    def show(self, file: IO[Any] | None = None) -> None:
        echo(f"Error: {self.message}", err=True)


def echo(text: str, indent: int = 4, *, err: bool = False) -> None:
    """Wrap for a person. A pipe gets each record on one line."""
    columns, hanging = get_terminal_size().columns, " " * indent
    wrapper = textwrap.TextWrapper(
        columns, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
    terminal = (sys.stderr if err else sys.stdout).isatty()
    for line in text.split("\n"):
        click.echo(wrapper.fill(line) if terminal else line, err=err)


def who(caller: str | None) -> str:
    """A name is quoted, so that a caller cannot pass for everyone."""
    return "everyone" if caller is None else printable(json.dumps(caller, ensure_ascii=False))
