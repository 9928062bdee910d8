"""Finds what stands behind a name on a FastMCP server: its mounts, renamings and function."""

from collections.abc import Iterator
from typing import Any

from fastmcp import Context
from fastmcp.server.dependencies import FastMCPRequestContext
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.fastmcp_provider import FastMCPProviderTool
from fastmcp.server.providers.wrapped_provider import _WrappedProvider
from fastmcp.server.transforms.catalog import CatalogTransform
from fastmcp.tools.tool_transform import TransformedTool
from fastmcp.utilities.versions import VersionSpec

from ..server.served import Registered
from ..wrapping import need_later


def check_version() -> None:
    """Without one of these, a call could pass a mount unseen."""
    need_later(FastMCPProviderTool, "_server")
    need_later(FastMCPProviderTool, "_original_name")
    need_later(_WrappedProvider, "_inner")
    need_later(FastMCPRequestContext, "_srctx")


async def look_up(server: Any, name: str, meta: Any) -> Any:
    version = _version(meta)
    async with Context(fastmcp=server):  # a session may see tools of its own
        tool = await server.get_tool(name, version=version)
        if tool is None and (hashed := parse_hashed_backend_name(name)):
            tool = await server.get_tool_by_hash(*hashed, version=version)
    return tool


async def followed(tool: Any) -> Registered:
    """A tool under the name that clients see, with the function behind its mounts and renamings."""
    found = Registered(tool.name, tool.parameters, None, tool)
    while True:
        child = getattr(tool, "_server", None)
        if child is not None:
            found.mounts += ((child, tool._original_name),)
            version = VersionSpec(eq=tool.version) if tool.version else None
            tool = await look_up(child, tool._original_name, version)
        elif isinstance(tool, TransformedTool) and _passes_on(tool):
            tool = tool.parent_tool
        else:
            found.function = getattr(tool, "fn", None)
            if isinstance(tool, TransformedTool):
                rest = await followed(tool.parent_tool)
                found.transformed = rest.mounts + rest.transformed
            return found


def providers(provider: Any) -> Iterator[Any]:
    """A provider and all those below it, mounted servers included."""
    yield provider
    for below in _below(provider):
        yield from providers(below)


def routes(provider: Any, server: Any) -> Iterator[list[Any]]:
    """For each way that a server is mounted, the transforms that its tools pass on the way out.
    A search changes what is listed, but no name."""
    if provider is server:
        yield []
    for below in _below(provider):
        for route in routes(below, server):
            yield route + [t for t in provider.transforms if not isinstance(t, CatalogTransform)]


async def names_after(route: list[Any], tool: Any) -> list[str]:
    tools = [] if tool is None else [tool]
    for transform in route:
        tools = await transform.list_tools(tools)
    return [tool.name for tool in tools]


def functions(server: Any) -> Iterator[object]:
    for provider in providers(server):
        for part in getattr(provider, "_components", {}).values():
            if hasattr(part, "fn") and hasattr(part, "output_schema"):
                yield part.fn


def _below(provider: Any) -> Iterator[Any]:
    inner = vars(provider).get("_inner"), vars(provider).get("server")
    return filter(None, [*getattr(provider, "providers", ()), *inner])


def _passes_on(tool: TransformedTool) -> bool:
    return tool.fn is tool.forwarding_fn and not tool.transform_args


def _version(meta: Any) -> VersionSpec | None:
    if not isinstance(meta, dict):
        return meta if isinstance(meta, VersionSpec) else None
    version = meta.get("fastmcp", {}).get("version")
    return VersionSpec(eq=version) if version else None
