"""Reads the options and arguments that several commands have."""

import json
from typing import Any

import click

from .loading import PolicyName


def caller_name(text: str) -> str:
    if not text.strip():
        raise click.BadParameter("expected a name")
    return text


def guard_options(policy: PolicyName, **flags: Any) -> dict[str, Any]:
    """The flags that were given."""
    options = {name: value for name, value in flags.items() if value not in (None, False, ())}
    if options and policy.variable:
        flag = next(iter(options)).replace("_", "-").replace("args", "arg")
        raise click.UsageError(f"--{flag} would change the Guard; set that in {policy.path.name}")
    return options


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if isinstance(value, dict):
        return value
    raise click.UsageError("""the arguments must be a JSON object, such as '{"vmid": 105}'""")
