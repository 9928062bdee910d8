"""What a server's list shows a model of one tool, in a form that is the same however it came."""

import json
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

import pydantic

from .._text import digest

FLAG_DESCRIPTION = "Set to true to confirm that you mean to make this call."

_SCHEMAS = ("inputSchema", "outputSchema")
_FOLDED = frozenset(map(str.casefold, ("name", "title", "description", *_SCHEMAS, "annotations")))
# Some SDKs drop any other annotation, and so would see a change where there is none.
_ANNOTATIONS = ("title", "readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")

Parts = dict[str, Any]


class Definition:
    """It does no work until a rule looks at it."""

    def __init__(self, name: str, sent: object, flags: Collection[str] = ()) -> None:
        """`sent` is a wire dict or an SDK's model. Guards on this side may have added `flags`."""
        self.name, self.flags, self._sent = name, flags, sent

    @cached_property
    def parts(self) -> Parts:
        """The title, description, schemas and annotations. What is null or empty is left out."""
        sent = on_the_wire(self._sent)
        # In any letter case, since some clients take `Description` for `description`.
        parts = {key: sent[key] for key in sent if key != "name" and str(key).casefold() in _FOLDED}
        for key in _SCHEMAS:
            if isinstance(parts.get(key), Mapping):
                parts[key] = {k: value for k, value in parts[key].items() if value is not None}
        if isinstance(parts.get("annotations"), Mapping):
            parts["annotations"] = _present({k: parts["annotations"].get(k) for k in _ANNOTATIONS})
        copy: Parts = json.loads(json.dumps(_present(parts)), parse_float=_number)
        return copy

    @cached_property
    def fingerprint(self) -> str | None:
        """None for what JSON cannot hold, or what is nested too deeply to read."""
        try:
            return digest(self.name, self.parts)
        except (TypeError, ValueError, RecursionError):
            return None

    def without(self, flags: Collection[str]) -> "Definition":
        """As it was before a guard added these flags. An argument of the server's own stays."""
        schema = self.parts.get("inputSchema") if self.fingerprint else None
        if not flags or not isinstance(schema, dict):
            return self
        schema = dict(schema)
        arguments = schema.pop("properties", {})
        if not isinstance(arguments, dict):
            return self
        schema["properties"] = {
            name: argument
            for name, argument in arguments.items()
            if name not in flags or argument != flag_schema()
        }
        return Definition(self.name, {**self.parts, "inputSchema": schema})


Entries = Sequence[Definition]
"""All that one list has under one name. A server may list a name twice, or not at all."""


def flag_schema() -> dict[str, str]:
    """How a guard lists a confirm flag that it adds."""
    return {"type": "boolean", "description": FLAG_DESCRIPTION}


def on_the_wire(value: Any) -> Any:
    if hasattr(value, "to_mcp_tool"):  # a FastMCP server's own tool
        value = value.to_mcp_tool()
    if isinstance(value, pydantic.BaseModel):
        return value.model_dump(by_alias=True, mode="json", exclude_none=True)
    return value


def _present(parts: Parts) -> Parts:
    return {key: value for key, value in parts.items() if value not in (None, "", {})}


def _number(text: str) -> float:
    """JSON has one kind of number, and a relay may write 1.0 as 1."""
    number = float(text)
    return int(number) if number.is_integer() else number
