"""A saved list of tools: writing one, and letting it stand in for a server."""

from pathlib import Path

from .._adapters.listing import output_schema_of
from .._conditions.paths import Schema
from .._engine.definitions import Definition, Entries
from .._engine.policy import Policy
from .._engine.route import Connection
from .._files.tool_lists import load_tools, parse_tools, saved_form, wire_tools
from .._gateway.target import describe
from .._rules.pin import Pin
from .._text import printable
from .._values import PolicyError
from .output import Failure, echo


def save(listing: object, path: Path, force: bool) -> None:
    """A list is replaced without asking, since that is how a change is accepted."""
    text = saved_form(listing)
    try:
        parse_tools(text.encode(), path.name)
    except PolicyError as error:
        raise Failure(printable(f"not saved, as a pin could not read it: {error}")) from None
    if path.exists() and not force and not _holds_tools(path):
        raise Failure(printable(f"{path} holds no list of tools; --force replaces it"))
    try:
        path.write_text(text, encoding="utf-8", newline="\n")
    except OSError as error:
        raise Failure(printable(f"{path}: {describe(error)}")) from None
    echo(printable(f"Saved the list of tools to {path}."), err=True)


class StandIn(Connection):
    """For commands that judge calls with no server. Without a list, a tool is as it was pinned."""

    def __init__(self, policy: Policy, listing: object = None) -> None:
        self._policy = policy
        self._tools = None if listing is None else wire_tools(listing)

    async def output_schema(self, tool: str) -> Schema | None:
        listed = {sent["name"]: sent for sent in self._tools or ()}
        return output_schema_of(dict(listed.get(tool, {})))

    async def definitions(self, tool: str) -> Entries:
        plan = self._policy.plan(tool)
        if self._tools is None:
            return plan.rules(Pin)[0].pinned.by_name.get(tool, ())
        return [Definition(tool, sent, plan.flags) for sent in self._tools if sent["name"] == tool]


def _holds_tools(path: Path) -> bool:
    try:
        wire_tools(load_tools(path))
    except (OSError, ValueError):
        return False
    return True
