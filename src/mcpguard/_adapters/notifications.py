"""What a server says unasked. Its log lines and its progress are redacted, and an update of a
denied resource is dropped."""

from typing import Any

from .._conditions.facts import Location
from .._names import Item
from .._observe.log import log
from .protocol import UPDATED, Json, dumped
from .wrapping import Wrap

_NO_TEXT = ("level", "progress", "total", "progressToken", "_meta")


def screened(
    wrap: Wrap, method: object, params: Json, caller: str | None, location: Location
) -> Json | None:
    """The params to hand on, which are the same object if nothing changes, or None to drop it."""
    policy = wrap.engine.policy
    if wrap.engine.shadow or not policy.governs("resource"):
        return params
    if method == UPDATED:
        uri = params.get("uri")
        item = Item("resource", str(uri))
        return params if policy.lists(item, caller, wrap.server, location) else None
    if method not in ("notifications/message", "notifications/progress"):
        return params
    texts = redacted = {key: value for key, value in params.items() if key not in _NO_TEXT}
    try:
        for rule in policy.on_all_content:
            redacted = {key: rule.rewritten(value) for key, value in redacted.items()}
    except Exception as error:  # only its type is logged, since it may quote the text
        log.error("guard_error", rule="notification", cause=type(error).__name__)
        return None
    return params if all(redacted[key] is texts[key] for key in texts) else params | redacted


def screened_model(wrap: Wrap, message: Any, caller: str | None, location: Location) -> Any:
    """The same for a whole notification that is a model of the SDK."""
    method = getattr(getattr(message, "root", message), "method", None)
    if not isinstance(method, str) or not method.startswith("notifications/"):
        return message
    whole = dumped(message)
    own = whole.get("params") or {}
    params = screened(wrap, method, own, caller, location)
    if params is None or params is own:
        return None if params is None else message
    # The data of a log line must be there, though it may be null.
    needed = {"data": None} if method == "notifications/message" else {}
    return type(message).model_validate({**whole, "params": needed | params})


def redacted_text(wrap: Wrap, data: Any) -> Any:
    """The data of a log line or the message of a progress report, or None if it cannot be read."""
    params = screened(wrap, "notifications/message", {"data": data}, None, Location.UNKNOWN)
    return None if params is None else params["data"]
