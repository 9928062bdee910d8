"""Finds the values of a Kubernetes Secret, which are secrets whatever their keys are."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from . import json_text
from .lines import line_before, lines_under
from .lookalikes import is_placeholder
from .values import BLOCK_MARKER, STRING, Secret

SIGN = r"""kind["']?: ?["']?Secret"""
"""A pattern in native syntax that every text with a Secret matches."""

_KIND = r"""kind["']?: ?["']?(Secret|SecretList|ConfigMap)(?![\w.])"""
_ANY_KIND = re.compile(_KIND)
_NEXT_KIND = re.compile(
    rf"""[\s\d→+,"']{{1,64}}(?:immutable\W{{1,4}}\w{{4,5}}\W{{1,64}})?{_KIND}"""
)
_DATA = re.compile(r"""(?<![\w.-])(["']?)(?:data|stringData)\1:[ \t]*+""")
_KEY = re.compile(r"""(["']?)[\w.-]++\1:[ \t]*+""")


def is_secret_data(members: Mapping[Any, object], key: object) -> bool:
    """Whether this member of an object holds the values of a Secret."""
    return key in ("data", "stringData") and members.get("kind") == "Secret"


def find(text: str, is_in_string: Callable[[int], bool]) -> Iterator[Secret]:
    """The values of each Secret in YAML or JSON, but not of those inside a string of JSON."""
    if "Secret" not in text or not _ANY_KIND.search(text):
        return
    last_kind, end = "", 0
    for data in _DATA.finditer(text):
        if data.start() < end or (data[1] != '"' and is_in_string(data.start())):
            continue
        last_kind = [last_kind, *_ANY_KIND.findall(text, end, data.start())][-1]
        read = _json_values if text.startswith("{", data.end()) else _yaml_values
        secrets, end = read(data)
        # kubectl sorts the keys, so there the kind comes right after the data.
        next_kind = _NEXT_KIND.match(text, end)
        if (next_kind[1] if next_kind else last_kind) != "ConfigMap" and (next_kind or last_kind):
            yield from secrets


def _json_values(data: re.Match[str]) -> tuple[list[Secret], int]:
    """The values of the object after this key, and where the object ends."""
    end = json_text.end_of_value(data.string, data.end())
    strings = list(STRING.finditer(data.string, data.end(), end))
    values = [string for string in strings if not data.string.startswith(":", string.end())]
    return [Secret(*value.span(), value["quote"]) for value in values if value["content"]], end


def _yaml_values(data: re.Match[str]) -> tuple[list[Secret], int]:
    """The values of the mapping under this key, line by line, and where the mapping ends."""
    text, secrets, end, indent = data.string, [], data.end(), None
    for line in lines_under(text, data.end(), line_before(text, data.start())):
        indent, start, end = indent or line["indent"], line.start("line"), line.end()
        if len(line["indent"]) == len(indent) and (key := _KEY.match(text, start)):
            start = key.end()
        is_syntax = BLOCK_MARKER.match(text, start) or text.startswith("#", start)
        if not (is_syntax or is_placeholder(text[start:end].strip("\"'"))):
            secrets.append(Secret(start, end))
    return secrets, end
