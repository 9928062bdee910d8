"""Measures mcpguard beside its peers. The method is in docs/benchmarks.md."""

import logging

# Refusals are still rendered, so that their cost is real, but they do not fill the terminal.
logging.getLogger("mcpguard").addHandler(logging.NullHandler())
