"""The tools that a server has listed on one connection, as it sent them."""

from .._adapters.latest import Latest
from .._adapters.listing import definitions_in, tools_in
from .transports.messages import Json

MAX_TOOLS = 100_000


class Catalog:
    def __init__(self) -> None:
        self.tools: dict[str, Json] = {}
        self.latest = Latest()

    def learn(self, page: Json, edition: int, cursor: object) -> None:
        """`edition` is the one in which the page was asked for. An older page may be stale."""
        if edition != self.latest.edition or not isinstance(page.get("tools"), list):
            return
        if len(self.tools) > MAX_TOOLS:
            self.tools = {}
        self.tools.update((tool["name"], tool) for tool in tools_in(page))
        self.latest.learn(
            definitions_in(page.get("tools")), edition, cursor, page.get("nextCursor")
        )

    def forget(self) -> None:
        self.tools = {}
        self.latest.forget()
