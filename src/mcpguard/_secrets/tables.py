"""Finds the columns of secrets in CSV, in Markdown, and in the tables that databases print."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from . import lookalikes
from .lines import LINE_NUMBER
from .names import Names
from .values import Secret, end_of

_LINE = re.compile(r"[^\r\n]++")
_LINE_BREAK = re.compile(r"\r?\n")
_MARGIN = re.compile(rf"[ \t]*+{LINE_NUMBER}")
_RULE = re.compile(rf"\r?\n(?:{_MARGIN.pattern})?[|+: ]*+--[-|+: ]*+(?![^\r\n])")
_PLAIN_HEADING = re.compile(r"[^\W\d][\w .-]{0,63}(?<! )")
_CELLS = {
    delimiter: re.compile(
        rf"""
        " (?P<quoted> (?>(?:[^"]++|"")*) ) " (?![^{delimiter}\r\n])
        | (?P<bare> (?>(?: [^{delimiter}\\\r\n]++ | \\\|? )*) )   # Markdown escapes a bar
        """,
        re.VERBOSE,
    )
    for delimiter in "|\t,;"
}


class _Layout(NamedTuple):
    delimiter: str
    has_margin: bool
    """Whether each line starts with its number."""

    def cells(self, text: str, start: int) -> list[re.Match[str]]:
        """The cells of the row that starts here."""
        position = end_of(_MARGIN, text, start) if self.has_margin else start
        cells = []
        while cell := _CELLS[self.delimiter].match(text, position):
            cells.append(cell)
            if not text.startswith(self.delimiter, cell.end()):
                break
            position = cell.end() + 1
        return cells

    def rows(self, text: str, end: int) -> Iterator[list[re.Match[str]]]:
        """The rows that follow the one that ends here, as far as a line without a delimiter."""
        while line_break := _LINE_BREAK.match(text, end_of(_RULE, text, end)):
            row = self.cells(text, line_break.end())
            if len(row) == 1:
                return
            yield row
            end = row[-1].end()


def find(text: str, names: Names) -> Iterator[Secret]:
    """The cells under each heading that is one of the names."""
    position = 0 if names.has_heading(text) else len(text)
    while line := _LINE.search(text, position):
        position = line.end()
        layout = _layout_of(line[0]) if names.has_heading(f"{line[0]}\n") else None
        if layout is None:
            continue
        headings = _headings(line[0], layout, is_underlined=bool(_RULE.match(text, position)))
        columns = {column: name for column, name in enumerate(headings) if names.is_wanted(name)}
        for row in layout.rows(text, position) if columns else ():
            position = row[-1].end()
            for column, name in columns.items() if len(row) == len(headings) else ():
                if secret := _secret_in(row[column], name, names.is_listed(name)):
                    yield secret


def _layout_of(line: str) -> _Layout | None:
    margin = end_of(_MARGIN, line, 0)
    delimiter = next(filter(line[margin:].__contains__, _CELLS), None)
    return None if delimiter is None else _Layout(delimiter, margin > 0)


def _headings(line: str, layout: _Layout, is_underlined: bool) -> list[str]:
    """None of them unless the line is plainly a table's first, and no list of names in code."""
    headings = [cell[cell.lastgroup or 0] for cell in layout.cells(line, 0)]
    if is_underlined:
        return [heading.strip(" *`") for heading in headings]
    # pandas leaves out the heading of its first column.
    named = headings[1:] if headings[0] == "" and layout.delimiter == "," else headings
    return headings if all(map(_PLAIN_HEADING.fullmatch, named)) else []


def _secret_in(cell: re.Match[str], name: str, is_listed: bool) -> Secret | None:
    part = cell.lastgroup or 0
    value = cell[part].strip()
    if not (value and (is_listed or _is_secret(name, value))):
        return None
    start = cell.start(part) + cell[part].index(value)
    return Secret(start, start + len(value))


def _is_secret(name: str, value: str) -> bool:
    """A manual has columns such as `Token` and `Condition to pass`, and ticks or dashes in some."""
    is_doubtful = lookalikes.is_ordinary_name(name) or lookalikes.is_prose(name)
    if is_doubtful and not lookalikes.looks_random(value):
        return False
    return any(map(str.isalnum, value)) and lookalikes.is_secret_value(name, value)
