"""Makes lint's findings, escaping whatever a server wrote so that it is safe to print."""

from collections.abc import Sequence

from .._text import printable
from .._values import Finding
from .catalog import Tool

_NAMES_SHOWN = 5


def finding(code: str, where: str, message: str, tools: Sequence[Tool] = ()) -> Finding:
    """`<tools>` in the message stands for the first few of their names."""
    names = tuple(dict.fromkeys(tool.name for tool in tools))
    message = printable(message.replace("<tools>", some_of(names), 1))
    return Finding(code=code, rule=printable(where), message=message, tools=names)


def some_of(names: Sequence[str]) -> str:
    shown = ", ".join(printable(name, 80) for name in names[:_NAMES_SHOWN])
    if len(names) > _NAMES_SHOWN:
        return f"{shown} and {len(names) - _NAMES_SHOWN} more"
    return shown
