"""Finds secrets in text and data, for `redact`, the audit log and the commands that are printed."""
