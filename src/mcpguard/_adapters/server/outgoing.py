"""Screens the notifications that a wrapped server's handlers send through their session."""

from typing import Any

from ..._conditions.facts import Location
from ..notifications import redacted_text, screened_model
from ..wrapping import Wrap

_SUBSCRIBER = "__mcpguard_subscriber__"


class Outgoing:
    def __init__(self, wrap: Wrap, location: Location) -> None:
        self._wrap, self._location = wrap, location
        # On 2.x each request has a session object of its own, so a subclass is made only once.
        self._classes: dict[type, type] = {}

    def watch(self, session: Any) -> None:
        base = type(session)
        if base not in self._classes:
            is_screened = issubclass(base, tuple(self._classes.values()))
            self._classes[base] = base if is_screened else self._screening(base)
        session.__class__ = self._classes[base]

    def note_subscriber(self, session: Any, caller: str | None) -> None:
        """Updates are sent after the request has ended, when nothing else says whose they are."""
        vars(session).setdefault(_SUBSCRIBER, {})[self] = caller

    def _caller(self, session: Any) -> str | None:
        running = self._wrap.context.running.get()
        subscriber: str | None = vars(session).get(_SUBSCRIBER, {}).get(self)
        return subscriber or (None if running is None else running.check.caller)

    def _screening(self, base: Any) -> type:
        wrap = self._wrap

        async def send_notification(session: Any, notification: Any, *args: Any, **kw: Any) -> None:
            passed = screened_model(wrap, notification, self._caller(session), self._location)
            if passed is not None:
                await base.send_notification(session, passed, *args, **kw)

        # On 2.x, these two do not go by way of `send_notification`.
        def send_log_message(session: Any, level: Any, data: Any, *args: Any, **kw: Any) -> Any:
            return base.send_log_message(session, level, redacted_text(wrap, data), *args, **kw)

        def report_progress(
            session: Any, progress: Any, total: Any = None, message: Any = None
        ) -> Any:
            return base.report_progress(session, progress, total, redacted_text(wrap, message))

        methods = send_notification, send_log_message, report_progress
        own = {each.__name__: each for each in methods if hasattr(base, each.__name__)}
        return type(base.__name__, (base,), {"__module__": base.__module__, **own})
