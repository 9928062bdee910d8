"""Works out the command that puts a gateway before an entry's server, or takes it away again."""

import re
from collections.abc import Sequence
from typing import Any

from ..._conditions import parsing
from ..._masking import MASK
from ..._values import PolicyError
from .command_lines import masked_value, without_secrets
from .entry import URL_KEYS, Entry, EntryError

_KEYS_OF_A_URL = (
    *URL_KEYS,
    *("type", "headers", "headersHelper", "http_headers", "env_http_headers"),
    *("bearer_token_env_var", "auth", "oauth", "oauth_resource", "scopes"),
    *("authProviderType", "targetAudience", "targetServiceAccount"),
)


def server_name(entry: Entry) -> str:
    """The name by which rules know the entry's server. Raises EntryError."""
    try:
        if entry.name != "--" and "$" not in entry.name:  # the host might expand it
            return parsing.name(entry.name)
    except PolicyError:
        pass
    raise EntryError("its name cannot be given to --server; rename it")


def wrapped(entry: Entry, gateway: Sequence[str]) -> list[str]:
    """The entry's command behind `gateway`, in place of any earlier one. Raises EntryError."""
    earlier, command = entry.gateway(), entry.command()
    if not command:
        raise EntryError("it has a URL, and its sign-in belongs to the host")
    source = earlier.source if earlier else ["--", *command]
    return [*gateway, "--server", server_name(entry), *source]


def unwrapped(entry: Entry) -> list[str] | None:
    """The command that the entry's gateway starts, or None if it has none. Raises EntryError."""
    if "mcpguard" not in str(entry.fields).lower():
        return None  # whatever else may be wrong with it
    gateway = entry.gateway()
    if gateway and not gateway.command:
        raise EntryError("its gateway reaches a URL; write the host's own entry for that URL again")
    return gateway.command if gateway else None


def keys_of_its_url(entry: Entry) -> list[str]:
    """The keys that must go when the entry gets a command. Codex refuses a file that has both."""
    return [key for key in entry.fields if key in _KEYS_OF_A_URL]


def replacement_for_url(entry: Entry, gateway: Sequence[str]) -> dict[str, Any]:
    """The keys that take their place, with masks for the secrets. Raises EntryError."""
    command = [*gateway, "--server", server_name(entry), "--url", entry.url()]
    program, *arguments = without_secrets(command)
    values = {name: masked_value(value) for name, value in entry.headers().items()}
    if "bearer_token_env_var" in entry.fields:
        values["Authorization"] = f"Bearer {MASK}"
    inherited = entry.table("env_http_headers")
    variables = {name: "MCP_HEADER_" + re.sub(r"\W", "_", name).upper() for name in values}
    for name, variable in (variables | inherited).items():
        arguments += ["--header-env", f"{name}={variable}"]
    fields = {
        "type": "stdio" if "type" in entry.fields else None,
        "command": program,
        "args": arguments,
        "env": {variables[name]: value for name, value in values.items()},
        "env_vars": list(inherited.values()),
    }
    return {key: value for key, value in fields.items() if value}
