"""A server's tools as plain values, from whichever form the caller holds them in."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pydantic

from .._conditions.paths import Path, Schema, Unjudgeable, declared_types, properties


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str = ""
    schema: Schema = field(default_factory=dict)
    hints: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def arguments(self) -> list[str]:
        return list(properties(self.schema))

    def about(self, *steps: str) -> list[Schema]:
        return Path(steps).declared(self.schema)

    def types(self, *steps: str) -> set[str]:
        """The JSON types of an argument, where an integer is a number. Empty if any will do."""
        return {kind.replace("integer", "number") for kind in declared_types(self.about(*steps))}

    def choices(self, *steps: str) -> list[Any]:
        """The only values that an argument may have. Empty if it is free."""
        nodes = [node for node in self.about(*steps) if node.get("type") != "null"]
        lists: list[Any] = [[n["const"]] if "const" in n else n.get("enum") for n in nodes]
        closed = all(isinstance(values, list) for values in lists)
        return [value for values in lists for value in values] if closed else []

    def defaults(self, path: Path, sent: list[Path]) -> Iterator[Any]:
        """What the server puts at a path when it, or what holds it, is left out. Calls are known
        to have the paths in `sent`."""
        for depth in range(1, len(path.steps) + 1):
            holder, rest = path.steps[:depth], Path(("default", *path.steps[depth:]))
            if all(other.steps[:depth] != holder for other in sent):
                for default in self._defaults(*holder):
                    with contextlib.suppress(Unjudgeable):
                        yield from rest.values({"default": default})

    def _defaults(self, *steps: str) -> list[Any]:
        *outer, last = steps
        holders = self.about(*outer)
        if any(isinstance(names := h.get("required"), list) and last in names for h in holders):
            return []
        # A default stands beside `anyOf` or `$ref`, where `about` does not look.
        written = [properties(holder).get(last) for holder in holders]
        nodes = [node for node in written if isinstance(node, dict)] + self.about(*steps)
        return [node["default"] for node in nodes if node.get("default") is not None]

    def requires(self, argument: str) -> bool:
        required = self.schema.get("required")
        return isinstance(required, list) and argument in required


def read_tools(listing: Any) -> list[Tool]:
    """Takes a `tools/list` result or its tools, as wire dicts or as the SDKs' objects."""
    listing = _wire(listing)
    if isinstance(listing, Mapping):
        if listing.get("nextCursor"):
            raise ValueError("this is one page of a tools/list result; give the tools of all pages")
        listing = listing.get("tools")
    if isinstance(listing, str | Mapping) or not isinstance(listing, Iterable):
        raise ValueError("expected a tools/list result or a list of tools")
    return [_tool(_wire(tool), number) for number, tool in enumerate(listing, 1)]


def _wire(value: Any) -> Any:
    if hasattr(value, "to_mcp_tool"):  # a fastmcp server's own tool
        value = value.to_mcp_tool()
    return value.model_dump(by_alias=True) if isinstance(value, pydantic.BaseModel) else value


def _tool(wire: Any, number: int) -> Tool:
    if not isinstance(wire, Mapping) or not isinstance(wire.get("name"), str):
        raise ValueError(f"tool {number} has no name")
    parts: list[Any] = []
    for key, kind in ("description", str), ("inputSchema", dict), ("annotations", dict):
        parts.append(kind() if wire.get(key) is None else wire[key])
        if not isinstance(parts[-1], kind):
            raise ValueError(f"tool {number} has a malformed {key}")
    return Tool(wire["name"], *parts)
