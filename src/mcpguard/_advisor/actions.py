"""Finds the choices of a tool that does one of several things, such as list, create or delete.

They may be in an `enum` at any depth of its schema, or only in a description.
"""

import re
from collections.abc import Iterator

from .._conditions.paths import Schema, alternatives
from .catalog import Tool
from .english import READ_AT_MOST, snake_case, words
from .prose import name_verbs
from .vocabulary import ACTION_ARGUMENTS

# "Supported operations:", "The actions are", "One action (", "Supports:"
_HEADING = re.compile(
    r"\b(?:(?:operation|action|(?:sub)?command)s?\b[^.:(\n]{0,40}(?:[:(]| are | include | such as )"
    r"|supports\b:?|one of\b:?)",
    re.IGNORECASE,
)
_END_OF_SENTENCE = re.compile(r"\.(?:\s|$)|\n\s*\n")
_FIRST_WORD_OF_ITEM = re.compile(r"""(?:^|[,;:|/(\n]|\b(?:or|and)\b)[ '"`*\[-]{0,8}(?=(\w+))""")
_FIRST_WORD_OF_BULLET = re.compile(r"""^[ \t]*(?:[-*•]|\d+[.)])[ '"`*]+(\w+)""", re.MULTILINE)


def offered_verbs(tool: Tool) -> Iterator[tuple[str, str]]:
    """Each verb that the caller can choose, after some words on where the tool offers it."""
    description = tool.description[:READ_AT_MOST]
    for heading in _HEADING.finditer(description):
        for verb in _verbs_in_list(description[heading.end() :]):
            yield "description: can", verb
    for path, schema in _action_arguments(tool.schema):
        nodes = [schema, *alternatives(schema, tool.schema)]
        nodes += [item for node in nodes for item in alternatives(node.get("items"), tool.schema)]
        for node in nodes:
            for verb in _verbs_in_schema(node):
                yield f"schema: {path} can be", verb


def _action_arguments(root: Schema) -> Iterator[tuple[str, Schema]]:
    """The arguments named like `operation`, at any depth. A schema may refer to itself."""
    seen: set[int] = set()
    waiting: list[tuple[str, object]] = [("", root)]
    while waiting:
        prefix, holder = waiting.pop()
        for node in alternatives(holder, root):
            if id(node) in seen:
                continue
            seen.add(id(node))
            members = node.get("properties")
            for name, schema in members.items() if isinstance(members, dict) else ():
                path = f"{prefix}{name}"[-80:]
                waiting.append((f"{path}.", schema))
                if isinstance(schema, dict) and _names_an_action(name):
                    yield path, schema
            below = (node.get(keyword) for keyword in ("items", "additionalProperties"))
            waiting += [(f"{prefix}*.", schema) for schema in below if isinstance(schema, dict)]


def _names_an_action(name: str) -> bool:
    """As `action`, `operationType` and `file_operations` do."""
    plain = snake_case(name).removesuffix("_type").removesuffix("_name").removesuffix("s")
    return plain in ACTION_ARGUMENTS or plain.endswith(("_action", "_operation"))


def _verbs_in_schema(node: Schema) -> list[str]:
    choices = [node["const"]] if "const" in node else node.get("enum")
    if isinstance(choices, list):
        return [verb for choice in choices for verb in name_verbs(words(str(choice)), [])]
    description = node.get("description")
    parts = _END_OF_SENTENCE.split(description[:READ_AT_MOST]) if type(description) is str else []
    return [verb for text in [*parts, "\n".join(parts)] for verb in _verbs_in_list(text)]


def _verbs_in_list(text: str) -> list[str]:
    """The verbs that lead the items of a list at the start of a text. One alone is no list."""
    items = _FIRST_WORD_OF_ITEM.findall(_END_OF_SENTENCE.split(text, maxsplit=1)[0])
    items += _FIRST_WORD_OF_BULLET.findall(text)
    verbs = dict.fromkeys(verb for item in items for verb in name_verbs(words(item), []))
    return list(verbs) if len(verbs) > 1 else []
