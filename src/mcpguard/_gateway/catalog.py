"""The tools that a server has listed in one session, as it sent them."""

import hashlib
import math
from weakref import WeakValueDictionary

from .._adapters.tool_list import Definitions, ToolList, definitions_in
from .transports.messages import Json, encode

MAX_PAGES_KEPT = 100_000


class _Page:
    """The tools on one page. Sessions that were sent equal pages share one of these."""

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions


SharedPages = WeakValueDictionary[bytes, _Page]


class Catalog(ToolList):
    """A list that shares its pages with other sessions, and knows how old it is."""

    def __init__(self, shared: SharedPages | None = None) -> None:
        super().__init__()
        self.readers = 0
        """How many requests for a page the gateway itself has open."""
        self._shared = SharedPages() if shared is None else shared
        self._pages: dict[str, _Page] = {}
        """By their cursors. They stay among the shared ones while they are held here."""
        self._asked_at = math.inf

    def learn_page(self, page: Json, edition: int, cursor: object, asked_at: float) -> None:
        """`edition` is the one in which the page was asked for. An older page may be stale."""
        if edition != self.edition or not isinstance(page.get("tools"), list):
            return
        if len(self._pages) > MAX_PAGES_KEPT:
            self._pages = {}
        digest = hashlib.sha256(encode(page["tools"])).digest()
        shared = self._shared.get(digest) or _Page(definitions_in(page["tools"]))
        self._pages[repr(cursor)] = self._shared[digest] = shared
        self.learn(shared.definitions, edition, cursor, page.get("nextCursor"))
        is_whole = cursor is None and page.get("nextCursor") is None
        self._asked_at = asked_at if is_whole else min(self._asked_at, asked_at)

    def forget_if_older(self, moment: float) -> None:
        # While it is being read, a stream of calls could otherwise keep it from ever being whole.
        if self._asked_at < moment and not self.readers:
            self.forget()

    def forget(self) -> None:
        self._pages, self._asked_at = {}, math.inf
        super().forget()
