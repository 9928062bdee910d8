"""Judges the resources and prompts of a wrapped FastMCP server where no request of its own brings
them, as when another server mounts it and calls its methods."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from fastmcp.prompts.base import Message, PromptResult
from fastmcp.resources.base import ResourceContent, ResourceResult
from mcp import types

from ..._engine.route import Connection
from ..._names import Item
from ..protocol import Json
from ..server.served import Served
from .mounts import current_request

Inner = Callable[..., Awaitable[Any]]


async def read_resource(served: Served, inner: Inner, uri: Any, **kwargs: Any) -> Any:
    own: Any = None

    async def send(params: Json) -> Any:
        nonlocal own
        own = await inner(params["uri"], **kwargs)
        return getattr(own, "input_required", None) or own.to_mcp_result(params["uri"])

    params = {"uri": str(uri)}
    left = await served.about_items(current_request(), "resources/read", params, send, direct=True)
    if not isinstance(left, dict) or "contents" not in left:
        return own
    contents = [
        ResourceContent(new.get("text", old.content), new.get("mimeType"), new.get("_meta"))
        for old, new in zip(own.contents, left["contents"], strict=True)
    ]
    return ResourceResult(contents, meta=left.get("_meta"))


async def render_prompt(
    served: Served, inner: Inner, name: str, arguments: Any = None, **kwargs: Any
) -> Any:
    own: Any = None

    async def send(params: Json) -> Any:
        nonlocal own
        own = await inner(name, params["arguments"], **kwargs)
        return getattr(own, "input_required", None) or own.to_mcp_prompt_result()

    params = {"name": name, "arguments": arguments}
    left = await served.about_items(current_request(), "prompts/get", params, send, direct=True)
    if not isinstance(left, dict) or "messages" not in left:
        return own
    result = types.GetPromptResult.model_validate(left)
    messages = [Message(message.content, message.role) for message in result.messages]
    return PromptResult(messages, description=result.description, meta=result.meta)


async def listed(served: Served, method: str, components: Sequence[Any]) -> list[Any]:
    """Those of a server's resources, templates or prompts that may be listed, redacted."""
    caller = await served.asker(current_request())
    requests = served.item_requests(Connection(), caller)

    def as_listed(each: Any) -> Any:
        if method == "list_prompts":
            return requests.listed_model(Item("prompt", each.name), each)
        if method == "list_resources":
            return requests.listed_model(Item("resource", str(each.uri)), each)
        return requests.listed_model(Item("resource", each.uri_template), each, is_template=True)

    return [each for each in map(as_listed, components) if each is not None]
