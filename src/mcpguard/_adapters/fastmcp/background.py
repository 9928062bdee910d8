"""FastMCP's background tasks. A call becomes one after middleware but before the server's
dispatch. A worker of the outermost server then calls the tool's function, past any mount."""

import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from fastmcp.exceptions import ToolError
from fastmcp.tools import Tool
from fastmcp.tools.function_tool import FunctionTool

from ..._engine.plan import Plan
from ..._observe.log import log
from ..._refusal import broken
from ..decorators.handler import handlers_on
from ..server.served import Served
from .mounts import Mounts, current_request

Next = Callable[[Any], Awaitable[Any]]
"""Takes a call on from middleware, in FastMCP's `MiddlewareContext`."""


def gated(served: Served, call_next: Next) -> Next:
    """Judge what middleware has made of a call, before it can become a task."""

    async def gate(context: Any) -> Any:
        call = context.message

        def run(arguments: Any) -> Awaitable[Any]:
            return passed_on(context.copy(message=call.model_copy(update={"arguments": arguments})))

        return await served.gate(current_request, call.name, call.arguments, call.meta, run)

    async def passed_on(context: Any) -> Any:
        running, dispatch = served.context.running.get(), (id(served.server), context.message.name)
        assert running is not None
        running.expect_again(dispatch)
        try:
            return await call_next(context)
        finally:
            running.expected.discard(dispatch)  # a task never gets there

    return gate


@asynccontextmanager
async def workers_visiting(
    mounts: Mounts, lifespan: AbstractAsyncContextManager[None]
) -> AsyncIterator[None]:
    """Workers inherit the context that starts them, so what they call in a mount is judged."""
    async with AsyncExitStack() as stack:
        with mounts.visited():
            await stack.enter_async_context(lifespan)
        yield


def for_another_server(served: Served, component: Any) -> Any:
    """A tool for the workers of a server that mounts this one. They never come by this server's
    dispatch, so only a decorator can judge their call. Without one, a tool with rules refuses."""
    if not isinstance(component, Tool):
        return component
    entry = "fn" if isinstance(component, FunctionTool) else "run"
    function, engine = getattr(component, entry), served.engine
    if engine.shadow or any(handlers_on(function, engine)):
        return component

    @functools.wraps(function)
    def unless_it_has_rules(*args: Any, **kwargs: Any) -> Any:
        if _has_rules(engine.policy.plan(component.name)):
            cause = "it is a task of a server that mounts this one; put its rules on that server"
            log.error("guard_error", tool=component.name, cause=cause)
            raise ToolError(broken().message(component.name))
        return function(*args, **kwargs)

    copy = component.model_copy()
    vars(copy)[entry] = unless_it_has_rules
    return copy


def _has_rules(plan: Plan) -> bool:
    return plan.hidden or any(not rule.allows or rule.section for _, rule in plan.attached)
