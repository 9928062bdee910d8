"""The tools that a server has listed on one connection, as it sent them."""

from ..._adapters.listing import tools_in
from ..transports.messages import Json

MAX_TOOLS = 100_000


class Catalog:
    def __init__(self) -> None:
        self.tools: dict[str, Json] = {}
        self.edition = 0
        """Goes up when the server says that its list has changed."""

    def learn(self, page: Json, edition: int) -> None:
        """`edition` is the one in which the page was asked for. An older page may be stale."""
        if edition != self.edition:
            return
        if len(self.tools) > MAX_TOOLS:
            self.tools = {}
        self.tools.update((tool["name"], tool) for tool in tools_in(page))

    def forget(self) -> None:
        self.tools = {}
        self.edition += 1
