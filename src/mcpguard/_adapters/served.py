"""A wrapped server, whatever its make. A call is judged as it comes off the wire, and a server
that dispatches by name has a gate there too, for the calls that its own code makes."""

from collections.abc import Awaitable, Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from .._attempt import Attempt
from .._audit import outcome_of
from .._decision import Decision, PolicyError, Refusal, unavailable
from .._decorators import Handler, handlers_on, violation
from .._log import log
from .._pipeline import Running
from .._policy.paths import Schema
from . import wire
from .inbound import Inbound, Page
from .outbound import SECOND_NAME
from .wire import Json, Send
from .wrapping import Wrap, wraps_on


@dataclass(slots=True)
class Registered:
    name: str
    schema: Schema
    function: object
    gates: tuple[Hashable, ...] = ()
    """The gates of mounted servers that a call will pass on its way to the function."""


class Served:
    """By itself it knows no tools, as with a low-level server."""

    local = True
    proxies = False
    """Whether a name that the server does not know may yet reach a tool."""

    def __init__(self, server: Any, wrap: Wrap) -> None:
        wrap.for_server()
        self.server, self.wrap, self.pipeline = server, wrap, wrap.pipeline
        self._further_in = [pipeline for pipeline in wraps_on(server) if not pipeline.shadow]

    async def find(self, name: str, meta: Any) -> Registered | None:
        return None

    def functions(self) -> Iterable[object]:
        return ()

    def check_decorators(self) -> None:
        """Raise if the server holds a function from before a guard's decorator was put on it."""
        functions = list(self.functions())
        running = {h for function in functions for h in handlers_on(function, self.pipeline)}
        for handler in filter(None, map(self.pipeline.superseded.get, map(id, functions))):
            if handler not in running:
                raise PolicyError(
                    f"a decorator on {handler.name} would never run: put it below the server's own"
                )

    async def call(self, context: Any, params: Any, send: Send, page: Page) -> Any:
        params = params if isinstance(params, dict) else {}
        route, name = Inbound(context, page), params.get("name")
        route.local = self.local
        attempt = await route.attempt(self.wrap, name, params.get("arguments"))
        ahead = await self._place(attempt, params.get("_meta"))

        async def dispatch(params: Json) -> Any:
            route.dispatched = True
            token = self.pipeline.running.set(Running(attempt, ahead))
            try:
                return await send(params)
            finally:
                self.pipeline.running.reset(token)

        return await wire.call_tool(self.wrap, attempt, params, dispatch, route.modern)

    def expects(self, name: str, arguments: Any) -> bool:
        """Whether this is the call that was just admitted, unchanged. Any other needs `gate`."""
        if (running := self.pipeline.running.get()) is None:
            return False
        same = running.attempt.tool == name and running.attempt.forward == (arguments or {})
        return same and running.passing((id(self.server), name)) is not None

    async def gate(
        self,
        context: Any,
        name: str,
        arguments: Any,
        meta: Any,
        run: Callable[[Any], Awaitable[Any]],
    ) -> Any:
        """Returns the tool's result, or the Decision that refuses a call from no other tool."""
        running = self.pipeline.running.get()
        outer = running.passing((id(self.server), name)) if running else None
        if outer is not None:  # middleware or a mount has changed it
            attempt = outer.again(arguments)
            attempt.tool = name
        elif running is not None:
            attempt = Attempt(name, arguments, running.attempt.caller, running.attempt.route)
        else:
            route = Inbound(context, None)
            route.local, route.dispatched = self.local, True
            attempt = await route.attempt(self.wrap, name, arguments)
        ahead = await self._place(attempt, meta) - {(id(self.server), name)}
        if outer is not None and outer.tool != attempt.tool:  # this name may want a flag of its own
            attempt.confirmed = bool(outer.own_flags)
        if (refusal := await self.pipeline.judge(attempt)) is not None:
            return self.refuse(refusal, nested=running is not None)
        token = self.pipeline.running.set(Running(attempt, ahead))
        try:
            return await self.pipeline.run(attempt, run(attempt.forward), outcome_of)
        finally:
            self.pipeline.running.reset(token)

    def refuse(self, decision: Decision, *, nested: bool) -> Any:
        raise violation(decision)

    async def listed(self, listing: Json) -> Json:
        names = wire.schemas_in(listing) if self.pipeline.policy.decorated else ()
        return wire.filtered(self.pipeline, listing, {n: await self.handlers(n) for n in names})

    async def handlers(self, name: str) -> tuple[Handler, ...]:
        found = await self.find(name, None)
        return tuple(handlers_on(found.function, self.pipeline)) if found else ()

    async def _place(self, attempt: Attempt, meta: Any) -> set[Hashable]:
        """Tell the attempt what the server knows of its tool. Returns the checks on the way."""
        if not isinstance(name := attempt.tool, str):
            return set()
        gate = id(self.server), name
        if (found := await self.find(name, meta)) is None:
            if self.proxies and SECOND_NAME.match(name):
                attempt.fault = unavailable("second name")
            return {gate, *self.pipeline.policy.decorated.get(name, ())}
        attempt.tool, attempt.schema = found.name, found.schema
        for pipeline in self._further_in:
            attempt.schema = pipeline.policy.plan(found.name).offered(attempt.schema)
        if not self.pipeline.policy.decorated:
            return {gate, *found.gates}
        attempt.decorated = handlers = tuple(handlers_on(found.function, self.pipeline))
        if added := [flag for handler in handlers for flag in handler.flags]:
            attempt.schema = _without(attempt.schema, added)
        if id(found.function) in self.pipeline.superseded:
            self._check_late_decorators(attempt)
        return {gate, *found.gates, *(handlers or self.pipeline.policy.decorated.get(name, ()))}

    def _check_late_decorators(self, attempt: Attempt) -> None:
        try:
            self.check_decorators()
        except PolicyError as error:
            log.error("guard_error", cause=str(error))
            attempt.fault = Refusal("guard_error", "The guard could not check it")


def _without(schema: Schema, flags: list[str]) -> Schema:
    """A decorator has added these flags, so the tool itself does not take them."""
    declared = schema.get("properties") or {}
    return {**schema, "properties": {k: v for k, v in declared.items() if k not in flags}}
