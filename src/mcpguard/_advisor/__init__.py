"""Advice about policies: risk classes, drafts and lint. Nothing here decides a call."""
