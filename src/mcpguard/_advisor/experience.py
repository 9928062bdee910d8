"""What a draft may learn from audit logs: which of the listed tools were allowed, and worked."""

from collections.abc import Iterable

from .catalog import Tool, ToolsByServer
from .items import Offered, OfferedByServer
from .logs import LoggedCall

# A guard logs a refusal by another guard further in as the tool's own error, so an error is no
# proof that a tool ran.
_WORKED = ("ok", "authorized")


class Experience:
    """It keeps nothing of names that no server lists, so its size does not depend on the log."""

    def __init__(
        self,
        servers: ToolsByServer,
        calls: Iterable[LoggedCall],
        offered: OfferedByServer | None = None,
    ) -> None:
        offered = offered or {}
        self.called: set[Tool] = set()
        self.worked: set[Tool] = set()
        """Not those that ran only because shadow mode refuses nothing."""
        self.mixes_servers = False
        """Whether calls to several servers were all taken for calls to one that has no name."""
        listed = {(tool.server, tool.name): tool for tools in servers.values() for tool in tools}
        self.offered = {server: Offered() for server in offered}
        """The listed resources and prompts that worked."""
        first_server = None
        for call in calls:
            server = None if None in servers else call.server
            if server in offered and call.code == "allowed" and call.outcome in _WORKED:
                used = self.offered[server].names(call.kind)
                if call.tool in offered[server].names(call.kind) and call.tool not in used:
                    used.append(str(call.tool))
            tool = listed.get((server, call.tool or ""))
            if tool is None or call.kind != "tool":
                continue
            self.called.add(tool)
            if call.code == "allowed" and call.outcome in _WORKED:
                self.worked.add(tool)
                first_server = first_server or call.server
                self.mixes_servers |= None in servers and call.server not in (None, first_server)
