"""Guards a FastMCP server, with what it mounts and proxies."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from fastmcp import FastMCP
from fastmcp.server.providers.proxy import FastMCPProxy
from fastmcp.tools import ToolResult
from fastmcp.utilities.versions import dedupe_with_versions

from ..._conditions.facts import Location
from ..._engine.engine import ListedTool
from ..._engine.policy import Decorated
from ..._engine.route import Definition
from ..._observe.log import log
from ..._values import Decision
from .. import wire
from ..protocol import Json
from ..server import lowlevel
from ..server.served import Registered, Run, Served
from ..tool_list import Definitions, Page
from ..wrapping import Wrap, extend, flags_added, need
from . import background
from . import tools as fastmcp_tools
from .mounts import Mounts, current_request, visits_to

_GATES = "__mcpguard_gates__"


def guard_server(server: Any, wrap: Wrap) -> None:
    served = _FastMCP(server, wrap)
    if isinstance(server, FastMCPProxy):
        served.location = Location.UNKNOWN
    need(server, "get_tool_by_hash")
    fastmcp_tools.check_version()
    wrap.once(need(server, "_mcp_server"), lambda below, _: lowlevel.install(below, served))
    _intercept(server)
    vars(server)[_GATES] += (served,)
    base = type(server)

    async def list_tools(self: Any, **kwargs: Any) -> Any:
        tools = await base.list_tools(self, **kwargs)
        if kwargs.get("run_middleware", True):
            return await served.as_defined(tools)
        return await served.offered(tools)

    def entrance(method: str) -> Any:
        async def enter(self: Any, *args: Any, **kwargs: Any) -> Any:
            served.watch_mounts()
            inner = partial(getattr(base, method), self)
            # A tool has its gate further in, and what the server's own code reads is not judged.
            if method != "call_tool" and not is_inside():
                from . import items

                inner = partial(getattr(items, method), served, inner)
            with served.mounts.visited():
                return await inner(*args, **kwargs)

        return enter

    def is_inside() -> bool:
        return served.mounts.is_visited() or served.has_admitted_an_item()

    def listing(method: str) -> Any:
        async def list_items(self: Any, **kwargs: Any) -> Any:
            from . import items

            found = await getattr(base, method)(self, **kwargs)
            is_last = kwargs.get("run_middleware", True)
            return await items.listed(served, method, found) if is_last else found

        return list_items

    lists = "list_resources", "list_resource_templates", "list_prompts"
    entrances = {name: entrance(name) for name in ("call_tool", "read_resource", "render_prompt")}
    extend(server, list_tools=list_tools, **entrances, **{name: listing(name) for name in lists})
    _guard_tasks(server, served)


def _guard_tasks(server: Any, served: "_FastMCP") -> None:
    need(server, "docket")
    base = type(server)

    def after_middleware(self: Any, call_next: background.Next) -> Any:
        chain = base._compose_tool_call_interceptors(self, call_next)
        has_workers = self.docket is not None
        return background.gated(served, chain) if has_workers else chain

    def start_workers(self: Any) -> Any:
        served.watch_mounts()
        return background.workers_visiting(served.mounts, base._extensions_lifespan(self))

    async def get_tasks(self: Any) -> Any:
        components = await base.get_tasks(self)
        if served.mounts.is_visited():  # its own workers want them
            return components
        return [background.for_another_server(served, component) for component in components]

    extend(
        server,
        _compose_tool_call_interceptors=after_middleware,
        _extensions_lifespan=start_workers,
        get_tasks=get_tasks,
    )


def _intercept(server: Any) -> None:
    """Send a server's calls past the wrapped servers that mount it, and then its own guards."""
    if _GATES in vars(server):
        return
    base = type(server)

    # Every call ends in one with run_middleware=False, whoever began it.
    async def call_tool(self: Any, name: str, arguments: Any = None, **kwargs: Any) -> Any:
        run: Run = partial(base.call_tool, self, name, **kwargs)
        if not kwargs.get("run_middleware", True):
            for gate in *vars(server)[_GATES], *reversed(visits_to(server)):
                run = partial(gate.dispatch, server, name, kwargs.get("version"), run)
        return await run(arguments)

    extend(server, call_tool=call_tool)
    vars(server)[_GATES] = ()


