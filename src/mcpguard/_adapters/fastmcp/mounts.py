"""Judges what happens inside the servers that a wrapped FastMCP server mounts, under its names.
Only during its own requests and tasks: a mounted server may have other parents and clients."""

from collections.abc import Awaitable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from fastmcp.server import dependencies

from ..._engine.check import Check
from ..._engine.engine import Refused
from ..._refusal import Refusal
from ..hosts import violation
from ..running import Running
from ..server.served import Registered, Run, Served, continuing
from .tools import look_up, names_after, routes

_visits: ContextVar[tuple["MountedCall", ...]] = ContextVar("visits", default=())


def visits_to(server: Any) -> list["MountedCall"]:
    """One for each wrapped server that this request has passed on its way here, outermost first."""
    return [visit for visit in _visits.get() if id(server) in visit.mounts.servers]


def current_request() -> Any:
    request = dependencies.fastmcp_request_ctx.get()
    return request and request._srctx


@dataclass(eq=False)
class Mounts:
    served: Served
    servers: set[int] = field(default_factory=set)

    def is_visited(self) -> bool:
        return any(visit.mounts is self for visit in _visits.get())

    @contextmanager
    def visited(self, running: Running | None = None, at: Hashable = None) -> Iterator[None]:
        visit = MountedCall(self, running, running.expected - {at} if running else set())
        latest = {other.mounts: other for other in (*_visits.get(), visit)}
        token = _visits.set(tuple(latest.values()))
        try:
            yield
        finally:
            _visits.reset(token)

    async def run(self, server: Any, name: str, run: Run, arguments: Any) -> Any:
        """Run a call that was just admitted, so that the servers further in know it."""
        with self.visited(self.served.context.running.get(), (id(server), name)):
            return await run(arguments)


@dataclass(slots=True)
class MountedCall:
    """A request to a wrapped server, as the servers that it mounts see it."""

    mounts: Mounts
    running: Running | None
    """None in the wrapped server's middleware, a resource, a prompt or a background task."""
    expected: set[Hashable]
    passed: set[Hashable] = field(default_factory=set)

    async def dispatch(self, server: Any, name: str, version: Any, run: Run, arguments: Any) -> Any:
        served, running, here = self.mounts.served, self.running, (id(server), name)
        first = here not in self.passed
        self.passed.add(here)
        if running and first and here in self.expected:
            return await self._go_on(running, arguments, run)
        called = running.check.tool if running else None
        calling = await served.find(called, None) if isinstance(called, str) else None
        if calling and first and (server, name) in calling.transformed:  # a transform passes it on
            return await run(arguments)

        tool = await look_up(server, name, version)
        outer = await self._outer_name(server, tool, version, calling)
        reason = "The guarded server has no one name for it"
        fault = None if outer else Refusal("denied", reason, "mounted tool")
        run = partial(self.mounts.run, server, tool.name if tool else name, run)
        return await served.gate(current_request, outer or name, arguments, version, run, fault)

    async def _go_on(self, running: Running, arguments: Any, run: Run) -> Any:
        """Go on with the running call, which the mounted server's middleware may have changed."""

        def dispatch(check: Check) -> Awaitable[Any]:
            running.check = check
            return run(check.forward())

        request = continuing(running, {} if arguments is None else arguments)
        try:
            return await self.mounts.served.engine.call(request, dispatch)
        except Refused as refused:
            raise violation(refused.decision) from None

    async def _outer_name(
        self, server: Any, tool: Any, version: Any, calling: Registered | None
    ) -> str | None:
        served = self.mounts.served
        ways = list(routes(served.server, server))
        for mount, name in calling.mounts + calling.transformed if calling else ():
            if calling and mount is server and len(ways) > 1:  # the way that the caller came
                caller = await look_up(server, name, None)
                ways = [way for way in ways if calling.name in await names_after(way, caller)]
        for outer in await names_after(ways[0], tool) if len(ways) == 1 else ():
            found = await served.find(outer, version)
            if found is not None and (server, tool.name) in found.mounts:
                return outer
        return None
