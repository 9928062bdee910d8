"""A decorated function when it is called: one wrapper, which makes one request of the engine."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import anyio.to_thread

from ..._conditions.arguments import SCALARS, Arguments, snapshot
from ..._conditions.facts import Location
from ..._conditions.paths import Schema
from ..._engine.check import Check
from ..._engine.engine import Engine, Refused, Request
from ..._engine.policy import Decorated
from ..._engine.route import Connection, Definition, Question, Route
from ..._engine.rule import matcher
from ..._names import Item, Name
from ..hosts import calling_servers_tools, violation
from ..running import CallContext, Running
from .detach import detached
from .signature import Signature

Function = Callable[..., Any]


@dataclass(eq=False)
class Handler:
    """A function with this guard's decorators on it."""

    engine: Engine
    context: CallContext
    decorated: Decorated
    function: Function
    signature: Signature
    covers: tuple[Function, ...]
    """The function and the earlier wrappers. A server that holds one of them misses a rule."""
    flags: tuple[str, ...]
    """The confirm flags that the wrapper takes, and the function does not."""

    def __post_init__(self) -> None:
        function = self.function
        self.invoke = function if inspect.iscoroutinefunction(function) else _in_thread(function)
        self.further_in = {inner.decorated for inner in handlers_on(function, self.engine)}
        """With someone else's decorator between two of ours, the inner one must know each call."""
        self.own_route: Route | None = None
        """Made at the first call, when the types in the function's annotations are all defined."""
        self.wrapper = _guarding(self)
        self.wrapper.__dict__["__mcpguard__"] = self

    def route(self, outer: Connection, server: str | None, from_server: bool = False) -> Route:
        """The route to the function, inside a call that came by the connection `outer`."""
        connection = _HandlerConnection(self.signature, outer, from_server)
        schema, outline = self.signature.schema_or_outline
        return Route(
            connection, Location.IN_PROCESS, server, schema, outline, self.flags, self.function
        )

    def make_own_route(self) -> Route:
        self.own_route = self.route(_UnwrappedHost(self.engine), None)
        return self.own_route

    def place_inside(self, running: Running, request: Request) -> None:
        """Change the request of a call that comes while another runs, or is the running one."""
        outer, decorated = running.check, self.decorated
        if not running.claim(decorated):  # the running tool makes a call of its own
            request.route = self.route(outer.route.connection, outer.server)
            return
        served = outer.route.function
        from_server = running.dispatched and getattr(served, "__func__", served) is self.wrapper
        request.route = self.route(outer.route.connection, outer.server, from_server)
        request.tool, request.caller, request.continues = outer.tool, outer.caller, outer
        request.decorated = running.decorated
        if not running.decorated:  # judged by its name alone, it has the rules of all so named
            namesakes = self.engine.policy.decorated.get(decorated.name, ())
            request.decorated = tuple(dict.fromkeys((decorated, *namesakes)))


class _HandlerRequest(Request):
    """One call of a decorated function, with the Python values that the function is to get."""

    __slots__ = ("args", "handler", "kwargs")

    handler: Handler
    args: Sequence[object]
    kwargs: dict[str, object]

    def detach(self, reads: Callable[[str], bool]) -> Arguments:
        self.args = args = list(self.args)
        self.arguments = self.handler.signature.change(args, self.kwargs, detached, reads)
        return self.arguments

    def run(self, check: Check) -> Awaitable[Any]:
        handler, kwargs = self.handler, self.kwargs
        if handler.flags or check.own_flags:
            for flag in handler.flags + check.own_flags:
                kwargs.pop(flag, None)
        call: Awaitable[Any] = handler.invoke(*self.args, **kwargs)
        context = handler.context
        acting_as = context.acting_as.get()
        if not handler.further_in and (acting_as is None or acting_as is check.caller):
            return call
        # What the function calls must know this call, or must not take `as_caller` for its caller.
        outer = context.running.get()
        running = Running(
            check, self.decorated, {*handler.further_in}, bool(outer and outer.serving)
        )
        return context.within(
            running, call, acting_as if outer or acting_as is check.caller else None
        )


