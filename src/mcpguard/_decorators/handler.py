"""A decorated function when it is called: one wrapper, which makes one decision."""

import copy
import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import anyio.to_thread
import pydantic

from .._conditions.paths import Schema
from .._engine.check import ANONYMOUS, Attempt, LocalRoute, Route
from .._engine.engine import Pipeline
from .._engine.plan import Plan
from .._engine.policy import Decorated
from .._engine.running import Running
from .._observe.audit import outcome_of
from .._rules import rules
from .._rules.rules import Rule
from .._values import Call, Decision, PolicyViolation
from .identity import ambient_principal
from .signature import Signature

# Each host shows the model the message of its own error class, and masks any other.
_HOST_ERRORS = (
    ("mcp.server.mcpserver.exceptions", "ToolError"),
    ("mcp.server.fastmcp.exceptions", "ToolError"),
    ("fastmcp.exceptions", "ToolError"),
    ("pydantic_ai.exceptions", "ToolFailed"),
    ("langchain_core.tools.base", "ToolException"),
)
LOST_ALIAS = "names an alias or an InitVar that the handler's value does not keep"


@dataclasses.dataclass(eq=False)
class Handler(Decorated):
    owner: Pipeline
    function: Callable[..., Any]
    signature: Signature
    covers: tuple[Callable[..., Any], ...]
    """The function and the earlier wrappers: a server that holds one of them misses a rule."""
    flags: tuple[str, ...] = ()
    wrapper: Callable[..., Any] | None = None

    def fitted(self, rule: Rule) -> Rule:
        if not any(rules.paths_of(rule)):
            return rule
        fitted: Rule = rules.renamed(rule, self.signature.spellings)
        for path in filter(self.signature.loses, rules.paths_of(fitted)):
            where = f"{rule.where}: {path} {LOST_ALIAS}"
            return rules.Deny(reason="A rule on this tool cannot be enforced", where=where)
        return fitted


def handlers_on(function: object, pipeline: Pipeline) -> Iterator[Handler]:
    """This guard's wrappers round a function, outermost first."""
    for layer in layers(function):
        handler = getattr(layer, "__mcpguard__", None)
        # functools.wraps copies the attribute to other people's wrappers.
        if handler and handler.wrapper is layer and handler.owner is pipeline:
            yield handler


def layers(function: Any) -> Iterator[Any]:
    while function is not None:
        yield (function := getattr(function, "__func__", function))
        function = getattr(function, "__wrapped__", getattr(function, "func", None))


def violation(decision: Decision) -> PolicyViolation:
    hosts = (getattr(sys.modules.get(module), name, None) for module, name in _HOST_ERRORS)
    return _violation_class(*filter(None, hosts))(decision)


@functools.cache
def _violation_class(*hosts: type) -> type[PolicyViolation]:
    namespace = {"__module__": "mcpguard", "log_level": 20}  # FastMCP reads log_level
    return type("PolicyViolation", (PolicyViolation, *hosts), namespace)


class _HandlerRoute(LocalRoute):
    """The handler's own schema, on the connection of the call that it runs in, if any."""

    def __init__(self, signature: Signature, outer: Route) -> None:
        self._signature, self._outer = signature, outer

    async def schema(self, tool: str) -> Schema:
        return self._signature.schema

    def session(self) -> str | None:
        return self._outer.session()

    async def ask(self, call: Call, timeout: float | None) -> bool | None:
        return await self._outer.ask(call, timeout)


def guarding(handler: Handler) -> Callable[..., Any]:
    """The wrapper that judges each call, and then calls the function."""
    pipeline, function, signature = handler.owner, handler.function, handler.signature
    key = handler.name, (handler,)
    invoke = function if inspect.iscoroutinefunction(function) else _in_thread(function)
    alone = _HandlerRoute(signature, Route())
    # With someone else's decorator between two of ours, the inner one must know this call.
    further_in = {*handlers_on(function, pipeline)}

    def look_up() -> tuple[object, Plan, tuple[str, ...]]:
        policy = pipeline.policy
        edition, plan = policy.edition, policy.plan(*key)
        return edition, plan, tuple({*handler.flags, *plan.own_flags(signature.outline)})

    last = look_up()

    @functools.wraps(function)
    async def guarded(*args: Any, **kwargs: Any) -> Any:
        nonlocal last
        if signature.aliases:
            kwargs = signature.by_name(kwargs)
        running, acting = pipeline.running.get(), pipeline.acting_as.get()
        if running is not None and (running.serving or not acting):
            return await judged(args, kwargs, running.attempt.caller, running)
        caller = ambient_principal() or acting or ANONYMOUS
        if not (further_in or running):
            edition, plan, flags = last
            if edition is not pipeline.policy.edition:
                edition, plan, flags = last = look_up()
            arguments = signature.arguments(args, kwargs)
            if pipeline.admit_at_once(plan, arguments, caller, alone, flags) is not None:
                for flag in flags:
                    kwargs.pop(flag, None)
                return await invoke(*args, **kwargs)
        return await judged(args, kwargs, caller, running)

    async def judged(args: Any, kwargs: Any, caller: str, running: Running | None) -> Any:
        outer = running.passing(handler) if running else None
        plan = pipeline.policy.plan(*((outer.tool, outer.decorated) if outer else key))
        if plan.waits or (plan.reads_arguments and pipeline.limiter.store.shared):
            args, kwargs = signature.copied(args, kwargs, _detached)
        arguments = signature.arguments(args, kwargs)
        if outer is None:
            attempt = Attempt(handler.name, arguments, caller, alone)
            attempt.decorated = (handler,)
        else:
            attempt = outer.again(arguments)
        if running is not None:
            attempt.route = _HandlerRoute(signature, running.attempt.route)
        attempt.schema = None if plan.needs_types else signature.outline
        attempt.added_flags = handler.flags
        if (refusal := await pipeline.judge(attempt)) is not None:
            raise violation(refusal)

        for flag in () if pipeline.shadow else (*handler.flags, *attempt.own_flags):
            kwargs.pop(flag, None)
        inner = Running(attempt, {*further_in}, serving=bool(running and running.serving))
        token = pipeline.running.set(inner) if further_in else None
        try:
            return await pipeline.run(attempt, invoke(*args, **kwargs), outcome_of)
        finally:
            if token is not None:
                pipeline.running.reset(token)

    return guarded


def _in_thread(function: Callable[..., Any]) -> Callable[..., Any]:
    async def invoke(*args: Any, **kwargs: Any) -> Any:
        result = await anyio.to_thread.run_sync(functools.partial(function, *args, **kwargs))
        return await result if inspect.isawaitable(result) else result

    return invoke


def _detached(value: Any) -> Any:
    """Data that the caller could change while the guard waits is copied; other objects are not."""
    is_data = isinstance(value, dict | list | tuple | set | pydantic.BaseModel)
    return copy.deepcopy(value) if is_data or dataclasses.is_dataclass(value) else value
