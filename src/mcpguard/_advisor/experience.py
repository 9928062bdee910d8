"""What a draft may learn from audit logs: which of the listed tools were allowed, and worked."""

from collections.abc import Iterable

from .catalog import Tool, ToolsByServer
from .logs import LoggedCall

# A guard logs a refusal by another guard further in as the tool's own error, so an error is no
# proof that a tool ran.
_WORKED = ("ok", "authorized")


class Experience:
    """It keeps nothing of names that no server lists, so its size does not depend on the log."""

    def __init__(self, servers: ToolsByServer, calls: Iterable[LoggedCall]) -> None:
        self.called: set[Tool] = set()
        self.worked: set[Tool] = set()
        """Not those that ran only because shadow mode refuses nothing."""
        self.mixes_servers = False
        """Whether calls to several servers were all taken for calls to one that has no name."""
        listed = {(tool.server, tool.name): tool for tools in servers.values() for tool in tools}
        first_server = None
        for call in calls:
            tool = listed.get((None if None in servers else call.server, call.tool or ""))
            if tool is None or call.kind != "tool":
                continue
            self.called.add(tool)
            if call.code == "allowed" and call.outcome in _WORKED:
                self.worked.add(tool)
                first_server = first_server or call.server
                self.mixes_servers |= None in servers and call.server not in (None, first_server)
