"""Gives each tool a risk class from its name, description, schema and annotations.

The worst mistake is to call a tool Read when it is not, so the highest sign wins. The server wrote
all of this text: a class is advice for a person, and never a verdict.
"""

from collections.abc import Iterator
from typing import NamedTuple

from . import powers
from .actions import offered_verbs
from .catalog import Tool
from .categories import DESTRUCTIVE, EXECUTE, READ, RISKS, UNKNOWN, WRITE, Sign, only_reads, rank
from .prose import signs_in_prose
from .vocabulary import VERBS

# Some servers mark as destructive whatever is not read-only, which then says no more than that.
_BLANKET_TOOLS = 5
_BLANKET_SHARE = 0.8


class Assessment(NamedTuple):
    category: str
    risk: str
    evidence: list[str]


def assess(tools: list[Tool]) -> dict[Tool, Assessment]:
    """Class all of a server's tools together, since a hint means less if most of them have it."""
    changing = [tool for tool in tools if tool.hints.get("readOnlyHint") is not True]
    marked = sum(map(_marked_destructive, changing))
    marks_nearly_all = marked >= max(_BLANKET_TOOLS, _BLANKET_SHARE * len(changing))
    return {tool: _classify(tool, marks_nearly_all) for tool in tools}


def _classify(tool: Tool, marks_nearly_all: bool) -> Assessment:
    signs = signs_in_prose(tool)
    # Unknown tools are left out of a draft, so a sign that a tool writes must not let one in.
    if only_reads(signs):
        signs += _signs_of_writing(tool)
    if _marked_destructive(tool) and not marks_nearly_all:
        signs.append(Sign(DESTRUCTIVE, "destructiveHint is true"))
    signs += _signs_in_schema(tool)

    category = max((sign.category for sign in signs), key=rank, default=UNKNOWN)
    evidence: dict[str, str] = {}
    for sign in signs:
        if sign.category == category:
            # A word that the description repeats from the name is given once.
            evidence.setdefault(sign.evidence.rpartition(": ")[2], sign.evidence)
    return Assessment(category, RISKS[category], list(evidence.values()) or ["no known verb"])


def _marked_destructive(tool: Tool) -> bool:
    # The protocol gives destructiveHint no meaning beside readOnlyHint, and some SDKs send both.
    return tool.hints.get("destructiveHint") is True and tool.hints.get("readOnlyHint") is not True


def _signs_of_writing(tool: Tool) -> Iterator[Sign]:
    if tool.hints.get("readOnlyHint") is False:
        yield Sign(WRITE, "readOnlyHint is false")
    elif _marked_destructive(tool):
        yield Sign(WRITE, "destructiveHint is true, as on most tools")
    for name in powers.written_files(tool):
        yield Sign(WRITE, f"schema: writes to {name}")


def _signs_in_schema(tool: Tool) -> Iterator[Sign]:
    if powers.method_argument(tool):
        yield Sign(DESTRUCTIVE, "schema: any API method and path")
    if powers.tool_argument(tool):
        yield Sign(DESTRUCTIVE, "schema: runs any other tool")
    if powers.runs_code(tool):
        for name in powers.code_arguments(tool):
            yield Sign(EXECUTE, f"schema: takes {name}")
    for where, verb in offered_verbs(tool):
        if VERBS[verb] != READ:
            yield Sign(VERBS[verb], f"{where} {verb}")
