"""Reads TOML, and changes an entry's command in place."""

import tomllib
from collections.abc import Mapping, Sequence
from typing import Any

import tomlkit


def parse(text: str) -> Any:
    """Raises ValueError, with a line and a column."""
    return tomllib.loads(text)


def dump(data: Mapping[str, Any]) -> str:
    return tomlkit.dumps(data).rstrip()


def with_commands(text: str, commands: Mapping[tuple[str, ...], Sequence[str]]) -> str:
    """Give the entry at each path of keys a new `command` and `args`."""
    document = tomlkit.parse(text)
    for keys, (program, *arguments) in commands.items():
        entry: Any = document
        for key in keys:
            entry = entry[key]
        if entry["command"] != program:
            entry["command"] = program
        if "args" not in entry:
            entry["args"] = arguments
        elif not arguments and "#" not in entry["args"].as_string() + entry["args"].trivia.comment:
            del entry["args"]
        else:
            _new_start(entry["args"], arguments)
    return document.as_string()


def _new_start(array: Any, new: list[str]) -> None:
    """Replace the first elements only. Those that stay keep their layout and comments."""
    old = list(array)
    while old and new and old[-1] == new[-1]:
        del old[-1], new[-1]
    for position, word in enumerate(new, len(old)):
        array.insert(position, word)
    for _ in old:
        del array[0]
