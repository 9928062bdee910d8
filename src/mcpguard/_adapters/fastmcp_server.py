"""Guards a FastMCP server, with what it mounts and proxies."""

from collections.abc import Iterable, Iterator
from typing import Any

from fastmcp import Context
from fastmcp.server import dependencies
from fastmcp.server.providers.addressing import parse_hashed_backend_name
from fastmcp.server.providers.proxy import FastMCPProxy
from fastmcp.tools import ToolResult
from fastmcp.tools.tool_transform import TransformedTool
from fastmcp.utilities.versions import VersionSpec

from .._decision import Decision
from .._log import log
from . import lowlevel, wire
from .served import Registered, Served
from .wrapping import Wrap, extend, need


def guard_server(server: Any, wrap: Wrap) -> None:
    base, served = type(server), _FastMCP(server, wrap)
    served.local = not isinstance(server, FastMCPProxy)

    # Every call and list ends in one with run_middleware=False, whoever began it.
    async def call_tool(self: Any, name: str, arguments: Any = None, **kwargs: Any) -> Any:
        def run(given: Any) -> Any:
            return base.call_tool(self, name, given, **kwargs)

        if kwargs.get("run_middleware", True) or served.expects(name, arguments):
            return await run(arguments)
        request = dependencies.fastmcp_request_ctx.get()
        context = request and request._srctx
        return await served.gate(context, name, arguments, kwargs.get("version"), run)

    async def list_tools(self: Any, **kwargs: Any) -> Any:
        tools = await base.list_tools(self, **kwargs)
        return tools if kwargs.get("run_middleware", True) else await served.offered(tools)

    need(server, "get_tool_by_hash")
    wrap.once(need(server, "_mcp_server"), lambda below, _: lowlevel.install(below, served))
    extend(server, call_tool=call_tool, list_tools=list_tools)


class _FastMCP(Served):
    proxies = True

    async def find(self, name: str, meta: Any) -> Registered | None:
        try:
            async with Context(fastmcp=self.server):  # a session may see tools of its own
                return await self._find(name, _version(meta))
        except Exception as error:  # an upstream server is down, and the call will say so
            log.warning("schema_unavailable", tool=name[:512], cause=type(error).__name__)
            return None

    def functions(self) -> Iterable[object]:
        need(self.server, "_local_provider._components")
        return _functions(self.server)

    def refuse(self, decision: Decision, *, nested: bool) -> Any:
        if nested:  # the calling tool must not take the refusal for data
            return super().refuse(decision, nested=nested)
        return ToolResult(decision.message, meta=wire.refused(decision)["_meta"], is_error=True)

    async def offered(self, tools: Iterable[Any]) -> list[Any]:
        kept = []
        for tool in tools:
            decorated = self.pipeline.policy.decorated
            handlers = self.decorators(await _followed(tool)) if decorated else ()
            schema = wire.offer(self.pipeline, tool.name, tool.parameters, handlers)
            if schema is not None:
                kept.append(tool.model_copy(update={"parameters": schema}))
        return kept

    async def _find(self, name: str, version: VersionSpec | None) -> Registered | None:
        tool = await self.server.get_tool(name, version=version)
        if tool is None and (hashed := parse_hashed_backend_name(name)):
            tool = await self.server.get_tool_by_hash(*hashed, version=version)
        return None if tool is None else await _followed(tool)


def _functions(provider: Any) -> Iterator[object]:
    """The functions of a provider's own tools, and of those that it mounts."""
    parts = getattr(provider, "_components", {}).values()
    yield from (part.fn for part in parts if hasattr(part, "fn") and hasattr(part, "output_schema"))
    inner = vars(provider).get("_inner"), vars(provider).get("server")
    for below in filter(None, [*getattr(provider, "providers", ()), *inner]):
        yield from _functions(below)


async def _followed(tool: Any) -> Registered:
    """A tool under the name that clients see, with the function behind its mounts and renamings."""
    found = Registered(tool.name, tool.parameters, None)
    while True:
        if (child := getattr(tool, "_server", None)) is not None:
            found.mounts += ((child, tool._original_name),)
            version = VersionSpec(eq=tool.version) if tool.version else None
            tool = await child.get_tool(tool._original_name, version=version)
        elif isinstance(tool, TransformedTool) and _passes_on(tool):
            tool = tool.parent_tool
        else:
            found.function = getattr(tool, "fn", None)
            return found


def _passes_on(tool: TransformedTool) -> bool:
    return tool.fn is tool.forwarding_fn and not tool.transform_args


def _version(meta: Any) -> VersionSpec | None:
    if not isinstance(meta, dict):
        return meta if isinstance(meta, VersionSpec) else None
    version = meta.get("fastmcp", {}).get("version")
    return VersionSpec(eq=version) if version else None
