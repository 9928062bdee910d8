"""The tools that a server has listed in one session, as it sent them."""

import hashlib
import math
from weakref import WeakValueDictionary

from .._adapters.latest import Latest
from .._adapters.listing import Page, definitions_in, find_tool, tools_in
from .transports.messages import Json, encode

MAX_TOOLS = 100_000


class _Listed:
    """The tools on one page. Sessions that were sent equal pages share one of these."""

    def __init__(self, page: Json) -> None:
        self.tools = {tool["name"]: tool for tool in tools_in(page)}
        self.definitions = definitions_in(page.get("tools"))


SharedPages = WeakValueDictionary[bytes, _Listed]


class Catalog:
    def __init__(self, shared: SharedPages | None = None) -> None:
        self.tools: dict[str, Json] = {}
        self.latest = Latest()
        self.readers = 0
        """How many requests for a page the gateway itself has open."""
        self._shared = SharedPages() if shared is None else shared
        self._pages: dict[str, _Listed] = {}
        """By their cursors. They stay among the shared ones while they are held here."""
        self._asked_at = math.inf

    def learn(self, page: Json, edition: int, cursor: object, asked_at: float) -> None:
        """`edition` is the one in which the page was asked for. An older page may be stale."""
        if edition != self.latest.edition or not isinstance(page.get("tools"), list):
            return
        if len(self.tools) + len(self._pages) > MAX_TOOLS:
            self.tools, self._pages = {}, {}
        digest = hashlib.sha256(encode(page["tools"])).digest()
        listed = self._shared.get(digest) or self._shared.setdefault(digest, _Listed(page))
        self._pages[repr(cursor)] = listed
        self.tools.update(listed.tools)
        self.latest.learn(listed.definitions, edition, cursor, page.get("nextCursor"))
        is_whole = cursor is None and page.get("nextCursor") is None
        self._asked_at = asked_at if is_whole else min(self._asked_at, asked_at)

    async def find(self, name: str, page: Page) -> Json | None:
        """The server is asked for its list if what we have of it lacks the tool."""
        return self.tools.get(name) or await find_tool(name, page)

    def forget_if_older(self, moment: float) -> None:
        # While it is being read, a stream of calls could otherwise keep it from ever being whole.
        if self._asked_at < moment and not self.readers:
            self.forget()

    def forget(self) -> None:
        self.tools, self._pages, self._asked_at = {}, {}, math.inf
        self.latest.forget()
