"""The diagnostic log: JSON lines on the standard logger `mcpguard`.

Every part of the package imports this module, so it loads nothing until a line is written.
"""

import contextlib
import logging
import sys


class Log:
    """Writing a line never raises, and never waits for the reader of stderr."""

    def __init__(self, logger: logging.Logger) -> None:
        self._logger = logger

    def shows_warnings(self) -> bool:
        """Whether `warning` would write anything."""
        return self._logger.isEnabledFor(logging.WARNING)

    def warning(self, event: str, /, **fields: object) -> None:
        self._write(logging.WARNING, event, fields, None)

    def error(
        self, event: str, /, *, exc_info: BaseException | None = None, **fields: object
    ) -> None:
        """Log an error, with the traceback of `exc_info` if that is given."""
        self._write(logging.ERROR, event, fields, exc_info)

    def exception(self, event: str, /, **fields: object) -> None:
        """Log an error, with the traceback of the exception that is being handled."""
        self._write(logging.ERROR, event, fields, sys.exception())

    def _write(
        self, level: int, event: str, fields: dict[str, object], error: BaseException | None
    ) -> None:
        if not self._logger.isEnabledFor(level):
            return
        # A handler that fails must not change a verdict, and there is nowhere to report it.
        with contextlib.suppress(Exception):
            from . import diagnostics  # structlog is slow to import

            diagnostics.write(self._logger, level, event, fields, error)


log = Log(logging.getLogger("mcpguard"))
