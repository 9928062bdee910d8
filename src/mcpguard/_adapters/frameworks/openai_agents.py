"""Guards a server object of the OpenAI Agents SDK, above the sessions that it opens and drops."""

import dataclasses
import sys
from typing import Any
from weakref import WeakSet

from mcp import types

from ..client.outbound import Outbound
from ..client.session import on_list_change, screen_notifications
from ..protocol import Json
from ..tool_list import Definitions, definitions_in
from ..wire import Send
from ..wrapping import Wrap, extend, need

_LISTS = (
    ("list_resources", "resources/list", types.ListResourcesResult),
    ("list_resource_templates", "resources/templates/list", types.ListResourceTemplatesResult),
    ("list_prompts", "prompts/list", types.ListPromptsResult),
)


def guard_server(server: Any, wrap: Wrap) -> None:
    async def page(cursor: object) -> Any:
        await server.list_tools()
        return {}

    base, outbound = type(server), Outbound(wrap, page, server)
    util = sys.modules["agents.mcp.util"]
    invoked, digest = need(util, "_mcp_invocation_tool"), need(util, "_tool_definition_digest")
    altered: dict[str, tuple[Any, Any]] = {}  # a definition as we offered it, and as it came
    sessions: WeakSet[Any] = WeakSet()

    def follow_session(self: Any) -> None:
        """A new session may be with an upgraded server. A class of the user's may have none."""
        session = getattr(self, "session", None)
        if session is None or session in sessions or not hasattr(self, "invalidate_tools_cache"):
            return

        def forget() -> None:
            outbound.tools.forget()
            self.invalidate_tools_cache()  # or the guard would learn the old list again

        on_list_change(session, forget)
        screen_notifications(session, wrap, outbound)
        sessions.add(session)
        forget()

    def offer(tools: list[Any], found: Definitions) -> list[Any]:
        offered = []
        for own in tools:
            for tool in outbound.offer_models([own], found):
                offered.append(tool)
                if tool is not own:
                    altered[tool.name] = tool, own
        wrap.offers.seen_whole_list()
        return offered

    def unaltered(invocation: Any) -> Any:
        """The SDK checks that the model saw the server's definition, which lacks our flags."""
        offered, own = altered.get(invocation.tool.name, (None, None))
        if offered != invocation.tool:
            return invocation
        approved = invocation.approval_digest and digest(own)
        return dataclasses.replace(invocation, tool=own, approval_digest=approved)

    def cached_tools(self: Any) -> list[Any] | None:
        tools = base.cached_tools.fget(self)
        return None if tools is None else offer(tools, definitions_in(tools, server))

    async def list_tools(self: Any, *args: Any, **kwargs: Any) -> Any:
        await wrap.engine.current_policy()
        follow_session(self)
        edition = outbound.tools.edition
        tools = await base.list_tools(self, *args, **kwargs)
        found = definitions_in(tools, server)
        outbound.tools.learn(found, edition)
        return offer(tools, found)

    async def call_tool(
        self: Any, tool_name: str, arguments: Any, *args: Any, **kwargs: Any
    ) -> Any:
        async def send(checked: dict[str, Any]) -> Any:
            token = invoked.set(invoked.get() and unaltered(invoked.get()))
            try:
                return await base.call_tool(self, tool_name, checked["arguments"], *args, **kwargs)
            finally:
                invoked.reset(token)

        follow_session(self)
        return await outbound.call_for_model(tool_name, arguments, send)

    async def about_items(self: Any, method: str, params: Json, send: Send, model: Any) -> Any:
        follow_session(self)
        result = await outbound.about_items(method, params, send)
        return model.model_validate(result) if isinstance(result, dict) else result

    def listing(name: str, method: str, model: Any) -> Any:
        async def listed(self: Any, *args: Any, **kwargs: Any) -> Any:
            ask = getattr(base, name)
            return await about_items(self, method, {}, lambda _: ask(self, *args, **kwargs), model)

        return listed

    async def read_resource(self: Any, uri: Any, *args: Any, **kwargs: Any) -> Any:
        def send(checked: Json) -> Any:
            return base.read_resource(self, checked["uri"], *args, **kwargs)

        params = {"uri": str(uri)}
        return await about_items(self, "resources/read", params, send, types.ReadResourceResult)

    async def get_prompt(self: Any, name: str, arguments: Any = None, **kwargs: Any) -> Any:
        def send(checked: Json) -> Any:
            return base.get_prompt(self, name, checked["arguments"], **kwargs)

        params = {"name": name, "arguments": arguments}
        return await about_items(self, "prompts/get", params, send, types.GetPromptResult)

    extend(
        server,
        cached_tools=property(cached_tools),
        list_tools=list_tools,
        call_tool=call_tool,
        read_resource=read_resource,
        get_prompt=get_prompt,
        **{name: listing(name, method, model) for name, method, model in _LISTS},
    )
