"""Guards a FastMCP server, with what it mounts and proxies."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

from fastmcp import FastMCP
from fastmcp.server import dependencies
from fastmcp.server.providers.proxy import FastMCPProxy
from fastmcp.tools import ToolResult

from .._decision import Decision, Refusal
from .._log import log
from .._running import Running
from . import fastmcp_tools, lowlevel, wire
from .served import Registered, Served
from .wrapping import Wrap, extend, need

Run = Callable[[Any], Awaitable[Any]]

_GATES = "__mcpguard_gates__"
_visits: ContextVar[tuple["_Visit", ...]] = ContextVar("visits", default=())


def guard_server(server: Any, wrap: Wrap) -> None:
    base, served = type(server), _FastMCP(server, wrap)
    served.local = not isinstance(server, FastMCPProxy)

    async def list_tools(self: Any, **kwargs: Any) -> Any:
        tools = await base.list_tools(self, **kwargs)
        return tools if kwargs.get("run_middleware", True) else await served.offered(tools)

    need(server, "get_tool_by_hash")
    wrap.once(need(server, "_mcp_server"), lambda below, _: lowlevel.install(below, served))
    extend(server, list_tools=list_tools)
    _intercept(server)
    vars(server)[_GATES] += (served,)
    _, *below = fastmcp_tools.providers(server)
    served.watch(provider for provider in below if isinstance(provider, FastMCP))


def _intercept(server: Any) -> None:
    """Send a server's calls past the wrapped servers that mount it, and then its own guards."""
    if _GATES in vars(server):
        return
    base = type(server)

    # Every call ends in one with run_middleware=False, whoever began it.
    async def call_tool(self: Any, name: str, arguments: Any = None, **kwargs: Any) -> Any:
        run: Run = partial(base.call_tool, self, name, **kwargs)
        if not kwargs.get("run_middleware", True):
            above = [visit for visit in _visits.get() if id(server) in visit.served.mounted]
            for gate in *vars(server)[_GATES], *reversed(above):
                run = partial(gate.dispatch, server, name, kwargs.get("version"), run)
        return await run(arguments)

    extend(server, call_tool=call_tool)
    vars(server)[_GATES] = ()


class _FastMCP(Served):
    proxies = True

    def __init__(self, server: Any, wrap: Wrap) -> None:
        super().__init__(server, wrap)
        self.mounted: set[int] = set()

    def watch(self, servers: Iterable[Any]) -> None:
        for server in servers:
            _intercept(server)
            self.mounted.add(id(server))

    async def dispatch(self, server: Any, name: str, version: Any, run: Run, arguments: Any) -> Any:
        run = partial(self.visit, server, name, run)
        if self.expects(name, arguments):
            return await run(arguments)
        return await self.gate(_request(), name, arguments, version, run)

    async def visit(self, server: Any, name: str, run: Run, arguments: Any) -> Any:
        """Run an admitted call so that the servers mounted here know it."""
        if not self.mounted or (running := self.pipeline.running.get()) is None:
            return await run(arguments)
        visit = _Visit(self, running, running.ahead - {(id(server), name)})
        earlier = _visits.get()
        visits = {other.served: other for other in (*earlier, visit)}
        token = _visits.set(tuple(visits.values()))
        try:
            return await run(arguments)
        finally:
            _visits.reset(token)

    async def find(self, name: str, meta: Any) -> Registered | None:
        try:
            tool = await fastmcp_tools.look_up(self.server, name, meta)
            found = None if tool is None else await fastmcp_tools.followed(tool)
        except Exception as error:  # an upstream server is down, and the call will say so
            log.warning("schema_unavailable", tool=name[:512], cause=type(error).__name__)
            return None
        if found is not None:  # it may have been mounted since `wrap`
            self.watch(server for server, _ in found.mounts + found.beyond)
        return found

    def functions(self) -> Iterable[object]:
        need(self.server, "_local_provider._components")
        return fastmcp_tools.functions(self.server)

    def refuse(self, decision: Decision, *, nested: bool) -> Any:
        if nested:  # the calling tool must not take the refusal for data
            return super().refuse(decision, nested=nested)
        return ToolResult(decision.message, meta=wire.refused(decision)["_meta"], is_error=True)

    async def offered(self, tools: Iterable[Any]) -> list[Any]:
        kept = []
        for tool in tools:
            decorated = self.pipeline.policy.decorated
            handlers = self.decorators(await fastmcp_tools.followed(tool)) if decorated else ()
            schema = wire.offer(self.pipeline, tool.name, tool.parameters, handlers)
            if schema is not None:
                kept.append(tool.model_copy(update={"parameters": schema}))
        return kept


@dataclass(slots=True)
class _Visit:
    """A call that a wrapped server has admitted. What the servers mounted there do in its course
    is judged under the wrapped server's names."""

    served: _FastMCP
    running: Running
    ahead: set[Hashable]

    async def dispatch(self, server: Any, name: str, version: Any, run: Run, arguments: Any) -> Any:
        served, here = self.served, (id(server), name)
        if here in self.ahead:
            self.ahead.remove(here)
            if not self.running.has(arguments):  # the mounted server's middleware has changed it
                arguments = await served.recheck(self.running, arguments, version)
            return await run(arguments)
        calling = await served.find(self.running.attempt.tool, None)
        if calling is not None and (server, name) in calling.beyond:
            return await run(arguments)
        outer = await self._outer_name(server, name, version, calling)
        reason = "The guarded server has no one name for it"
        fault = None if outer else Refusal("denied", reason, "mounted tool")
        run = partial(served.visit, server, name, run)
        return await served.gate(_request(), outer or name, arguments, version, run, fault)

    async def _outer_name(
        self, server: Any, name: str, version: Any, calling: Registered | None
    ) -> str | None:
        async def leads_here(outer: str) -> bool:
            found = await self.served.find(outer, version)
            return found is not None and (server, name) in found.mounts

        # First, the calling tool's namespace: a server may be mounted twice, or list nothing.
        for mount, inner in calling.mounts if calling else ():
            outer = self.running.attempt.tool.removesuffix(inner) + name
            if mount is server and await leads_here(outer):
                return str(outer)
        listed = await FastMCP.list_tools(self.served.server, run_middleware=False)
        names = {tool.name for tool in listed if await leads_here(tool.name)}
        return names.pop() if len(names) == 1 else None


def _request() -> Any:
    request = dependencies.fastmcp_request_ctx.get()
    return request and request._srctx
