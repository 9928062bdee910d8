"""Short ways to write sections, and some callers."""

from datetime import datetime

from mcpguard import Caller, Guard
from policies import policy

ADMIN = Caller("ann", ["admin", "write"], {"team": "red"})
WRITER = Caller("bob", ["write"], {"team": "blue"})


def on(path, op, value=None, **keys):
    return {"path": path, "op": op, **({} if value is None else {"value": value}), **keys}


def has(scope):
    return on("caller.scopes", "contains", scope)


def all_of(*conditions):
    return {"conditions": list(conditions)}


def with_sections(*sections, default="deny", top=None, **options):
    return Guard.from_dict(policy(default, sections=list(sections), **top or {}), **options)


def at(moment):
    """For `now=`."""
    return lambda: datetime.fromisoformat(moment)
