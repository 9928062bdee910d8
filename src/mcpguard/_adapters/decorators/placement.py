"""Notices a guard's decorator that stands above a server's own, where it would guard nothing.

A server's decorator registers the function and hands it back with no mark on it. So this looks for
servers among the variables of the code that is running the `def` statement.
"""

import contextlib
import operator
import sys
import types
from collections.abc import Iterator

from .handler import layers

_OF_THE_SDK = (
    "_tool_manager._tools",
    "_prompt_manager._prompts",
    "_resource_manager._resources",
    "_resource_manager._templates",
)
# Where each kind of server keeps what it has registered, by the module and the name of its class.
_REGISTRIES = {
    ("mcp.server.mcpserver.server", "MCPServer"): _OF_THE_SDK,
    ("mcp.server.fastmcp.server", "FastMCP"): _OF_THE_SDK,
    ("fastmcp.server.server", "FastMCP"): ("_local_provider._components",),
    ("pydantic_ai.agent", "Agent"): ("_function_toolset.tools",),
    ("pydantic_ai.toolsets.function", "FunctionToolset"): ("tools",),
}


def is_just_registered(function: object) -> bool:
    """Whether a decorator further down the same `def` has given this function to a server."""
    *_, plain = own = list(layers(function))
    is_any_loaded = any(module in sys.modules for module, _ in _REGISTRIES)
    frame = _frame_defining(plain) if is_any_loaded else None
    if frame is None:
        return False
    variables = [*frame.f_locals.values(), *frame.f_globals.values()]
    if not set(map(id, own)).isdisjoint(map(id, variables)):
        return False  # the `def` is over, and a program may serve a function both bare and guarded
    owner = frame.f_locals.get("self")
    modules = [each for each in variables if type(each) is types.ModuleType]
    for holder in owner, *type(owner).__mro__, *modules:
        with contextlib.suppress(AttributeError):  # `vars` might run a `__getattr__` of the user's
            variables += object.__getattribute__(holder, "__dict__").values()
    return any(layer is plain for each in _newest_in(variables) for layer in layers(each))


def _frame_defining(function: object) -> types.FrameType | None:
    code = getattr(function, "__code__", None)
    if code is None or code.co_name == "<lambda>":
        return None
    frame: types.FrameType | None = sys._getframe(1)
    while frame is not None and id(code) not in map(id, frame.f_code.co_consts):
        frame = frame.f_back
    return frame


def _newest_in(variables: list[object]) -> Iterator[object]:
    """The functions that the servers among these have registered last."""
    # `isinstance` would wake a proxy, such as Flask's `request`.
    kinds = list(map(type, variables))
    for kind in dict(zip(map(id, kinds), kinds, strict=True)).values():
        names = ((base.__module__, base.__name__) for base in kind.__mro__)
        for path in next(filter(None, map(_REGISTRIES.get, names)), ()):
            for server in (each for each in variables if type(each) is kind):
                with contextlib.suppress(AttributeError):  # the server is still being made
                    newest = next(reversed(operator.attrgetter(path)(server).values()), None)
                    yield getattr(newest, "fn", None) or getattr(newest, "function", None)
