"""The standard logger `mcpguard`, behind structlog. structlog's own default would print to
stdout, which belongs to the protocol in a stdio server."""

import logging

import structlog

log = structlog.stdlib.BoundLogger(
    logging.getLogger("mcpguard"),
    processors=[
        structlog.stdlib.filter_by_level,
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ],
    context={},
)
