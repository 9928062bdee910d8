"""Guards the clients that own sessions: each session is guarded before it is used."""

import contextlib
from collections.abc import Callable
from typing import Any

from ..._names import Item
from ..._refusal import redefined, unavailable
from ..tool_list import Definitions, definitions_in
from ..wrapping import Wrap, extend, need
from .outbound import Outbound
from .session import guard_session


def guard_client(client: Any, wrap: Wrap, listing: str = "list_tools") -> None:
    wrap.for_client()
    base = type(client)

    last = None

    def session(self: Any) -> Any:
        nonlocal last
        current = base.session.fget(self)
        if current is not last:
            last = wrap.once(current, guard_session)
        return current

    async def uncached(self: Any, **kwargs: Any) -> Any:
        # The cache lies above the session, and may have been filled under another policy.
        return await getattr(base, listing)(self, **kwargs | {"cache_mode": "bypass"})

    def uncached_if_governed(name: str) -> Any:
        async def method(self: Any, *args: Any, **kwargs: Any) -> Any:
            policy = await wrap.engine.current_policy()
            if policy.governs("resource") or policy.governs("prompt"):
                kwargs["cache_mode"] = "bypass"
            return await getattr(base, name)(self, *args, **kwargs)

        return method

    # The first serves all other lists. Only the SDK's own client keeps what it has read.
    cached = ["_cached_fetch", *(["read_resource"] if listing == "list_tools" else [])]
    others = {name: uncached_if_governed(name) for name in cached if hasattr(base, name)}
    with contextlib.suppress(RuntimeError):  # not connected yet
        session(client)
    extend(client, session=property(session), **{listing: uncached}, **others)


def guard_fastmcp_client(client: Any, wrap: Wrap) -> None:
    need(client, "_cached_fetch")  # FastMCP 4
    guard_client(client, wrap, "list_tools_mcp")


def guard_group(group: Any, wrap: Wrap) -> None:
    base, outbound = type(group), Outbound(wrap, None, group)

    seen: dict[str, tuple[object, Definitions]] = {}

    def offered(name: str, tool: Any) -> list[Any]:
        # The group reads all its tools for each call, and each need be compared only once.
        if name not in seen or seen[name][0] is not tool:
            seen[name] = tool, definitions_in([tool], group)
        return outbound.offer_models([tool], seen[name][1])

    def tools(self: Any) -> dict[str, Any]:
        known = base.tools.fget(self).items()
        return {name: listed for name, tool in known for listed in offered(name, tool)}

    def listed(known: dict[str, Any], item_of: Callable[[Any], Item]) -> dict[str, Any]:
        requests = outbound.items()
        # The group makes each key from the entry's name, which may have been redacted.
        return {
            key.replace(own.name, entry.name): entry
            for key, own in known.items()
            if (entry := requests.listed_model(item_of(own), own)) is not None
        }

    def resources(self: Any) -> dict[str, Any]:
        return listed(base.resources.fget(self), lambda each: Item("resource", str(each.uri)))

    def prompts(self: Any) -> dict[str, Any]:
        return listed(base.prompts.fget(self), lambda each: Item("prompt", each.name))

    async def connect_with_session(self: Any, *args: Any, **kwargs: Any) -> Any:
        return wrap.once(await base.connect_with_session(self, *args, **kwargs), guard_session)

    async def call_tool(
        self: Any, name: str, arguments: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        def send(_: object = None) -> Any:
            return base.call_tool(self, name, arguments, *args, **kwargs)

        await wrap.engine.current_policy()
        tool = base.tools.fget(self).get(name) if isinstance(name, str) else None
        if tool is not None and offered(name, tool):
            return await send()
        if tool is not None and outbound.offer_models(
            [tool], {}
        ):  # only its definition keeps it out
            return await outbound.refuse(name, arguments, redefined(), send)
        # The group would raise KeyError for a tool that it does not list. The refusal has the name
        # that was sent, since the server's own would show that there is such a tool.
        return await outbound.refuse(name, arguments, unavailable(), send)

    for session in group.sessions:
        wrap.once(session, guard_session)
    extend(
        group,
        tools=property(tools),
        resources=property(resources),
        prompts=property(prompts),
        connect_with_session=connect_with_session,
        call_tool=call_tool,
    )
