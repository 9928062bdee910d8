"""The `pin` key of a policy file, which names other files."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from .._engine.rule import Attached
from .._rules.pin import Pin, Pinned
from .._values import PolicyError
from .forms import checked
from .problems import Problems
from .tool_lists import definitions_of, load_tools

_NAME = {"type": "string", "minLength": 1}


def _file_names(value: object) -> list[str]:
    names: list[Any] = value if isinstance(value, list) else [value]
    if not names or not all(isinstance(name, str) and name and "\0" not in name for name in names):
        raise PolicyError("expected the name of a file from `scan --save`, or a list of them")
    return names


PinKey = Annotated[
    list[str],
    checked(_file_names, anyOf=[_NAME, {"type": "array", "items": _NAME, "minItems": 1}]),
]


def pins(written: object, locate: Callable[[str], Path], problems: Problems) -> list[Attached]:
    """The files together are one list."""
    try:
        names = _file_names(written)
    except PolicyError:
        return []  # the model of the policy reports it
    definitions = []
    for name in names:
        path = locate(name)
        try:
            definitions += definitions_of(load_tools(path))
        except OSError as error:
            problems.add(("pin",), f"{path}: {error.strerror}; `scan --save` writes such a file")
        except PolicyError as error:
            problems.add(("pin",), f"{name}: {str(error).removeprefix(f'{path.name}: ')}")
    with problems.at(("pin",)):
        return [Attached(None, Pin(pinned=Pinned(definitions), where=problems.where(("pin",))))]
    return []
