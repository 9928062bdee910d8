"""A server's whole list of tools, as a user hands it over or as `scan --save` writes it.

The file is no format of ours: it is a `tools/list` result.
"""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from .._engine.route import Definition
from .._rules.results import on_the_wire
from .._values import PolicyError
from . import syntax
from .problems import Problems

WireTool = Mapping[str, Any]


def wire_tools(listing: object) -> list[WireTool]:
    """Takes a `tools/list` result or its tools, as wire dicts or as the SDKs' objects."""
    listing = on_the_wire(listing)
    if isinstance(listing, Mapping):
        if listing.get("nextCursor"):
            raise ValueError("this is one page of a tools/list result; give the tools of all pages")
        listing = listing.get("tools")
    if isinstance(listing, str | bytes | Mapping) or not isinstance(listing, Iterable):
        raise ValueError("expected a tools/list result or a list of tools")
    return [_checked(on_the_wire(tool), number) for number, tool in enumerate(listing, 1)]


def definitions_of(listing: object) -> list[Definition]:
    try:
        return [Definition(tool["name"], tool) for tool in wire_tools(listing)]
    except ValueError as error:
        raise PolicyError(str(error)) from None


def load_tools(path: Path) -> object:
    """A saved response, result or list, read as strictly as a policy."""
    with path.open("rb") as file:
        return parse_tools(file.read(syntax.MAX_BYTES + 1), path.name)


def parse_tools(raw: bytes, file_name: str) -> object:
    if len(raw) > syntax.MAX_BYTES:
        raise PolicyError("a list of tools holds at most 8 MiB")
    saved, problems = syntax.parse_json(raw), Problems(file_name)
    result = syntax.as_data(saved if isinstance(saved, dict) else {"tools": saved}, problems)
    problems.raise_any()
    return result.get("result", result)


def saved_form(listing: object) -> str:
    """The same text for the same tools, in whatever order they and their keys came."""
    tools = [
        {key: value for key, value in tool.items() if value is not None}
        for tool in sorted(wire_tools(listing), key=lambda tool: tool["name"])
    ]
    text = json.dumps({"tools": tools}, indent=2, sort_keys=True, ensure_ascii=False)
    # Whoever reviews the file must see what a model would read, so nothing stays invisible.
    return "".join(c if c.isprintable() or c == "\n" else json.dumps(c)[1:-1] for c in text) + "\n"


def _checked(tool: object, number: int) -> WireTool:
    if not isinstance(tool, Mapping) or not isinstance(tool.get("name"), str):
        raise ValueError(f"tool {number} has no name")
    if "inputSchema" not in tool:
        _refuse_other_formats(tool, number)
    for key, kind in ("description", str), ("inputSchema", dict), ("annotations", dict):
        if tool.get(key) is not None and not isinstance(tool[key], kind):
            raise ValueError(f"tool {number} has a malformed {key}")
    return tool


def _refuse_other_formats(tool: WireTool, number: int) -> None:
    """These would pass for tools that take no arguments."""
    if {"category", "risk"} <= tool.keys():
        raise ValueError(
            "this is the report of `scan --json`, which holds no schemas; "
            "`scan --save FILE` writes the tools themselves"
        )
    for key in "input_schema", "parameters", "schema":
        if key in tool:
            raise ValueError(f"tool {number} has {key!r} where MCP has 'inputSchema'")
