"""Short ways to write a policy and lint it."""

from advisor.catalogs import MACHINES
from mcpguard import Guard

LIMIT = {"rate_limit": "5/minute"}


def rule(kind, *conditions, **flags):
    written = [dict(zip(("path", "op", "value"), c, strict=True)) | flags for c in conditions]
    body = {"conditions": written}
    return {kind: body if kind == "approval" else [body]}


def lint(entries, catalog=MACHINES, **top):
    policy = {"version": "1", "default": "deny", "tools": entries, **top}
    return Guard.from_dict(policy).lint(catalog)


def only(findings, code, *texts):
    assert [found.code for found in findings] == [code], findings
    assert all(text in findings[0].message for text in texts), findings
    return findings[0]
