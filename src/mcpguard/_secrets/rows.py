"""Finds the secrets in rows that follow a list of headings: those of SQL's `INSERT`, and arrays."""

import re
from collections.abc import Callable, Iterator, Sequence

from . import json_text
from .names import Names
from .tables import is_secret_cell, secret_columns
from .values import Secret

HEADINGS_KEYS = ("columns", "headers", "fields")
ROWS_KEYS = ("rows", "data", "values")

_NAME = r"[\w .-]{1,64}+"
_HEADING = rf"""(?:"{_NAME}"|'{_NAME}'|`{_NAME}`|{_NAME})"""
_HEADINGS = re.compile(
    rf"""
    [(\[] \s*+ (?P<headings> {_HEADING} (?>(?: ,\s*+ {_HEADING} )*) ) \s*+ [)\]] \s*+
    (?: (?P<keyword> (?i:values) | ,\s*+ ["'](?:{"|".join(ROWS_KEYS)})["'] \s*+:\s*+\[ ) | , )
    """,
    re.VERBOSE,
)
_ROW_START = re.compile(r"[\s,]*+[(\[]")
_ITEM = re.compile(
    r"""
    \s*+ (?: " (?P<double> (?>(?:[^"\\]++|\\.)*) ) " | ' (?P<single> (?>(?:[^'\\]++|\\.|'')*) ) '
           | (?P<bare> [\w.+-]++ (?:\(\))? ) )
    \s*+ [,)\]]
    """,
    re.VERBOSE,
)


def find(text: str, names: Names, is_in_string: Callable[[int], bool]) -> Iterator[Secret]:
    """The secrets in a text's rows, but not in those inside a string of JSON."""
    if not (names.signs and names.has_heading_in_a_list(text)):
        return
    position = 0
    while found := _HEADINGS.search(text, position):
        position = found.end()
        headings = [each.strip().strip("\"'`") for each in found["headings"].split(",")]
        # Without a keyword, only the first list in a list may be its headings.
        is_first = text[max(0, found.start() - 64) : found.start()].rstrip().endswith("[")
        is_table = (found["keyword"] or is_first) and not is_in_string(found.start())
        columns = _columns(headings, names, bool(found["keyword"])) if is_table else {}
        while columns and (row := _row_at(text, position)):
            position = row[-1].end()
            if len(row) == len(headings):
                for column, name in columns.items():
                    yield from _secret_in(row[column], name, names, bool(found["keyword"]))


def in_data(
    headings: object, rows: object, names: Names, *, is_sure: bool
) -> Iterator[tuple[int, int]]:
    """The row and the column of each secret, if these are a list of headings and one of rows."""
    if not (isinstance(headings, list | tuple) and isinstance(rows, list | tuple)):
        return
    if not all(isinstance(heading, str) for heading in headings):
        return
    columns = _columns(headings, names, is_sure)
    for index, row in enumerate(rows if columns else ()):
        if isinstance(row, list | tuple) and len(row) == len(headings):
            yield from ((index, column) for column in _secret_items(row, columns, names, is_sure))


def _columns(headings: Sequence[str], names: Names, is_sure: bool) -> dict[int, str]:
    """A first list such as `("password", "secret")` is more likely a name with its value."""
    columns = secret_columns(headings, names)
    return columns if is_sure or len(columns) < len(headings) else {}


def _secret_items(
    row: Sequence[object], columns: dict[int, str], names: Names, is_sure: bool
) -> Iterator[int]:
    for column, name in columns.items():
        item = row[column]
        if (
            is_secret_cell(name, item, names, is_sure)
            if type(item) is str
            else names.is_listed(name)
        ):
            yield column


def _row_at(text: str, position: int) -> list[re.Match[str]]:
    row: list[re.Match[str]] = []
    start = _ROW_START.match(text, position)
    while start and (item := _ITEM.match(text, start.end())):
        row.append(item)
        start = item if item[0].endswith(",") else None
    return row


def _secret_in(item: re.Match[str], name: str, names: Names, is_sure: bool) -> Iterator[Secret]:
    part = item.lastgroup or 0
    if part == "bare":
        if names.is_listed(name):
            yield Secret(*item.span(part), '"')
    elif is_secret_cell(name, json_text.unescape(item[part]), names, is_sure):
        yield Secret(*item.span(part))
