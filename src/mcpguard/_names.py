"""What a call is aimed at. A tool is known by a plain string, and anything else by an `Item`, so
that no tool can pass for a resource or a prompt, whatever it is named."""

from typing import Any, Literal, NamedTuple

Kind = Literal["resource", "prompt"]
KINDS: tuple[Kind, ...] = ("resource", "prompt")

SCHEMAS: dict[Kind, dict[str, Any]] = {
    "resource": {"type": "object", "properties": {"uri": {"type": "string"}}},
    "prompt": {"type": "object", "additionalProperties": True},
}
"""What stands for an input schema, which only a tool has. Conditions know a call to a prompt by
this very object, so it must not be copied."""


class Item(NamedTuple):
    """A resource or a prompt. As the target of a rule, its name may be a pattern."""

    kind: Kind
    name: str
    """A resource's URI, or a prompt's name."""

    def __str__(self) -> str:
        return f"{self.kind}:{self.name}"


Name = str | Item


def parse_name(text: str) -> Name:
    """Read a name where one list holds all kinds: `resource:URI`, `prompt:NAME`, or a tool's."""
    for kind in KINDS:
        if isinstance(text, str) and text.startswith(f"{kind}:"):
            return Item(kind, text.removeprefix(f"{kind}:"))
    return text


def kind_of(name: object) -> Literal["tool"] | Kind:
    return name.kind if isinstance(name, Item) else "tool"


def arguments_of(name: Name, given: dict[str, object]) -> dict[str, object]:
    """The arguments of a call. A resource has only its URI."""
    return {"uri": name.name} if isinstance(name, Item) and name.kind == "resource" else given
