"""Finds the columns of secrets in CSV, in Markdown, and in the tables that databases print."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from .._masking import is_secret_name
from . import lookalikes
from .lines import MARGIN, line_before
from .names import Names
from .values import Secret, end_of

_LONGEST_HEADING = 64
_BARS = "|│"
_SPACES = "  "

_LINE = re.compile(r"[^\r\n\ufeff][^\r\n]*+")
_NEXT_ROW = re.compile(r" *+\r?\n(?![{\[])")  # a line of JSON is no row
_RULE = re.compile(rf"\r?\n(?:{MARGIN.pattern})?[|+:├ ]*+[-─][-|+:─┼┤ ]*+(?![^\r\n])")
_PLAIN_HEADING = re.compile(r"#|\w[\w .#/-]*+(?<! )")
_MAY_HEAD_OTHER_THINGS = re.compile(r"(?i)\A(?:has|is|uses?|needs?|requires?)[_ ]|secrets\Z")
_CELLS = {
    delimiter: re.compile(
        rf"""
        " (?P<quoted> (?>(?:[^"]++|"")*) ) " (?![^{delimiter}\r\n])
        | (?P<bare> (?>(?: [^{delimiter}\\\r\n]++ | \\\|? )*) )   # Markdown escapes a bar
        """,
        re.VERBOSE,
    )
    for delimiter in f"{_BARS}\t,;"
} | {_SPACES: re.compile(r"(?P<bare>(?>(?:\S++| (?=\S))*))")}
_GAPS = {delimiter: re.compile(re.escape(delimiter)) for delimiter in _CELLS}
_GAPS[_SPACES] = re.compile(r" {2,}+(?=\S)")
_UPRIGHT_FIELD = re.compile(r"(?m)^(?P<name>\w{1,64}+) ++\| (?P<value>[^\r\n]*+)")


class _Layout(NamedTuple):
    delimiter: str
    has_margin: bool
    """Whether each line starts with its number."""

    def cells(self, text: str, start: int) -> list[re.Match[str]]:
        """The cells of the row that starts here."""
        position = end_of(MARGIN, text, start) if self.has_margin else start
        cells = []
        while cell := _CELLS[self.delimiter].match(text, position):
            cells.append(cell)
            if not (gap := _GAPS[self.delimiter].match(text, cell.end())):
                break
            position = gap.end()
        return cells

    def rows(self, text: str, end: int) -> Iterator[list[re.Match[str]]]:
        """The rows that follow the one that ends here, as far as a line without a delimiter."""
        while line_break := _NEXT_ROW.match(text, end_of(_RULE, text, end)):
            row = self.cells(text, line_break.end())
            if len(row) == 1:
                return
            yield row
            end = row[-1].end()


def find(text: str, names: Names) -> Iterator[Secret]:
    """The cells under each heading that is one of the names."""
    if not (names.signs and names.has_heading(text)):
        return
    yield from _upright_fields(text, names)
    position = 0
    while line := _LINE.search(text, position):
        position = line.end()
        if not (names.has_heading(f"{line[0]}\n") and (layout := _layout_of(line[0]))):
            continue
        above = line_before(text, max(line.start() - 1, 0))
        if layout.delimiter == _SPACES and re.search(r"\S  +\S|--|==", above):
            continue  # it is a row of a table that began earlier
        is_underlined = _RULE.match(text, position) is not None
        headings = _headings(line[0], layout, is_underlined)
        if not (columns := secret_columns(headings, names)):
            continue
        # Prose and code also have spaces between their words and after their commas.
        is_sure = is_underlined or not (layout.delimiter == _SPACES or ", " in line[0])
        for row in layout.rows(text, position):
            position = row[-1].end()
            extra = len(row) - len(headings)
            if extra == 0:
                yield from _secrets_in(row, columns, names, is_sure)
            elif extra > 0 and layout.delimiter in _BARS:
                # A database prints a bar in a value as it is, and nothing tells which value had it.
                yield _trimmed(text, row[min(columns)].start(), row[max(columns) + extra].end())


def _secrets_in(
    row: list[re.Match[str]], columns: dict[int, str], names: Names, is_sure: bool
) -> Iterator[Secret]:
    for column, name in columns.items():
        cell = row[column]
        secret = _trimmed(cell.string, *cell.span(cell.lastgroup or 0))
        if is_secret_cell(name, cell.string[secret.start : secret.end], names, is_sure):
            yield secret


def _upright_fields(text: str, names: Names) -> Iterator[Secret]:
    """After `\\x`, psql prints each field of a record on a line of its own."""
    if (start := text.find("-[ RECORD ")) < 0:
        return
    for field in _UPRIGHT_FIELD.finditer(text, start):
        name, value = field["name"], field["value"].strip()
        if names.is_wanted(name) and is_secret_cell(name, value, names, is_sure=True):
            yield _trimmed(text, *field.span("value"))


def _trimmed(text: str, start: int, end: int) -> Secret:
    value = text[start:end].lstrip()
    return Secret(end - len(value), end - len(value) + len(value.rstrip()))


def _layout_of(line: str) -> _Layout | None:
    margin = end_of(MARGIN, line, 0)
    delimiter = next(filter(line[margin:].__contains__, _CELLS), None)
    return None if delimiter is None else _Layout(delimiter, margin > 0)


def _headings(line: str, layout: _Layout, is_underlined: bool) -> list[str]:
    """The headings in a line. There are none if it may as well be a list of names in code."""
    headings = [cell[cell.lastgroup or 0] for cell in layout.cells(line, 0)]
    if is_underlined:
        return [heading.strip(" *`") for heading in headings]
    if layout.delimiter == ",":
        headings[1:] = [heading.removeprefix(" ") for heading in headings[1:]]
    # pandas leaves out the heading of its first column.
    named = headings[1:] if headings[0] == "" and layout.delimiter in (",", _SPACES) else headings
    return headings if len(headings) > 1 and all(map(_PLAIN_HEADING.fullmatch, named)) else []


def secret_columns(headings: Sequence[str], names: Names) -> dict[int, str]:
    """Those of the headings that are one of the names, by their position."""
    return {
        column: heading
        for column, heading in enumerate(headings)
        if len(heading) <= _LONGEST_HEADING and names.is_wanted(heading)
    }


def is_secret_cell(name: str, value: str, names: Names, is_sure: bool) -> bool:
    """Whether a cell under one of the names may be a secret, and not a dash or a description.
    Unless it is sure that this is a table, the cell must look like one."""
    if names.is_listed(name):
        return value != ""
    if not is_sure and (not lookalikes.looks_random(value) or is_secret_name(value[-64:])):
        return False
    # Tables also have columns such as `Token`, `has_password` and `Condition to pass`.
    doubts = lookalikes.is_ordinary_name, lookalikes.is_prose, _MAY_HEAD_OTHER_THINGS.search
    if any(doubt(name) for doubt in doubts) and not lookalikes.looks_random(value):
        return False
    is_a_sign = len(value) <= 3 and not any(map(str.isalnum, value))
    return not is_a_sign and lookalikes.is_secret_value(name, value)
