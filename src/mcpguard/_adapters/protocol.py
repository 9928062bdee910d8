"""MCP's messages in the shape that they have on the wire, which both major versions of the SDK and
the gateway share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from .._engine.engine import Request
from .._names import Kind
from .._refusal import Refusal, unavailable
from .._values import Call

Json = dict[str, Any]

CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
SUBSCRIPTION = "io.modelcontextprotocol/subscriptionId"
HEADER_MISMATCH = -32020
UPDATED = "notifications/resources/updated"

ITEM_CALLS: dict[str, Kind] = {"resources/read": "resource", "prompts/get": "prompt"}
ITEM_LISTS: dict[str, tuple[Kind, str, str]] = {
    "resources/list": ("resource", "resources", "uri"),
    "resources/templates/list": ("resource", "resourceTemplates", "uriTemplate"),
    "resources/directory/read": ("resource", "resources", "uri"),
    "skills/list": ("resource", "skills", "uri"),
    "prompts/list": ("prompt", "prompts", "name"),
}
"""What each lists, the key of the list in its result, and the field that names an entry."""
SUBSCRIBING = ("resources/subscribe", "subscriptions/listen")
ITEM_METHODS = frozenset(
    {*ITEM_CALLS, *ITEM_LISTS, *SUBSCRIBING, "completion/complete", "skills/get"}
)
"""All the requests that are about resources or prompts."""

SECOND_NAME = re.compile(r"__[0-9a-f]{12}_.", re.S)
"""FastMCP also runs an app's tool under such a name, which it does not list and no rule spells."""

# It has a field that must be ticked, because some clients accept an empty form by themselves.
_APPROVAL_FORM = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Run this call"}},
    "required": ["approve"],
}


@dataclass(slots=True)
class WireRequest(Request):
    """A request that calls a tool, reads a resource or gets a prompt."""

    params: Json = field(default_factory=dict)
    modern: bool = False
    """Whether the protocol has rounds in place of requests from the server to the client."""
    round: int = 0
    has_tickets: bool = True
    """Whether its rounds are to be tied together."""

    def refuse(self, refusal: Refusal) -> None:
        self.fault = self.fault or refusal


def arguments_in(params: Json) -> Any:
    arguments = params.get("arguments")
    return {} if arguments is None else arguments


def dumped(message: Any) -> Json:
    if isinstance(message, dict):
        return message
    data: Json = message.model_dump(by_alias=True, mode="json", exclude_none=True)
    return data


def is_modern(version: object) -> bool:
    """Whether this protocol version has rounds in place of requests from server to client."""
    return isinstance(version, str) and version >= "2026-07-28"


def tools_in(listing: Json) -> Iterator[Json]:
    """The tools on a page of a list. What is malformed is left out, since no rule could judge
    it."""
    tools = listing.get("tools")
    for tool in tools if isinstance(tools, list) else ():
        named = isinstance(tool, dict) and isinstance(tool.get("name"), str)
        if named and isinstance(tool.get("inputSchema"), dict):
            yield tool


async def refuse_second_name(request: WireRequest) -> None:
    """A guard outside the server cannot tell what a `SECOND_NAME` stands for."""
    name = request.tool
    if not (isinstance(name, str) and SECOND_NAME.match(name)):
        return
    if await request.route.connection.schema(name) is None:
        request.refuse(unavailable("second name"))


def can_show_form(capabilities: object) -> bool:
    """Whether a client can put a form to its user. One that names neither mode has forms only."""
    modes = None if capabilities is None else dumped(capabilities).get("elicitation")
    return isinstance(modes, dict) and (modes.get("form") is not None or modes.get("url") is None)


def approval_form(call: Call) -> Json:
    """The params of the `elicitation/create` request that asks a person to approve a call."""
    message = f"Approve this {'tool call' if call.kind == 'tool' else 'request'}?\n{call}"
    return {"mode": "form", "message": message, "requestedSchema": _APPROVAL_FORM}


def approves(answer: object) -> bool:
    accepted = isinstance(answer, dict) and answer.get("action") == "accept"
    content = answer.get("content") if isinstance(answer, dict) and accepted else None
    return isinstance(content, dict) and content.get("approve") is True
