"""A decorated function when it is called: one wrapper, which makes one decision."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any

import anyio.to_thread

from ..._conditions.arguments import SCALARS, Arguments, snapshot
from ..._conditions.paths import Schema
from ..._engine.check import Check
from ..._engine.decorated import Decorated
from ..._engine.definitions import Entries
from ..._engine.ending import Withheld
from ..._engine.engine import Engine
from ..._engine.route import ANONYMOUS, Connection, Route
from ..._engine.running import Running
from ..._values import Call
from .detach import detached
from .hosts import ambient_principal, violation
from .signature import Signature

Function = Callable[..., Any]


@dataclass(eq=False)
class Handler:
    engine: Engine
    decorated: Decorated
    function: Function
    signature: Signature
    covers: tuple[Function, ...]
    """The function and the earlier wrappers: a server that holds one of them misses a rule."""
    flags: tuple[str, ...]
    """The confirm flags that the wrapper takes, and the function does not."""
    schema: Schema | None
    """Its input schema, if its rules were known to need that when it was decorated."""

    def __post_init__(self) -> None:
        self.wrapper = _guarding(self)
        self.wrapper.__dict__["__mcpguard__"] = self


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


class _HandlerConnection(Connection):
    """The handler's own schema, on the connection of the call that it runs in, if any."""

    def __init__(self, signature: Signature, outer: Connection, from_server: bool = False) -> None:
        self._signature, self._outer, self._from_server = signature, outer, from_server

    async def schema(self, tool: str) -> Schema:
        return self._signature.schema

    async def output_schema(self, tool: str) -> Schema | None:
        return self._signature.output_schema

    async def definitions(self, tool: str) -> Entries | None:
        return await self._outer.definitions(tool)

    def session(self) -> str | None:
        return self._outer.session()

    async def ask(self, call: Call, timeout: float | None) -> bool | None:
        return await self._outer.ask(call, timeout)

    def coerces(self, sent: Arguments, received: Arguments) -> bool:
        if self._from_server:  # no other code has had the values since the server read them
            return True
        expected = snapshot(self._signature.coerced(sent))
        # A flag that another guard has added to the signature is no part of what was approved.
        return received == {name: expected[name] for name in expected if name in {*sent, *received}}


def _guarding(handler: Handler) -> Function:
    """The wrapper that judges each call, and then calls the function."""
    engine, decorated, signature = handler.engine, handler.decorated, handler.signature
    function = handler.function
    invoke = function if inspect.iscoroutinefunction(function) else _in_thread(function)
    # With someone else's decorator between two of ours, the inner one must know this call.
    further_in = {inner.decorated for inner in handlers_on(function, engine)}

    def route_on(connection: Connection, rules: tuple[Decorated, ...], server: str | None) -> Route:
        return Route(
            connection,
            local=True,
            schema=handler.schema,
            outline=signature.outline,
            decorated=rules,
            inner_flags=handler.flags,
            function=function,
            server=server,
        )

    alone = route_on(_HandlerConnection(signature, Connection()), (decorated,), None)

    @functools.wraps(function)
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        if signature.aliases:
            kwargs = signature.by_name(kwargs)
        running = engine.running.get()
        outer, tool, route = None, decorated.name, alone
        if running is not None:
            outer, tool, route = place_in(running)

        arguments = signature.arguments(args, kwargs)
        if not SCALARS.issuperset(map(type, arguments.values())):
            await engine.catch_up()
            reads = engine.policy.plan(tool, route.decorated).reads
            args, kwargs = signature.mapped(args, kwargs, detached, only=reads)
            arguments = signature.arguments(args, kwargs)

        if outer is None:
            caller = engine.caller_of_tool() or ambient_principal() or engine.acting_as.get()
            check = await engine.admit(tool, arguments, caller or ANONYMOUS, route)
        else:
            check = await engine.reenter(outer.settlement(), tool, arguments, outer.caller, route)
        if not check.admitted:
            if running is not None and outer is not None:
                running.expect_again(decorated)
            raise violation(check.refusal)

        if (handler.flags or check.own_flags) and not engine.shadow:
            for flag in handler.flags + check.own_flags:
                kwargs.pop(flag, None)
        try:
            call = invoke(*args, **kwargs)
        except TypeError as error:  # the arguments do not fit, and the call must still be finished
            call = _raising(error)
        if further_in:
            serving = running is not None and running.serving
            call = within(engine, Running(check, {*further_in}, serving=serving), call)
        try:
            return await engine.run(check, call)
        except Withheld:
            raise violation(check.refusal) from None

    def place_in(running: Running) -> tuple[Check | None, str, Route]:
        """The check further out if this is the running call, and the name and route to judge by."""
        outer = running.check
        if not running.arrives_at(decorated):  # the running tool makes a call of its own
            connection = _HandlerConnection(signature, outer.route.connection)
            return None, decorated.name, route_on(connection, (decorated,), outer.server)
        from_server = running.dispatched and next(layers(running.function), None) is guarded
        connection = _HandlerConnection(signature, outer.route.connection, from_server)
        rules = outer.route.decorated or first_among_namesakes()
        return outer, outer.tool, route_on(connection, rules, outer.server)

    def first_among_namesakes() -> tuple[Decorated, ...]:
        """For a call that was judged by its name alone. Paths are fitted to the first function."""
        namesakes = engine.policy.decorated.get(decorated.name, ())
        return (decorated, *(other for other in namesakes if other is not decorated))

    return guarded


async def within(engine: Engine, running: Running, call: Awaitable[Any]) -> Any:
    token = engine.running.set(running)
    try:
        return await call
    finally:
        running.serving = False
        engine.running.reset(token)


async def _raising(error: Exception) -> None:
    raise error


def _in_thread(function: Function) -> Function:
    async def invoke(*args: Any, **kwargs: Any) -> Any:
        result = await anyio.to_thread.run_sync(functools.partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    return invoke
