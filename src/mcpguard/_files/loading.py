"""Loads a policy file into rules, or raises one PolicyError that lists every problem."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from .._engine.policy import FileRules, Policy
from .._values import PolicyError
from . import intercept, native, syntax
from .pins import pins
from .problems import Problems

_NEEDED = "'version' and 'default'"


def load_file(
    path: Path, timezone: ZoneInfo | None, opening: Callable[[Path], None] | None = None
) -> FileRules:
    """`timezone` is the guard's option, which serves a file that has none. `opening` is told of
    each further file that the policy names, before that is read."""

    def locate(name: str) -> Path:
        named = path.parent / name
        if opening is not None:
            opening(named)
        return named

    problems = Problems(path.name)
    return _load(read_object(path, problems, _NEEDED), timezone, locate, problems)


def load_dict(mapping: Mapping[str, Any], timezone: ZoneInfo | None) -> FileRules:
    problems = Problems("policy")
    return _load(_as_object(mapping, problems, _NEEDED), timezone, Path, problems)


def read_object(path: Path, problems: Problems, needed: str) -> dict[str, Any]:
    """`needed` names its keys, for the message about a file that has none."""
    try:
        data = syntax.read(path, problems)
    except (OSError, PolicyError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise PolicyError(f"{os.fspath(path)}: {cause}") from None
    return _as_object(data, problems, needed)


def _as_object(data: object, problems: Problems, needed: str) -> dict[str, Any]:
    if not isinstance(data, Mapping):
        found = "is empty" if data is None else "must be an object"
        raise PolicyError(f"{problems.source}: {problems.what} {found}; it needs {needed}")
    return syntax.as_data(data, problems)


def _load(
    data: dict[str, Any],
    timezone: ZoneInfo | None,
    locate: Callable[[str], Path],
    problems: Problems,
) -> FileRules:
    translate = intercept.translate if intercept.recognises(data) else native.translate
    written = translate(data, problems)
    if "pin" in data:
        attached = [*written.attached, *pins(data["pin"], locate, problems)]
        written = dataclasses.replace(written, attached=attached)
    # The guard's own policy would stop at the first rule that does not fit.
    trial = Policy(FileRules(written.default), written.timezone or timezone)
    for _, rule in written.attached:
        with problems.at(None):
            trial.take_in(rule)
    problems.raise_any()
    return written
