"""Runs the steps of a call. Nothing here knows a kind of rule, or an adapter."""
