"""One `guard.wrap`: its options, the choice of an adapter, and the means of changing someone else's
object in place. No framework is imported here, since a user who holds its object has done that."""

import importlib
import secrets
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

from .._engine.engine import Engine
from .._values import Caller, PolicyError
from .decorators.decorate import Handlers
from .listing import Offers
from .rounds import Rounds
from .running import CallContext

_MARK = "__mcpguard_wraps__"

# Where the class lives, its name, and the module and function that guard it.
_ADAPTERS = (
    ("mcp.client.session", "ClientSession", "client.session", "guard_session"),
    ("mcp.client.client", "Client", "client.clients", "guard_client"),
    ("mcp.client.session_group", "ClientSessionGroup", "client.clients", "guard_group"),
    ("mcp.server.lowlevel.server", "Server", "server.sdk_servers", "guard_lowlevel"),
    ("mcp.server.mcpserver", "MCPServer", "server.sdk_servers", "guard_server"),
    ("mcp.server.fastmcp.server", "FastMCP", "server.sdk_servers", "guard_server"),
    ("fastmcp.client.client", "Client", "client.clients", "guard_fastmcp_client"),
    ("fastmcp.server.server", "FastMCP", "fastmcp.server", "guard_server"),
    ("agents.mcp.server", "MCPServer", "frameworks.openai_agents", "guard_server"),
    ("pydantic_ai.mcp", "MCPToolset", "frameworks.pydantic_ai", "guard_toolset"),
    (
        "langchain_mcp_adapters.client",
        "MultiServerMCPClient",
        "frameworks.langchain",
        "guard_client",
    ),
    ("google.adk.tools.mcp_tool.mcp_toolset", "McpToolset", "frameworks.adk", "guard_toolset"),
    ("claude_agent_sdk.types", "ClaudeAgentOptions", "frameworks.claude", "guard_options"),
)


@dataclass(eq=False, repr=False, kw_only=True)
class Wrap:
    """All that an adapter is given."""

    engine: Engine
    context: CallContext
    handlers: Handlers
    rounds: Rounds
    offers: Offers
    caller: str | Caller | Callable[[Any], object] | None
    server: str | None
    raises: bool
    session: str = field(default_factory=lambda: secrets.token_hex(12))
    """Names the wrapped client, so that its session counts survive a reconnect or a clone."""

    def install(self, target: Any) -> None:
        """Guard the target with the adapter for its type."""
        if isinstance(target, dict) and target.get("type") == "sdk":  # from create_sdk_mcp_server
            target = target.get("instance")
        for home, name, module, function in _ADAPTERS:
            if isinstance(target, getattr(sys.modules.get(home), name, ())):
                adapter = importlib.import_module(f".{module}", __package__)
                self.once(target, getattr(adapter, function))
                return
        supported = ", ".join(f"{home}.{name}" for home, name, _, _ in _ADAPTERS)
        raise TypeError(f"cannot guard this {type(target).__name__}; wrap takes {supported}")

    def once(self, target: Any, install: Callable[[Any, "Wrap"], None]) -> Any:
        """Guard the target, unless this guard already does. A later guard goes outside."""
        wraps = wraps_on(target)
        earlier = wraps.get(self.engine)
        if earlier is None:
            install(target, self)
            vars(target)[_MARK] = {**wraps, self.engine: self}
        elif earlier.options() != self.options():
            raise PolicyError(
                f"this guard already wraps this {type(target).__name__}, with other options"
            )
        return target

    def for_client(self) -> None:
        if callable(self.caller):
            raise TypeError("a client's caller is a string; use as_caller to vary it")

    def for_server(self) -> None:
        if self.raises:
            raise TypeError("on_refusal='raise' is for clients; a server returns its refusals")

    def options(self) -> tuple[object, ...]:
        return self.caller, self.server, self.raises

    def __deepcopy__(self, memo: object) -> Self:
        return self  # a copy of the target has the same counts


def wraps_on(target: Any) -> dict[Engine, Wrap]:
    return vars(target).get(_MARK) or {}


def enforcing(target: Any) -> set[Engine]:
    return {engine for engine in wraps_on(target) if not engine.shadow}


def flags_added(target: Any, tool: str) -> tuple[str, ...]:
    """The confirm flags that the guards on a target may add to a tool's schema."""
    return tuple(flag for engine in wraps_on(target) for flag in engine.added_flags(tool))


def need(target: Any, path: str) -> Any:
    """Get an attribute that the guard cannot do without, and that its owner does not promise."""
    found = target
    for name in path.split("."):
        if not hasattr(found, name):
            raise _moved(type(target), path)
        found = getattr(found, name)
    return found


def need_later(kind: type, name: str) -> None:
    """Check the same of an object that only a call will bring, by looking at its class."""
    for base in kind.__mro__:
        init = getattr(vars(base).get("__init__"), "__code__", None)
        if name in (*vars(base), *getattr(base, "__annotations__", ())):
            return
        if init is not None and name in init.co_names:
            return
    raise _moved(kind, name)


def extend(target: Any, **overrides: object) -> None:
    """Override by a subclass: frameworks copy their objects, and a patched method would go on
    acting on the original."""
    base = type(target)
    for name in overrides:
        if name in vars(target) or not hasattr(base, name):
            raise TypeError(f"cannot guard this {base.__name__}: its '{name}' is not its class's")
    namespace = {"__module__": base.__module__, **overrides}
    target.__class__ = type(base)(base.__name__, (base,), namespace)  # type: ignore[misc]


def add_layer(layers: list[Any], layer: Any) -> None:
    """Join a middleware chain inside the user's layers, which may change a call, and outside
    those of earlier guards."""
    layer.__dict__[_MARK] = True
    first = (i for i, other in enumerate(layers) if getattr(other, _MARK, False))
    layers.insert(next(first, len(layers)), layer)


def _moved(kind: type, path: str) -> TypeError:
    return TypeError(f"cannot guard this version of {kind.__name__}: it has no '{path}'")
