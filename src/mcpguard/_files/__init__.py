"""Loads a policy file into rules, or raises one PolicyError that lists every problem."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .._engine.policy import Policy
from .._engine.rule import Attached
from .._values import PolicyError
from . import intercept, native, syntax
from .problems import Problems


def load_file(path: Path) -> tuple[str, list[Attached]]:
    """The file's default and its rules."""
    problems = Problems(path.name)
    try:
        data = syntax.read(path, problems)
    except (OSError, PolicyError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise PolicyError(f"{os.fspath(path)}: {cause}") from None
    return _load(data, problems)


def load_dict(mapping: Mapping[str, Any]) -> tuple[str, list[Attached]]:
    return _load(mapping, Problems("policy"))


def _load(data: object, problems: Problems) -> tuple[str, list[Attached]]:
    if not isinstance(data, Mapping):
        found = "is empty" if data is None else "must be an object"
        raise PolicyError(
            f"{problems.source}: the policy {found}; it needs 'version' and 'default'"
        )
    data = syntax.as_data(data, problems)
    dialect = intercept if intercept.recognises(data) else native
    default, attached = dialect.translate(data, problems)
    counters = Policy(default)
    for _, rule in attached:
        with problems.at(None):
            counters.add_count(rule)
    problems.raise_any()
    return default, attached
