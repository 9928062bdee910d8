"""A server's tools as plain values, from whichever form the caller holds them in."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from .._conditions.paths import Path, Schema, Unjudgeable, declared_types, properties
from .._files.tool_lists import WireTool, wire_tools


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str = ""
    schema: Schema = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)
    output_schema: Schema | None = None
    wire: WireTool = field(default_factory=dict)
    server: str | None = None
    """The name by which rules know its server, if that is known."""

    @cached_property
    def arguments(self) -> list[str]:
        return list(properties(self.schema))

    def about(self, *steps: str) -> list[Schema]:
        """The schemas of what is at this path."""
        return Path(steps).declared(self.schema)

    def says(self, argument: str) -> str:
        """An argument's description."""
        texts = (node.get("description") for node in self._as_written(argument))
        return next((text for text in texts if isinstance(text, str)), "")

    def items(self, argument: str) -> tuple[str, ...]:
        """The steps to an argument's elements if it is an array, or else to itself."""
        return (argument, "*") if self.types(argument) == {"array"} else (argument,)

    def takes_any_text(self, *steps: str) -> bool:
        types = self.types(*steps)
        return (not types or "string" in types) and not self.choices(*steps)

    def types(self, *steps: str) -> set[str]:
        """The JSON types of an argument, where an integer is a number. Empty if any will do."""
        return {kind.replace("integer", "number") for kind in declared_types(self.about(*steps))}

    def choices(self, *steps: str) -> list[object]:
        """The only values that an argument may have. Empty if it is free."""
        found = []
        for node in self.about(*steps):
            if "const" in node:
                found.append(node["const"])
            elif isinstance(node.get("enum"), list):
                found += node["enum"]
            elif node.get("type") != "null":
                return []
        return found

    def defaults(self, path: Path, sent: list[Path]) -> Iterator[object]:
        """What the server puts at a path when it, or what holds it, is left out. Calls are known
        to have the paths in `sent`."""
        for depth in range(1, len(path.steps) + 1):
            holder, rest = path.steps[:depth], Path(("default", *path.steps[depth:]))
            if all(other.steps[:depth] != holder for other in sent):
                for default in self._defaults(*holder):
                    with contextlib.suppress(Unjudgeable):
                        yield from rest.values({"default": default})

    def requires(self, argument: str) -> bool:
        return _requires(self.schema, argument)

    def _defaults(self, *steps: str) -> list[object]:
        if any(_requires(holder, steps[-1]) for holder in self.about(*steps[:-1])):
            return []
        defaults = (node.get("default") for node in self._as_written(*steps))
        return [default for default in defaults if default is not None]

    def _as_written(self, *steps: str) -> list[Schema]:
        """A default or a description stands beside `anyOf` or `$ref`, where `about` does not
        look."""
        written = (properties(holder).get(steps[-1]) for holder in self.about(*steps[:-1]))
        return [node for node in written if isinstance(node, dict)] + self.about(*steps)


ToolsByServer = Mapping[str | None, list[Tool]]
"""Tools under the names by which rules know their servers, or under None if that is not known."""


def read_tools(listing: object, server: str | None = None) -> list[Tool]:
    """Takes a `tools/list` result or its tools, as wire dicts or as the SDKs' objects."""
    return [_tool(wire, server) for wire in wire_tools(listing)]


def _requires(schema: Schema, name: str) -> bool:
    required = schema.get("required")
    return isinstance(required, list) and name in required


def _tool(wire: WireTool, server: str | None) -> Tool:
    return Tool(
        wire["name"],
        wire.get("description") or "",
        wire.get("inputSchema") or {},
        wire.get("annotations") or {},
        wire["outputSchema"] if isinstance(wire.get("outputSchema"), dict) else None,
        wire,
        server,
    )
