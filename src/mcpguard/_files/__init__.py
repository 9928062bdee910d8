"""Loads a policy file into rules, or raises one PolicyError that lists every problem."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from .._engine.policy import Policy, Written
from .._values import PolicyError
from . import intercept, native, syntax
from .pins import pins
from .problems import Problems


def load_file(
    path: Path, timezone: ZoneInfo | None, opening: Callable[[Path], None] | None = None
) -> Written:
    """`timezone` is the guard's option, which serves a file that has none. `opening` is told of
    each further file that the policy names, before that is read."""

    def locate(name: str) -> Path:
        named = path.parent / name
        if opening is not None:
            opening(named)
        return named

    problems = Problems(path.name)
    try:
        data = syntax.read(path, problems)
    except (OSError, PolicyError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise PolicyError(f"{os.fspath(path)}: {cause}") from None
    return _load(data, timezone, locate, problems)


def load_dict(mapping: Mapping[str, Any], timezone: ZoneInfo | None) -> Written:
    return _load(mapping, timezone, Path, Problems("policy"))


def _load(
    data: object, timezone: ZoneInfo | None, locate: Callable[[str], Path], problems: Problems
) -> Written:
    if not isinstance(data, Mapping):
        found = "is empty" if data is None else "must be an object"
        raise PolicyError(
            f"{problems.source}: the policy {found}; it needs 'version' and 'default'"
        )
    data = syntax.as_data(data, problems)
    translate = intercept.translate if intercept.recognises(data) else native.translate
    written = translate(data, problems)
    if "pin" in data:
        attached = [*written.attached, *pins(data["pin"], locate, problems)]
        written = dataclasses.replace(written, attached=attached)
    # The guard's own policy would stop at the first rule that does not fit.
    trial = Policy(Written(written.default), written.timezone or timezone)
    for _, rule in written.attached:
        with problems.at(None):
            trial.take_in(rule)
    problems.raise_any()
    return written
