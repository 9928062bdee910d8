"""Reads the indentation of lines, also behind the margin that `cat -n`, grep or a diff adds."""

import re
from collections.abc import Iterator

from .names import NEAR

LINE_NUMBER = r"(?:[\w./-]++:)?\d++[:\t→]"
"""A pattern for a line's number, and for the name of its file."""

MARGIN = re.compile(rf"[ \t]*+{LINE_NUMBER}")
"""What stands before the text of a numbered line."""
# grep sets off the lines around a match with hyphens.
_NUMBER_BELOW = r"[ \t]*+(?:[\w./-]{1,256}?[:-])??\d{1,12}+[-:\t→]"
_LINE_BELOW = {
    (is_numbered, is_indented): re.compile(
        rf"""
        [ \t\r]*+ \n (?>(?: (?:{number})? {sign} [ \t\r]*+ \n )*)
        (?>{number}) (?P<indent> {sign} [ \t]*+ ) (?P<line> [^\r\n]++ )
        """,
        re.VERBOSE,
    )
    for is_numbered, number in ((False, ""), (True, _NUMBER_BELOW))
    for is_indented, sign in ((False, ""), (True, "[-+]?+"))
}


def line_before(text: str, position: int) -> str:
    """What stands on a line before this position, as far as it is near."""
    return text[max(0, position - NEAR) : position].rpartition("\n")[2]


def lines_under(text: str, position: int, before_key: str) -> Iterator[re.Match[str]]:
    """The lines that belong to a key, whose own line ends at this position.

    They are indented further, or are the items of a list at the key's own depth. If the key is
    indented, the text may be a diff, so a sign in the first column counts as indentation.
    """
    number = MARGIN.match(before_key)
    indent = before_key[number.end() :] if number else before_key
    line_below = _LINE_BELOW[number is not None, indent.startswith((" ", "+", "-"))]
    while line := line_below.match(text, position):
        if len(line["indent"]) + line["line"].startswith("- ") <= len(indent):
            return
        position = line.end()
        yield line