def _guarding(handler: Handler) -> Function:
    """Make the wrapper that has each call judged, and then calls the function."""
    engine, context, signature = handler.engine, handler.context, handler.signature
    name, rules = handler.decorated.name, (handler.decorated,)

    @functools.wraps(handler.function)
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        if signature.aliases:
            kwargs = signature.by_name(kwargs)
        arguments, running = signature.arguments(args, kwargs), context.running.get()
        route = handler.own_route or handler.make_own_route()
        request = _HandlerRequest(name, arguments, context.caller_of_handler(running), route, rules)
        request.handler, request.args, request.kwargs = handler, args, kwargs
        request.is_immutable = True
        for value in arguments.values():
            if type(value) not in SCALARS:
                request.is_immutable = False
        if running is not None:
            handler.place_inside(running, request)
        try:
            return await engine.call(request, request.run)
        except Refused as refused:
            if running is not None and request.continues and not refused.decision.started:
                running.expect_again(handler.decorated)
            raise violation(refused.decision) from None

    return guarded


def handlers_on(function: object, engine: Engine) -> Iterator[Handler]:
    """This guard's wrappers round a function, outermost first."""
    for layer in layers(function):
        handler = getattr(layer, "__mcpguard__", None)
        # functools.wraps copies the attribute to other people's wrappers.
        if handler and handler.wrapper is layer and handler.engine is engine:
            yield handler


def layers(function: Any) -> Iterator[Any]:
    while function is not None:
        function = getattr(function, "__func__", function)
        yield function
        function = getattr(function, "__wrapped__", getattr(function, "func", None))


def _in_thread(function: Function) -> Function:
    async def invoke(*args: Any, **kwargs: Any) -> Any:
        result = await anyio.to_thread.run_sync(functools.partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    return invoke


class _UnwrappedHost(Connection):
    """Whatever calls a decorated function when this guard has not seen the call further out."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    async def schema(self, tool: str) -> Schema | None:
        function = (calling_servers_tools() or {}).get(tool)
        handler = next(handlers_on(function, self._engine), None)
        return None if handler is None else handler.signature.schema_or_outline[0]

    def unguarded(self, patterns: Sequence[Name]) -> str | None:
        engine, served = self._engine, calling_servers_tools()
        for pattern in () if served is None else patterns:
            if isinstance(pattern, Item):  # only what is wrapped sees a resource or a prompt
                if engine.listeners:
                    continue
                return str(pattern)
            matches = matcher(pattern)
            # A low-level server does not say what it serves, but a wrapped client may see the tool.
            if not (served or engine.listeners or any(map(matches, engine.policy.decorated))):
                return pattern
            for name in filter(matches, served or {}):
                own = [each.decorated.name for each in handlers_on((served or {})[name], engine)]
                if name not in engine.policy.decorated and not any(map(matches, own)):
                    return name
        return None


class _HandlerConnection(Connection):
    """The handler's own schema, on the connection of the call that it runs in."""

    def __init__(self, signature: Signature, outer: Connection, from_server: bool) -> None:
        self._signature, self._outer, self._from_server = signature, outer, from_server

    async def schema(self, tool: str) -> Schema | None:
        return await self._outer.schema(tool)  # the route has the handler's, so this is another

    async def output_schema(self, tool: str) -> Schema | None:
        return self._signature.output_schema

    async def definitions(self, tool: str) -> Sequence[Definition] | None:
        return await self._outer.definitions(tool)

    async def names(self) -> Collection[str]:
        return await self._outer.names()

    def unguarded(self, patterns: Sequence[Name]) -> str | None:
        return self._outer.unguarded(patterns)

    def session(self) -> str | None:
        return self._outer.session()

    async def ask(self, question: Question) -> bool | None:
        return await self._outer.ask(question)

    def coerces(self, sent: Arguments, received: Arguments) -> bool:
        if self._from_server:  # no other code has had the values since the server read them
            return True
        expected = snapshot(self._signature.coerced(sent))
        # A flag that another guard has added to the signature is no part of what was approved.
        return received == {name: expected[name] for name in expected if name in {*sent, *received}}
