"""A server's tools as plain values, with what their schemas say of each argument."""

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

    def schemas_at(self, *steps: str) -> list[Schema]:
        """The schemas of what is at this path."""
        return Path(steps).declared(self.schema)

    def description_of(self, argument: str) -> str:
        """An argument's description."""
        texts = (node.get("description") for node in self._as_written(argument))
        return next((text for text in texts if isinstance(text, str)), "")

    def steps_to_values(self, argument: str) -> tuple[str, ...]:
        """The steps to an argument's elements if it is an array, or else to itself."""
        return (argument, "*") if self.types(argument) == {"array"} else (argument,)

    def takes_any_text(self, *steps: str) -> bool:
        types = self.types(*steps)
        return (not types or "string" in types) and not self.choices(*steps)

    def types(self, *steps: str) -> set[str]:
        """The JSON types of an argument, where an integer is a number. Empty if any will do."""
        return {
            kind.replace("integer", "number") for kind in declared_types(self.schemas_at(*steps))
        }

    def choices(self, *steps: str) -> list[object]:
        """The only values that an argument may have. Empty if any value will do."""
        found = []
        for node in self.schemas_at(*steps):
            if "const" in node:
                found.append(node["const"])
            elif isinstance(node.get("enum"), list):
                found += node["enum"]
            elif node.get("type") != "null":
                return []
        return found

    def defaults(self, path: Path, sent: list[Path]) -> Iterator[object]:
        """The defaults that apply when a path, or an object on the way to it, is left out.
        `sent` has the paths that every call must send, whose defaults never apply."""
        for depth in range(1, len(path.steps) + 1):
            holder, rest = path.steps[:depth], Path(("default", *path.steps[depth:]))
            if all(other.steps[:depth] != holder for other in sent):
                for default in self._defaults(*holder):
                    with contextlib.suppress(Unjudgeable):
                        yield from rest.values({"default": default})

    def requires(self, argument: str) -> bool:
        return _requires(self.schema, argument)

    def _defaults(self, *steps: str) -> list[object]:
        if any(_requires(holder, steps[-1]) for holder in self.schemas_at(*steps[:-1])):
            return []
        defaults = (node.get("default") for node in self._as_written(*steps))
        return [default for default in defaults if default is not None]

    def _as_written(self, *steps: str) -> list[Schema]:
        """The schemas at a path, and also the one that joins them with `anyOf` or `$ref`, since
        a default or a description is written there."""
        written = (properties(holder).get(steps[-1]) for holder in self.schemas_at(*steps[:-1]))
        return [node for node in written if isinstance(node, dict)] + self.schemas_at(*steps)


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