class _FastMCP(Served):
    proxies = True

    def __init__(self, server: Any, wrap: Wrap) -> None:
        super().__init__(server, wrap)
        self.mounts = Mounts(self)
        self._list_tools = type(server).list_tools
        self._listed_with: dict[str, tuple[Decorated, ...]] = {}

    def watch_mounts(self) -> None:
        """Needed each time, since more may be mounted later."""
        _, *below = fastmcp_tools.providers(self.server)
        self.watch(provider for provider in below if isinstance(provider, FastMCP))

    def watch(self, servers: Iterable[Any]) -> None:
        for server in servers:
            _intercept(server)
            self.mounts.servers.add(id(server))

    async def dispatch(self, server: Any, name: str, version: Any, run: Run, arguments: Any) -> Any:
        run = partial(self.mounts.run, server, name, run)
        return await self.gate(current_request, name, arguments, version, run)

    async def find(self, name: str, meta: Any) -> Registered | None:
        try:
            tool = await fastmcp_tools.look_up(self.server, name, meta)
            found = None if tool is None else await fastmcp_tools.followed(tool)
        except Exception as error:  # an upstream server is down, and the call will say so
            log.warning("schema_unavailable", tool=name[:512], cause=type(error).__name__)
            return None
        if found is not None:  # a provider of your own may lead to further servers
            self.watch(server for server, _ in found.mounts + found.transformed)
        return found

    async def ask_for(self, name: str, page: Page | None) -> Sequence[Definition]:
        tools = [tool for tool in await self._list_tools(self.server) if tool.name == name]
        return (await self._definitions_of(tools)).get(name, ())

    def definitions_in(self, page: Json) -> Definitions:
        return {}  # `as_defined` has judged them, before they were adapted to the client's protocol

    async def as_defined(self, tools: Any) -> Any:
        """Those that may be listed for their definitions, which are final only past middleware."""
        self.forget_definitions()
        if not self.engine.policy.reads_definitions:
            return tools
        found = await self._definitions_of(tools)
        listed = [
            ListedTool(
                each.name, each.parameters, self.decorators_at_hand(each.name), found[each.name]
            )
            for each in tools
        ]
        schemas = await self.wrap.offers.offer(listed, await self.asker(current_request()))
        return [tool for tool, schema in zip(tools, schemas, strict=True) if schema is not None]

    def functions(self) -> Iterable[object]:
        need(self.server, "_local_provider._components")
        return fastmcp_tools.functions(self.server)

    def decorators_at_hand(self, name: str) -> tuple[Decorated, ...]:
        return self._listed_with.get(name, ())

    def refuse(self, decision: Decision, *, nested: bool) -> Any:
        if nested:  # the calling tool must not take the refusal for data
            return super().refuse(decision, nested=nested)
        return ToolResult(
            decision.message, meta=wire.refusal_result(decision)["_meta"], is_error=True
        )

    async def offered(self, tools: Sequence[Any]) -> list[Any]:
        listed = []
        for tool in tools:
            decorated = self.engine.policy.decorated
            found = self.decorators(await fastmcp_tools.followed(tool)) if decorated else ()
            self._listed_with[tool.name] = found
            listed.append(ListedTool(tool.name, tool.parameters, found))
        schemas = await self.wrap.offers.offer(listed, await self.asker(current_request()))
        pairs = zip(tools, schemas, strict=True)
        return [
            tool.model_copy(update={"parameters": new}) for tool, new in pairs if new is not None
        ]

    async def _definitions_of(self, tools: Iterable[Any]) -> Definitions:
        found: Definitions = {}
        # Clients are listed only the highest version of a tool.
        for tool in dedupe_with_versions(list(tools), lambda tool: tool.name):
            ways = (self.server, tool.name), *(await fastmcp_tools.followed(tool)).mounts
            flags = [flag for server, name in ways for flag in flags_added(server, name)]
            found[tool.name] = [Definition(tool.name, tool, flags)]
        return found
