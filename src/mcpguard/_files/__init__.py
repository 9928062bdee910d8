"""Reads policy files, their tests and saved lists of tools, and has the file form of every rule."""
