"""Lint's checks. Each takes a `Survey`, yields findings, and has a line in `lint.py`."""
